"""Helpers that modify the synthetic cohort and read the monitors' assessment."""

from dataclasses import replace
from datetime import date

import numpy as np

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.findings import Severity
from monitoring.domain.settings import Settings
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from tests.cohorts import make_cohort

START = date(2018, 1, 1)


def make_since_mask(cases, start=START, hospital=None):
    selected_mask = cases[DATE].to_numpy() >= np.datetime64(start)
    return selected_mask & (cases[HOSPITAL] == hospital).to_numpy() if hospital else selected_mask


def resample_outcomes(cases, selected_mask, ratio, seed=1):
    """Resample the outcomes in `selected_mask` at `ratio` times their odds."""
    died = np.random.default_rng(seed).random(len(cases)) < apply_odds_ratio(
        cases["risk"].to_numpy(), ratio
    )
    return cases.assign(died=np.where(selected_mask, died, cases["died"]))


def replace_model(cohort, **changes):
    return replace(cohort, models={"risk": replace(cohort.models["risk"], **changes)})


def run_assessment(cases, faults=(), restarts=None, settings=None, **date_options):
    cohort = make_cohort(cases, **date_options) if hasattr(cases, "columns") else cases
    return Surveillance(settings or Settings()).assess_outcomes(cohort, faults, restarts)


def list_alarms(assessment):
    alarm_findings = (
        finding for finding in assessment.findings if finding.severity == Severity.ALARM
    )
    return [
        (finding.cause.value, finding.hospital or finding.subject) for finding in alarm_findings
    ]


def get_standing(assessment, hospital):
    return assessment.standings.set_index("hospital").loc[hospital]
