"""Sequential tests of a live model: O/E, slope, discrimination, CEM and subgroups."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from scipy.special import chdtrc

from monitoring.domain.cohort import (
    WINDOW_MONTHS,
    BoolArray,
    Cohort,
    DeployedModel,
    FloatArray,
    IntArray,
)
from monitoring.domain.findings import Severity
from monitoring.domain.outcome_families import OutcomeFamily
from monitoring.surveillance.budget import WATCH_RATE_FACTOR
from monitoring.surveillance.event_counts import EPSILON, MIN_RISK, compute_deviance_z
from monitoring.surveillance.models import residuals, scan
from monitoring.surveillance.models.residuals import (
    CASES,
    EXCESS,
    EXPECTED,
    INFORMATION,
    NATIONAL_TESTS,
    OE_TEST,
)
from monitoring.surveillance.monthly_cache import MonthlyCache, MonthlyRows
from monitoring.surveillance.subgroups import Subgroup, Subgroups

# Columns: the national tests in order, then all subgroups together.
# Shares of a model's budget, for too many events (or too steep a slope) and for too few.
BUDGET_SHARES = np.array([[0.15, 0.02, 0.0, 0.0, 0.5], [0.2, 0.03, 0.02, 0.02, 0.06]])
# The prior SD of a well-fitted model's constant bias, in log-odds or log-days.
BIAS_SD = np.array([0.02, 0.05, 0.05, 0.05, 0.04])
# A published score has a constant bias in some subgroups. In the benchmark, that is unfair to
# hospitals that treat those patients. In a comparator model, only a change matters.
COMPARATOR_BIAS_SD = np.append(BIAS_SD[:-1], 0.15)
# National mean stays are so precise that, without this tolerance, negligible shifts would alarm.
DURATION_TOLERANCE_SD = np.array([0.02, 0.05, 0.05, 0.05, 0.04])

# Tests that use the normal approximation need this many events, or cases for a duration.
MIN_EVENTS, MIN_DURATION_CASES = 15, 50
# A subgroup with fewer expected events in three years gets no share of the budget.
MIN_SUBGROUP_EVENTS = 5
# A finding never names a smaller subgroup, which could identify a patient.
MIN_SUBGROUP_CASES = 10

# A signal is retested without a hospital whose z-score against the others exceeds this. The O/E
# test has a lower limit because it is the most sensitive to a single hospital.
OUTLIER_Z, OE_OUTLIER_Z = 3.0, 2.5

# Hospitals count as alike unless a chi-square test rejects that, or they are too few to test.
HETEROGENEITY_P_VALUE = 0.05
MIN_HOMOGENEITY_HOSPITALS = 3

NEAR_TIE_RATIO = 0.8  # a z-score of at least this fraction of the best is a near tie


@dataclass(frozen=True)
class ModelSignal:
    """A shift in a model's performance that has reached the watch or alarm limit."""

    severity: Severity
    metric: str
    subgroup: Subgroup | None
    is_too_low: bool  # the predictions, or their slope
    peak: float
    limit: float
    rows: IntArray  # the cases since the estimated start, in the subgroup if there is one
    all_rows: IntArray
    excluded_rows: IntArray  # in the same months, at hospitals that alarm or lie far from the rest

    @property
    def is_level_too_high(self) -> bool:
        """Whether the signal is a national shortfall of events, as late reports would give."""
        return self.metric == "oe" and not self.subgroup and not self.is_too_low


def get_evaluation_rows(cohort: Cohort, model: DeployedModel, resolved_on: date | None) -> IntArray:
    """Return the monitored rows that have an outcome and were scored by the live version.

    Cases up to `resolved_on`, the date when the model's last incident was resolved, are excluded.
    """
    last_month = cohort.get_latest_month(model.outcome)
    window = cohort.get_row_slice(last_month - WINDOW_MONTHS + 1, last_month)
    start_date = max(cohort.monitor_from, (resolved_on or date.min) + timedelta(days=1))
    start = max(window.start, int(np.searchsorted(cohort.day, np.datetime64(start_date))))
    row_slice = slice(start, window.stop)
    is_scored_by_live_version = (model.scored_by[row_slice] == model.version) & ~np.isnan(
        model.risk[row_slice]
    )
    return start + np.flatnonzero(
        is_scored_by_live_version
        & cohort.get_observed_outcome(model.outcome).is_observed[row_slice]
    )


