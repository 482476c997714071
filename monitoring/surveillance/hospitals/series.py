"""Aggregates a hospital comparison into the series that are stored with a run."""

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.months import Month
from monitoring.domain.outcome_series import OutcomeSeries, count_cohort_totals
from monitoring.surveillance.hospitals.comparison import HospitalComparison

MAX_RISK_GROUPS = 5
CASES_PER_RISK_GROUP = 50


def build_outcome_series(comparison: HospitalComparison) -> OutcomeSeries:
    cohort, cases, cusum = comparison.cohort, comparison.cases, comparison.deterioration_cusum
    month_count = max([cases.last_month, *cohort.month[-1:]]) - cases.first_month + 1
    shape = len(cohort.hospitals), month_count

    def sum_by_cell(cell_indices: IntArray, weights: FloatArray | None = None) -> np.ndarray:
        return np.bincount(cell_indices, weights, shape[0] * shape[1]).reshape(shape)

    def count_cases(mask: BoolArray, first_month: Month) -> IntArray:
        start = np.searchsorted(cohort.month, first_month)
        rows = start + np.flatnonzero(mask[start:])
        offsets = cohort.month[rows] - cases.first_month
        return sum_by_cell(cohort.hospital_index[rows] * month_count + offsets)

    cells = cases.hospital * month_count + (cases.month - cases.first_month)
    missing = sum_by_cell(cells[~cases.is_observed])
    # The charted cases are sorted by cell, so each cell is one slice of them.
    charted_cells = cells[comparison.charted_indices]
    cell_offsets = charted_cells.searchsorted(np.arange(shape[0] * shape[1] + 1))
    charted = np.diff(cell_offsets).reshape(shape)

    def reduce_charted_values(function: np.ufunc, values: FloatArray) -> FloatArray:
        totals = np.zeros(shape)
        totals[charted > 0] = function.reduceat(values, cell_offsets[:-1][charted.ravel() > 0])
        return totals

    outcome_values = cohort.get_observed_outcome(comparison.outcome)
    group_n, group_observed, group_expected = _sum_by_risk_group(comparison)
    return OutcomeSeries(
        hospitals=cohort.hospitals,
        first_month=cases.first_month,
        last_month=cases.last_month,
        tau2=float(comparison.tau2),
        cohort_totals=count_cohort_totals(cohort, comparison.outcome, cases.first_month),
        cusum_peak=cusum.peak,
        cusum_watch_limit=cusum.watch_limit,
        n=sum_by_cell(cells) - missing,
        observed=sum_by_cell(cells[cases.outcome == 1]),
        expected=sum_by_cell(cells, cases.risk * cases.is_observed),
        missing=missing,
        pending=count_cases(outcome_values.is_pending, cases.first_month),
        deferred=count_cases(outcome_values.is_due, cases.last_month + 1),
        charted=charted,
        cusum_maximum=reduce_charted_values(np.maximum, cusum.path),
        vlad_change=reduce_charted_values(
            np.add, (cases.risk - cases.outcome)[comparison.charted_indices]
        ),
        group_n=group_n.astype(np.int64),
        group_observed=group_observed.astype(np.int64),
        group_expected=group_expected,
    )


def _sum_by_risk_group(comparison: HospitalComparison) -> FloatArray:
    """Return [cases, observed, expected] by hospital and by quantile of the hospital's risks."""
    cases, hospital_count = comparison.cases, len(comparison.hospital_codes)
    # Risks are below 1, so adding the hospital's index sorts by hospital and then by risk.
    keys = cases.hospital + cases.risk
    case_keys, event_keys = np.sort(keys[cases.is_observed]), np.sort(keys[cases.outcome == 1])
    if not len(case_keys):
        return np.zeros((3, hospital_count, MAX_RISK_GROUPS))
    hospital_indices = np.arange(hospital_count)[:, None]
    starts = case_keys.searchsorted(hospital_indices)
    case_counts = case_keys.searchsorted(hospital_indices + 1) - starts
    group_counts = np.clip(case_counts // CASES_PER_RISK_GROUP, 1, MAX_RISK_GROUPS)
    group_numbers = np.minimum(np.arange(1, MAX_RISK_GROUPS + 1), group_counts)
    quantiles = case_keys.take(
        starts + group_numbers * (case_counts - 1) // group_counts, mode="clip"
    )
    # A risk that equals an edge is in the lower group, so tied risks share a group.
    edges = np.hstack([hospital_indices, np.where(group_counts > 1, quantiles, hospital_indices)])
    offsets = case_keys.searchsorted(edges, "right")
    cumulative_risks = np.concatenate([[0], (case_keys - np.floor(case_keys)).cumsum()])
    return np.diff([offsets, event_keys.searchsorted(edges, "right"), cumulative_risks[offsets]])
