"""Helpers that inject data faults into the synthetic cohort and run the data monitors."""

from datetime import date
from functools import cache

import numpy as np

from monitoring.domain.cohort import DATE
from monitoring.domain.findings import Severity
from monitoring.domain.settings import Settings
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.data_faults import DataMonitor
from tests.cohorts import make_cases, make_cohort
from tests.surveillance.factories import make_since_mask

FALSE_ALARM_BUDGET = 0.075  # the data monitors' default share with twenty hospitals
JANUARY_END = date(2018, 1, 31)


@cache
def _get_cached_cases():
    return make_cases()


def make_clean_cases():
    """Return cases for 20 hospitals, each with about 83 operations a month, 2016 to 2018."""
    return _get_cached_cases().copy()


def make_random_mask(cases, share, seed=1):
    return np.random.default_rng(seed).random(len(cases)) < share


def make_month_mask(cases, month, hospital=None):
    return (
        make_since_mask(cases, date.min, hospital)
        & (cases[DATE].dt.to_period("M") == month).to_numpy()
    )


def convert_creatinine_to_mg_dl(cases, selected_mask):
    cases.loc[selected_mask, "creatinine"] /= 88.4
    return cases


def run_data_monitor(cases, as_of=date(2018, 12, 31), restarts=None, settings=None):
    cohort = make_cohort(cases, as_of) if hasattr(cases, "columns") else cases
    context = MonitorContext(cohort, settings or Settings(), restarts or {})
    return DataMonitor().detect_findings(context, FALSE_ALARM_BUDGET)


def get_alarm_keys(findings):
    return [
        (finding.kind, finding.hospital, finding.subject)
        for finding in findings
        if finding.severity is Severity.ALARM
    ]
