"""Recalibrates the benchmark's risks to the reference hospitals' results in each month."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitoring.domain.cohort import WINDOW_MONTHS, BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.months import Month
from monitoring.surveillance.event_counts import (
    EPSILON,
    MIN_RISK,
    apply_group_odds_ratios,
    compute_deviance_z,
    estimate_odds_ratio,
)
from monitoring.surveillance.hospitals.periods import PeriodGrid, sum_over_peers
from monitoring.surveillance.hospitals.reference import select_reference_hospitals
from monitoring.surveillance.hospitals.subgroup_adjustment import SubgroupAdjuster
from monitoring.surveillance.subgroups import Subgroups

# A month with fewer events than this is pooled with adjacent months.
MIN_CALIBRATION_EVENTS = 20

# A hospital whose z-score over a year exceeds this is excluded from its peers' calibration.
OUTLIER_Z = 3.5


@dataclass(frozen=True)
class BenchmarkedCases:
    """The cases of a range of months that are past follow-up, in order of operation."""

    first_month: Month
    last_month: Month
    rows: IntArray  # row indices in the cohort
    hospital: IntArray
    month: IntArray
    outcome: FloatArray  # NaN if the outcome or the risk is missing
    risk: FloatArray  # calibrated nationally; the national mean for an unscored case
    peer_risk: FloatArray  # calibrated to the other hospitals only
    peer_ratio: FloatArray  # per hospital: its expected events divided by its peers'
    is_reference: BoolArray  # per hospital: whether it sets the level and the over-dispersion

    @cached_property
    def is_observed(self) -> BoolArray:
        return ~np.isnan(self.outcome)


def build_benchmarked_cases(
    cohort: Cohort,
    outcome: str,
    faulty_hospitals: Collection[str] = (),
    months: range | None = None,
) -> BenchmarkedCases:
    """Return the cases for `outcome` with recalibrated benchmark risks.

    `faulty_hospitals` are not used as references. `months` defaults to the latest window.
    """
    model, observed = cohort.get_benchmark(outcome), cohort.get_observed_outcome(outcome)
    if model is None:
        raise ValueError(f"{outcome} has no benchmark")
    last_month = months[-1] if months else cohort.get_latest_month(outcome)
    window = cohort.get_row_slice(
        months[0] if months else last_month - WINDOW_MONTHS + 1, last_month
    )
    # The benchmark's training cases have no predicted risk, but do not count as missing.
    is_scored = ~np.isnan(model.risk[: window.stop])
    is_monitored = np.zeros(window.stop, bool)
    if is_scored.any():
        first_monitored_row = cohort.day.searchsorted(np.datetime64(cohort.monitor_from))
        is_monitored[max(first_monitored_row, is_scored.argmax()) :] = True
    is_included = observed.is_due[: window.stop] & (is_scored | is_monitored)
    rows = window.start + np.flatnonzero(is_included[window])
    if not is_scored[rows].any():
        return _build_empty_cases(last_month, len(cohort.hospitals))

    # The rows are consecutive unless some cases are ineligible, and a slice copies nothing.
    selector = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
    has_risk, version = is_scored[selector], model.scored_by[selector]
    hospital_indices, month = cohort.hospital_index[selector], cohort.month[selector]
    outcome_values, risk = observed.value[selector].copy(), model.risk[selector].copy()
    if len(unscored_indices := np.flatnonzero(~has_risk)):
        outcome_values[unscored_indices] = np.nan
        risk[unscored_indices] = risk.mean(where=has_risk)
        # An unscored case is assigned the model version of the preceding scored case.
        last_scored_rows = np.maximum.accumulate(np.where(has_risk, rows, rows[has_risk.argmax()]))
        version = model.scored_by[last_scored_rows]
    risk.clip(MIN_RISK, 1 - MIN_RISK, out=risk)

    is_faulty = np.array([code in faulty_hospitals for code in cohort.hospitals])
    is_reference = select_reference_hospitals(is_faulty, hospital_indices, outcome_values, risk)
    grid = PeriodGrid(month, version, hospital_indices, len(cohort.hospitals))
    adjuster = SubgroupAdjuster(Subgroups(cohort), rows, outcome_values, grid, is_reference)
    risk, subgroup_peer_ratio = adjuster.adjust_risks(risk)
    national_risk, peer_risk, peer_ratio = _recalibrate_risks(
        outcome_values, risk, grid, is_reference
    )
    if len(unscored_indices):
        mean_risk = national_risk.mean(where=has_risk)
        national_risk[unscored_indices] = peer_risk[unscored_indices] = mean_risk
    return BenchmarkedCases(
        int(month[0]),
        last_month,
        rows,
        hospital_indices,
        month,
        outcome_values,
        national_risk,
        peer_risk,
        peer_ratio + subgroup_peer_ratio,
        is_reference,
    )


def _build_empty_cases(month: Month, hospital_count: int) -> BenchmarkedCases:
    no_indices, no_values = np.empty(0, np.int64), np.empty(0)
    return BenchmarkedCases(
        first_month=month,
        last_month=month,
        rows=no_indices,
        hospital=no_indices,
        month=no_indices,
        outcome=no_values,
        risk=no_values,
        peer_risk=no_values,
        peer_ratio=np.zeros(hospital_count),
        is_reference=np.ones(hospital_count, bool),
    )


def _recalibrate_risks(
    outcome: FloatArray, risk: FloatArray, grid: PeriodGrid, is_reference: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (nationally calibrated risks, peer-calibrated risks, per-hospital peer ratio)."""
    cell_sums = grid.sum_events(outcome, risk)
    # A period in which no reference hospital has an outcome is calibrated to all hospitals.
    is_included = is_reference | (cell_sums.n @ is_reference == 0)[:, None]
    kernel = grid.build_kernel((cell_sums.observed * is_included).sum(), MIN_CALIBRATION_EVENTS)

    for _ in range(4):
        sums = np.array([cell_sums.observed, cell_sums.expected, cell_sums.variance])
        reference_sums = sums * is_included
        calibration_ratio = estimate_odds_ratio(*(reference_sums.sum(axis=2) @ kernel))
        previous_risk, risk = risk, apply_group_odds_ratios(risk, calibration_ratio, grid.period)
        # The odds ratio is approximate, so iterate again after a large correction.
        if np.abs(np.log(calibration_ratio)).max() < 0.5:
            break
        cell_sums = grid.sum_events(outcome, risk)

    is_outlier = _find_outliers(reference_sums, calibration_ratio, grid.month_distance <= 6)
    peer_sums = kernel @ sum_over_peers(reference_sums, ~is_outlier)
    # In a month with no peers a hospital cannot be compared, so its own calibration is used.
    has_no_peers = peer_sums[1] < MIN_RISK / 2
    peer_calibration_ratio = np.where(
        has_no_peers, calibration_ratio[:, None], estimate_odds_ratio(*peer_sums)
    )
    variance = sums[2] * ~has_no_peers
    weighted_peer_ratio = (variance * (kernel @ sums[2] + 0.5) / (peer_sums[2] + 0.5)).sum(axis=0)
    return (
        risk,
        apply_group_odds_ratios(previous_risk, peer_calibration_ratio.ravel(), grid.cell_indices),
        weighted_peer_ratio / (variance.sum(axis=0) + EPSILON),
    )


def _find_outliers(
    sums: FloatArray, calibration_ratio: FloatArray, same_year: BoolArray
) -> BoolArray:
    """Return a [period, hospital] mask of the most extreme outlier, if any, per period."""
    expected, variance = sums[1:] * calibration_ratio[:, None]
    excess = sums[0] - expected
    variance_share = variance / (variance.sum(axis=1, keepdims=True) + EPSILON)
    excess -= variance_share * excess.sum(axis=1, keepdims=True)
    z = np.abs(
        compute_deviance_z(
            *(same_year @ np.array([excess, expected, variance * (1 - variance_share)]))
        )
    )
    # At least three hospitals are needed to identify an outlier.
    has_enough_hospitals = np.count_nonzero(same_year @ expected, axis=1, keepdims=True) > 2
    return has_enough_hospitals & (z > OUTLIER_Z) & (z == z.max(axis=1, keepdims=True))
