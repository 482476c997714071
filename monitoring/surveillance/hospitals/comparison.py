"""Compares hospitals with the benchmark: CUSUM and VLAD paths, and funnel limits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.findings import MONTHS_TO_CLEAR, Cause, IncidentKey
from monitoring.domain.findings.finding import get_complications_topic
from monitoring.domain.settings import Settings
from monitoring.surveillance import event_counts
from monitoring.surveillance.budget import (
    WATCH_RATE_FACTOR,
    BudgetShare,
    count_active_hospitals,
    get_compared_outcomes,
    split_budget,
)
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.hospitals import cusum, funnel
from monitoring.surveillance.hospitals.recalibration import (
    BenchmarkedCases,
    build_benchmarked_cases,
)
from monitoring.surveillance.hospitals.related_outcomes import get_primary_outcome
from monitoring.surveillance.restarts import get_resolution_dates

# Hospital CUSUMs have the least information, so they benefit most from a large share.
BUDGET_SHARE = BudgetShare(0.6)
PEAK_LOOKBACK_MONTHS = MONTHS_TO_CLEAR - 1  # before a hospital's latest month
RISK_SAMPLE_SIZE = 500  # risks that represent the national case mix in the Markov chain


@dataclass(frozen=True)
class CusumState:
    """One direction of every hospital's CUSUM. All fields but `path` are per hospital."""

    path: FloatArray  # the value after each case in `HospitalComparison.charted_indices`
    current: FloatArray
    peak: FloatArray  # the maximum over recent months, so that a crossing between runs is detected
    limit: FloatArray
    watch_limit: FloatArray

    def has_signal(self, hospital_index: int) -> bool:
        """Return whether the hospital has reached the alarm limit or the watch limit."""
        return self.has_alarm(hospital_index) or bool(
            self.current[hospital_index] >= self.watch_limit[hospital_index]
        )

    def has_alarm(self, hospital_index: int) -> bool:
        return bool(self.peak[hospital_index] >= self.limit[hospital_index])


