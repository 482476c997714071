"""Checks that edge-case records produce every table, with no NaN or infinity in text."""

import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.drift import DriftNote
from monitoring.domain.findings import Cause, IncidentKey, Scope
from monitoring.domain.settings import Settings
from monitoring.surveillance import case_mix, fairness
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.data import completeness, missing_by_variable
from monitoring.surveillance.drift.estimates import estimate_pending_performance
from monitoring.surveillance.drift.tracker import DriftTracker
from tests.cohorts import make_cases, make_cohort

EDGE_VALUES = {
    "age": [np.nan, 0.0, -5.0, 1e15, 1e-15],
    "creatinine": [np.nan, 0.0, 1.0],
    "female": [np.nan, 1.0],
    "urgency": [np.nan, "emergency"],
    "risk": [np.nan, 0.0, 1.0],
    "died": [np.nan, 0.0, 1.0],
}


def make_edge_case_cohort(rng):
    cases = make_cases(rng.choice([3, 80, 1500, 6000]), rng.choice([1, 2, 6, 60]))

    def sample_row_mask():
        start = pd.Timestamp("2015-06-01") + pd.Timedelta(days=rng.integers(1300))
        is_national = rng.random() < 0.5
        return (cases[DATE] >= start) & ((cases[HOSPITAL] == "H01") | is_national)

    for name in rng.choice(list(EDGE_VALUES), 3):
        cases.loc[sample_row_mask(), name] = EDGE_VALUES[name][rng.integers(len(EDGE_VALUES[name]))]
    if rng.random() < 0.3:
        cases = cases[~sample_row_mask()]
    cohort = make_cohort(cases, date(rng.integers(2016, 2021), rng.integers(1, 13), 28))
    return replace(cohort, models={}) if rng.random() < 0.2 else cohort


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(30))
def test_edge_case_records_give_valid_findings_and_tables(seed):
    rng = np.random.default_rng(seed)
    cohort = make_edge_case_cohort(rng)
    restarts = {
        IncidentKey(
            Cause.DATA, Scope.for_hospital("H01"), str(rng.choice(list(EDGE_VALUES)))
        ): date(2017, 6, 1)
    }
    high_budget_settings = Settings(surveillance={"false_alarms_per_year": 7})
    findings = Surveillance(high_budget_settings).assess_cohort(cohort, restarts).findings
    assert len({finding.incident_key for finding in findings}) == len(findings)
    for finding in findings:
        assert not re.search(r"\b(nan|inf)\b", f"{finding.summary} {finding.evidence}")

    assert completeness(cohort, Settings())["cases"].sum() == len(cohort.cases)
    assert missing_by_variable(cohort)["share"].between(0, 1).all()
    assert not np.isinf(case_mix.against_country(cohort)["difference"].astype(float)).any()
    if drift := DriftTracker().measure_drift(cohort, cohort.cases[:500]):
        assert (np.isfinite(drift.distances).all(axis=0) == (drift.notes == DriftNote.NONE)).all()
    estimate_pending_performance(cohort)
    for model in cohort.models:
        table = fairness.over_time(cohort, model)
        assert (table["value"].notna() | (table["note"] != "")).all()