class ModelMonitor:
    """Monitors one model, and caches each month's sums until that month's cases change."""

    def __init__(self) -> None:
        self._cache = MonthlyCache()

    def detect_signal(
        self,
        cohort: Cohort,
        model: DeployedModel,
        rows: IntArray,
        subgroups: Subgroups,
        alarms_per_year: float,
        alarmed_hospitals: Collection[str] = (),
    ) -> ModelSignal | None:
        """Return the best-supported shift in `rows` that holds without `alarmed_hospitals` too."""
        if not len(rows):
            return None
        family = cohort.dictionary.outcomes[model.outcome].family
        months = MonthlyRows(cohort, rows)
        sums = self._get_monthly_sums(months, model, subgroups, family)
        hospital_mask = np.array([code not in alarmed_hospitals for code in cohort.hospitals])
        if sums[:, hospital_mask, CASES, OE_TEST].sum() < len(rows) / 3:
            hospital_mask[:] = True  # a shift in most of the country's cases is national

        bias_sd = (
            COMPARATOR_BIAS_SD
            if cohort.get_benchmark(model.outcome) and not model.benchmark
            else BIAS_SD
        )
        tests = _ScoreTests(sums, family, bias_sd, alarms_per_year)
        result = tests.find_strongest_signal(hospital_mask)
        if (
            result
            and (outlier_index := tests.find_outlier_hospital(hospital_mask, result)) is not None
        ):
            hospital_mask[outlier_index] = False
            retest_result = tests.find_strongest_signal(hospital_mask)
            result = (
                retest_result
                if retest_result is None or result.is_alarm or not retest_result.is_alarm
                else result
            )
        if result is None:
            return None

        signal_rows = months.get_rows_since(result.start_index)
        is_included = hospital_mask[cohort.hospital_index[signal_rows]]
        signal_rows, excluded_rows = signal_rows[is_included], signal_rows[~is_included]
        severity = Severity.ALARM if result.is_alarm else Severity.WATCH
        peak_and_limit = result.peak, result.limit
        if (index := result.test_index - len(NATIONAL_TESTS)) < 0:
            return ModelSignal(
                severity,
                NATIONAL_TESTS[result.test_index],
                None,
                result.z > 0,
                *peak_and_limit,
                signal_rows,
                signal_rows,
                excluded_rows,
            )
        # "Elective cases do better" and "urgent cases do worse" are nearly the same contrast.
        # Report the level whose O/E is furthest from 1.
        variable = subgroups.definitions[index].variable
        membership = subgroups.get_membership(signal_rows)
        level_indices = [
            i for i in result.candidate_subgroups if subgroups.definitions[i].variable == variable
        ]
        observed = (
            membership[level_indices]
            @ cohort.get_observed_outcome(model.outcome).value[signal_rows]
        )
        ratio = (observed + 0.5) / (membership[level_indices] @ model.risk[signal_rows] + 0.5)
        index = level_indices[np.abs(np.log(ratio)).argmax()]
        subgroup, subgroup_rows = subgroups.definitions[index], signal_rows[membership[index]]
        return ModelSignal(
            severity,
            "oe",
            subgroup,
            result.candidate_subgroups[index] > 0,
            *peak_and_limit,
            subgroup_rows,
            signal_rows,
            excluded_rows,
        )

    def _get_monthly_sums(
        self, months: MonthlyRows, model: DeployedModel, subgroups: Subgroups, family: OutcomeFamily
    ) -> FloatArray:
        """Return residual sums with shape [month, hospital, sum, test], using the cache."""
        cohort = months.cohort
        outcome = cohort.get_observed_outcome(model.outcome).value

        def compute_sums(rows: IntArray) -> FloatArray:
            risk = model.risk[rows]
            return residuals.compute_monthly_sums(
                outcome[rows],
                risk.clip(MIN_RISK, 1 - MIN_RISK) if family.is_event else risk.clip(0.1),
                subgroups.get_membership(rows),
                cohort.hospital_index[rows],
                len(cohort.hospitals),
                family=family,
                threshold=model.threshold,
            )

        layout = (
            tuple(cohort.hospitals),
            tuple(subgroups.definitions),
            model.outcome,
            model.threshold,
        )
        return self._cache.compute_results(months, compute_sums, layout, model.risk, outcome)