class HospitalComparison:
    """Every hospital's results for one outcome that has a benchmark."""

    def __init__(
        self,
        cohort: Cohort,
        outcome: str,
        settings: Settings,
        restarts: Mapping[IncidentKey, date] | None = None,
        cases: BenchmarkedCases | None = None,
        alarms_per_year: float | None = None,
    ) -> None:
        """`alarms_per_year` covers all hospitals and outcomes. It defaults to BUDGET_SHARE's."""
        self.cohort, self.outcome, self.settings = cohort, outcome, settings.surveillance
        self.hospital_codes = cohort.hospitals
        self.restarts = restarts or {}
        self._all_settings = settings
        self.cases = cases or build_benchmarked_cases(cohort, outcome)
        primary_outcome = get_primary_outcome(cohort.dictionary, outcome)
        topics = {outcome, primary_outcome}
        if outcome != primary_outcome:
            topics.add(get_complications_topic(primary_outcome))
        self.resolved_on = self.get_resolution_dates(topics)
        self._allowance = alarms_per_year or BUDGET_SHARE.compute_allowance(cohort, self.settings)
        self._alarms_per_year = split_budget(
            self._allowance / count_active_hospitals(cohort), get_compared_outcomes(cohort)
        )[outcome]
        self._drift_cache: dict[float, FloatArray] = {}

    def get_resolution_dates(self, topics: Iterable[str]) -> np.ndarray:
        """Return the date on which each hospital's alarm on any of `topics` was last resolved."""
        keys = [(Cause.HOSPITAL, topic) for topic in topics]
        return get_resolution_dates(self.restarts, self.hospital_codes, keys)

    def sum_by_hospital(self, values: np.ndarray) -> FloatArray:
        """Sum `values`, which has one element per case in `cases`, by hospital."""
        return np.bincount(self.cases.hospital, values, len(self.hospital_codes)).astype(float)

    @cached_property
    def event_sums(self) -> event_counts.EventSums:
        """The sums of `cases` by hospital."""
        cases, hospital_count = self.cases, len(self.hospital_codes)
        return event_counts.sum_events(cases.outcome, cases.risk, cases.hospital, hospital_count)

    @property
    def hospital_totals(self) -> FloatArray:
        """[cases, observed, expected, variance] by hospital, where the outcome is known."""
        return np.array(self.event_sums[:4])

    @cached_property
    def tau2(self) -> float:
        _, observed, expected, _ = self.hospital_totals[:, self.cases.is_reference]
        return funnel.estimate_between_variance(observed, expected)

    @property
    def charted_indices(self) -> IntArray:
        """Indices into `cases` of the charted cases, sorted by hospital and then by date."""
        return self._chart_layout[0]

    @property
    def hospital_offsets(self) -> IntArray:
        return self._chart_layout[1]

    @cached_property
    def _chart_layout(self) -> tuple[IntArray, IntArray]:
        start_dates = np.maximum(
            self.resolved_on + np.timedelta64(1, "D"), np.datetime64(self.cohort.monitor_from)
        )
        first_indices = self.cases.rows.searchsorted(self.cohort.day.searchsorted(start_dates))
        return _sort_by_hospital(self.cases.hospital, self.cases.is_observed, first_indices)

    def get_hospital_slice(self, hospital_index: int) -> slice:
        """Return the hospital's slice of `charted_indices` and of `CusumState.path`."""
        return slice(
            self.hospital_offsets[hospital_index], self.hospital_offsets[hospital_index + 1]
        )

    @cached_property
    def deterioration_cusum(self) -> CusumState:
        return self._compute_cusum(self.settings.odds_ratio)

    @cached_property
    def worst_case_cusum(self) -> CusumState:
        """The deterioration CUSUM with every missing outcome counted as an event."""
        cases = replace(self.cases, outcome=np.nan_to_num(self.cases.outcome, nan=1.0))
        return HospitalComparison(
            self.cohort, self.outcome, self._all_settings, self.restarts, cases, self._allowance
        ).deterioration_cusum

    @cached_property
    def improvement_cusum(self) -> CusumState:
        return self._compute_cusum(1 / self.settings.odds_ratio)

    def get_signal_indices(self, hospital_index: int) -> IntArray:
        """Return the indices into `cases` that make up the deterioration signal.

        They start after the CUSUM's last zero before its peak, and end at the latest case.
        """
        hospital_slice = self.get_hospital_slice(hospital_index)
        path = self.deterioration_cusum.path[hospital_slice]
        if not len(path) or not self.deterioration_cusum.peak[hospital_index]:
            return self.charted_indices[:0]
        peak_index = np.flatnonzero(path == self.deterioration_cusum.peak[hospital_index])[-1]
        zero_indices = np.flatnonzero(path[:peak_index] == 0)
        return self.charted_indices[hospital_slice][
            zero_indices[-1] + 1 if len(zero_indices) else 0 :
        ]

    @cached_property
    def detectable_odds_ratio(self) -> FloatArray:
        """The odds ratio at which one year's cases reach the alarm limit, on average.

        It is NaN for a hospital with too few cases to reach the limit at any odds ratio.
        """
        target_odds_ratio = self.settings.odds_ratio
        n, _, expected, variance = self.hospital_totals / self._active_years
        expected_decrease = self._get_annual_drift(target_odds_ratio) + expected * np.log(
            target_odds_ratio
        )
        required_events = (self.deterioration_cusum.limit + expected_decrease) / np.log(
            target_odds_ratio
        )
        return np.where(
            required_events < n,
            event_counts.estimate_odds_ratio(required_events, expected, variance),
            np.nan,
        )

    @cached_property
    def _active_years(self) -> FloatArray:
        """Years spanned by each hospital's cases, so a new hospital's volume is correct."""
        return (
            _count_spanned_months(self.cases.hospital, self.cases.month, len(self.hospital_codes))
            / 12
        )

    def _get_annual_drift(self, odds_ratio: float) -> FloatArray:
        """Return the CUSUM's expected decrease over one year of each hospital's cases."""
        if odds_ratio not in self._drift_cache:
            risk, hospital, hospital_count = (
                self.cases.risk,
                self.cases.hospital,
                len(self.hospital_codes),
            )
            total_drift = -cusum.sum_weights(risk, risk, odds_ratio, hospital, hospital_count)
            self._drift_cache[odds_ratio] = total_drift / self._active_years
        return self._drift_cache[odds_ratio]

    @cached_property
    def _outcomes_and_risks(self) -> tuple[FloatArray, FloatArray]:
        return self.cases.outcome[self.charted_indices], self.cases.peer_risk[self.charted_indices]

    def _compute_cusum(self, odds_ratio: float) -> CusumState:
        cases = self.cases
        path = cusum.compute_path(
            cusum.compute_weights(*self._outcomes_and_risks, odds_ratio), self.hospital_offsets
        )
        current, peak = _find_current_and_peak(
            path, self.hospital_offsets, self.charted_indices, cases.month, PEAK_LOOKBACK_MONTHS
        )
        risk_sample = cases.risk[:: len(cases.risk) // RISK_SAMPLE_SIZE + 1]
        overshoot = cusum.estimate_overshoot(risk_sample, odds_ratio) if len(risk_sample) else 0.0
        drift_per_false_alarm = self._get_annual_drift(odds_ratio) / self._alarms_per_year
        limit, watch_limit = cusum.compute_limits(
            drift_per_false_alarm / [[1], [WATCH_RATE_FACTOR]],
            odds_ratio,
            overshoot,
            cases.peer_ratio,
        )
        return CusumState(path, current, peak, limit, watch_limit)


@compile_on_first_call
def _sort_by_hospital(
    hospital: IntArray, is_included: BoolArray, first_indices: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the indices of the included cases from `first_indices` on, and hospitals' offsets."""
    offsets = np.zeros(len(first_indices) + 1, np.int64)
    for case, unit in enumerate(hospital):
        offsets[unit + 1] += is_included[case] and case >= first_indices[unit]
    for unit in range(len(first_indices)):
        offsets[unit + 1] += offsets[unit]
    indices, next_offsets = np.empty(offsets[-1], np.int64), offsets.copy()
    for case, unit in enumerate(hospital):
        if is_included[case] and case >= first_indices[unit]:
            indices[next_offsets[unit]] = case
            next_offsets[unit] += 1
    return indices, offsets


@compile_on_first_call
def _count_spanned_months(hospital: IntArray, month: IntArray, hospital_count: int) -> IntArray:
    """Return the months from each hospital's first case to its last, or 1 if it has none."""
    first_months = np.full(hospital_count, np.iinfo(np.int64).max)
    month_counts = np.ones(hospital_count, np.int64)
    for case, unit in enumerate(hospital):
        first_months[unit] = min(first_months[unit], month[case])
        month_counts[unit] = month[case] - first_months[unit] + 1
    return month_counts


@compile_on_first_call
def _find_current_and_peak(
    path: FloatArray, offsets: IntArray, case_indices: IntArray, month: IntArray, lookback: int
) -> tuple[FloatArray, FloatArray]:
    """Return each chart's last value, and its maximum since `lookback` months before that."""
    current, peak = np.zeros(len(offsets) - 1), np.zeros(len(offsets) - 1)
    for chart in range(len(current)):
        last = offsets[chart + 1] - 1
        for index in range(last, offsets[chart] - 1, -1):
            if month[case_indices[index]] < month[case_indices[last]] - lookback:
                break
            current[chart], peak[chart] = path[last], max(peak[chart], path[index])
    return current, peak
