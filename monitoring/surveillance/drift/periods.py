"""Selects the cases of the two periods that drift compares."""

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, Cohort, IntArray
from monitoring.domain.months import get_month
from monitoring.domain.settings.surveillance import DRIFT_WINDOW_MONTHS

MIN_HOSPITAL_REFERENCE_CASES = 100  # with fewer, the national reference is used


def get_window_months(cohort: Cohort) -> range:
    """Return the latest twelve monitored months."""
    if not len(cohort.month):
        return range(0)
    last_month = int(cohort.month[-1])
    first_month = max(last_month - DRIFT_WINDOW_MONTHS + 1, get_month(cohort.monitor_from))
    return range(first_month, last_month + 1)


def sample_periods(
    cohort: Cohort, reference: pd.DataFrame, hospital: str, max_cases: int, seed: int
) -> list[pd.DataFrame]:
    """Return the reference and current cases of `hospital` ("" for the country), in date order."""
    months = get_window_months(cohort)
    current = cohort.cases.iloc[cohort.get_row_slice(months.start, months.stop - 1)]
    reference_rows, current_rows = (
        np.flatnonzero(cases[HOSPITAL] == hospital) if hospital else np.arange(len(cases))
        for cases in (reference, current)
    )
    if len(reference_rows) < MIN_HOSPITAL_REFERENCE_CASES:
        reference_rows = np.arange(len(reference))
    return [
        _sample_cases(reference, reference_rows, max_cases, seed),
        _sample_cases(current, current_rows, max_cases, seed),
    ]


def _sample_cases(cases: pd.DataFrame, rows: IntArray, max_cases: int, seed: int) -> pd.DataFrame:
    sampled_rows = pd.Series(rows).sample(min(len(rows), max_cases), random_state=seed)
    return cases.take(np.sort(sampled_rows)).reset_index(drop=True)