@dataclass(frozen=True)
class _ScanResult:
    start_index: int
    test_index: int
    z: float
    candidate_subgroups: dict[int, float]  # z by index, for subgroups that fit nearly as well
    peak: float  # of the test with the highest ratio of peak to limit
    limit: float

    @property
    def is_alarm(self) -> bool:
        return self.peak >= self.limit


@dataclass(frozen=True)
class _ScoreTests:
    sums: FloatArray  # [month, hospital, sum, test]
    family: OutcomeFamily
    bias_sd: FloatArray
    alarms_per_year: float

    def find_strongest_signal(self, hospital_mask: BoolArray) -> _ScanResult | None:
        """Return the best-fitting test that reaches its watch limit, or None.

        The result is an alarm if any test reaches its alarm limit. Excluding the worst
        hospitals biases the rest, so a signal must also hold with all, except for a lone outlier.
        """
        sums = self._sum_hospitals(hospital_mask)
        series = residuals.compute_residuals(sums, self.family)
        test_type = np.minimum(np.arange(sums.shape[2] - 1), len(NATIONAL_TESTS))
        is_count_test = self.family.is_event & (
            (test_type == OE_TEST) | (test_type == len(NATIONAL_TESTS))
        )
        tolerance_sd = DURATION_TOLERANCE_SD[test_type] * self.family.is_overdispersed
        z = scan.compute_z_scores(series, is_count_test, self.bias_sd[test_type], tolerance_sd)
        if not hospital_mask.all() and not self._excludes_lone_outlier(hospital_mask):
            national_series = residuals.compute_residuals(
                self._sum_hospitals(np.ones_like(hospital_mask)), self.family
            )
            national_z = scan.compute_z_scores(
                national_series, is_count_test, self.bias_sd[test_type], tolerance_sd
            )
            z = np.clip(z, np.minimum(national_z, 0), np.maximum(national_z, 0))

        sample_sizes, min_sample_size = self._get_sample_sizes(sums, test_type)
        z *= is_count_test | (scan.compute_suffix_sums(sample_sizes) >= min_sample_size)
        case_counts = scan.compute_suffix_sums(sums[:, CASES, :-1])
        z *= (test_type < len(NATIONAL_TESTS)) | (case_counts >= MIN_SUBGROUP_CASES)
        in_scan = sample_sizes.mean(axis=0) * WINDOW_MONTHS >= (
            MIN_SUBGROUP_EVENTS if self.family.is_event else min_sample_size
        )
        in_scan &= series.information.sum(axis=0) > 0
        in_scan[OE_TEST] = True
        shares = (
            BUDGET_SHARES[:, test_type]
            * in_scan
            / np.maximum(np.bincount(test_type, in_scan), 1)[test_type]
        )
        rates = self.alarms_per_year * shares / shares.sum()

        peaks = np.array([z.max(axis=0), -z.min(axis=0)]) * (shares > 0)
        limits = scan.compute_limit(rates)
        reaches_watch_limit = peaks >= scan.compute_limit(rates * WATCH_RATE_FACTOR)
        if not reaches_watch_limit.any():
            return None
        # One drift affects several tests. Report the one that fits best, which need not be the one
        # with the lowest limit or the smallest tolerance.
        unadjusted_z = scan.compute_unadjusted_z_scores(series, is_count_test) * (z != 0)
        unadjusted_peaks = (
            np.array([unadjusted_z.max(axis=0), -unadjusted_z.min(axis=0)]) * reaches_watch_limit
        )
        direction, test_index = np.unravel_index(unadjusted_peaks.argmax(), unadjusted_peaks.shape)
        start_index = int((-z if direction else z)[:, test_index].argmax())
        near_tie_indices = np.flatnonzero(
            np.abs(unadjusted_z[start_index])
            >= NEAR_TIE_RATIO * abs(unadjusted_z[start_index, test_index])
        )
        candidate_subgroups = {
            int(index) - len(NATIONAL_TESTS): float(z[start_index, index])
            for index in near_tie_indices
            if index >= len(NATIONAL_TESTS)
        }
        strongest_index = (peaks / limits).argmax()
        peak, limit = float(peaks.flat[strongest_index]), float(limits.flat[strongest_index])
        return _ScanResult(
            start_index,
            int(test_index),
            float(z[start_index, test_index]),
            candidate_subgroups,
            peak,
            limit,
        )

    def find_outlier_hospital(self, hospital_mask: BoolArray, result: _ScanResult) -> int | None:
        """Return the index of a hospital whose shift far exceeds the others', or None."""
        sums = (
            self.sums[result.start_index :, :, :, result.test_index].sum(axis=0)
            * hospital_mask[:, None]
        )
        variance = sums[:, INFORMATION]
        if self.family.is_overdispersed:
            variance = (
                variance * sums[:, residuals.SQUARED_RESIDUALS].sum() / (variance.sum() + EPSILON)
            )
        variance_share = variance / (variance.sum() + EPSILON)
        excess = sums[:, EXCESS] - variance_share * sums[:, EXCESS].sum()
        excess_variance = variance * (1 - variance_share) + EPSILON
        if self.family.is_event and not OE_TEST < result.test_index < len(NATIONAL_TESTS):
            scale = 1 + sums[:, EXCESS].sum() / (sums[:, EXPECTED].sum() + EPSILON)
            z = compute_deviance_z(excess, sums[:, EXPECTED] * scale, excess_variance * scale)
        else:
            z = excess / np.sqrt(excess_variance)
        z = z * np.sign(result.z) * (variance_share < 1 - 1e-6)
        z_limit = OE_OUTLIER_Z if result.test_index == OE_TEST else OUTLIER_Z
        return int(z.argmax()) if z.max() > z_limit else None

    def _sum_hospitals(self, hospital_mask: BoolArray) -> FloatArray:
        month_count, hospital_count, *shape = self.sums.shape
        sums = hospital_mask.astype(float) @ self.sums.reshape(month_count, hospital_count, -1)
        return sums.reshape(month_count, *shape)

    def _excludes_lone_outlier(self, hospital_mask: BoolArray) -> bool:
        """Return whether one hospital is excluded, and the others' O/E ratios agree.

        That hospital is then not the tail of a spread, so excluding it does not bias the others.
        """
        if self.family.is_overdispersed or np.count_nonzero(~hospital_mask) > 1:
            return False
        sums = self.sums[:, hospital_mask, :, OE_TEST].sum(axis=0)
        sums = sums[sums[:, EXPECTED] > 0]
        if len(sums) < MIN_HOMOGENEITY_HOSPITALS:
            return False
        excess, expected, variance = sums[:, [EXCESS, EXPECTED, INFORMATION]].T
        ratio = 1 + excess.sum() / expected.sum()
        deviations = excess - (ratio - 1) * expected
        chi_square = (deviations**2 / (variance * ratio + EPSILON)).sum()
        return bool(chdtrc(len(sums) - 1, chi_square) >= HETEROGENEITY_P_VALUE)

    def _get_sample_sizes(self, sums: FloatArray, test_type: IntArray) -> tuple[FloatArray, int]:
        """Return the [month, test] expected events (cases for a duration), and the minimum."""
        sum_index, min_sample_size = (
            (EXPECTED, MIN_EVENTS) if self.family.is_event else (CASES, MIN_DURATION_CASES)
        )
        return np.where(
            test_type == len(NATIONAL_TESTS), sums[:, sum_index, :-1], sums[:, sum_index, -1:]
        ), min_sample_size
