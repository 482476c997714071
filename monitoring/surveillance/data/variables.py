"""Detects changes in each variable's unit, coding and completeness."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from monitoring.domain.cohort import Cohort, IntArray
from monitoring.domain.findings import (
    MONTHS_TO_CLEAR,
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
    get_kind_spec,
)
from monitoring.domain.findings.evidence import VariableEvidence
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.surveillance.data.aggregates import MonthlyAggregates, SeriesKey, SeriesStatistic
from monitoring.surveillance.data.change_points import (
    ChangePoint,
    EffectThreshold,
    find_change_points,
)
from monitoring.surveillance.data.limits import SCAN_MULTIPLICITY, ControlLimits
from monitoring.surveillance.data.magnitudes import (
    classify_magnitude_change,
    find_constant_unit_mismatches,
)
from monitoring.surveillance.data.national import (
    NATIONAL_INDEX,
    find_national_change_points,
    get_scope,
    is_near_window_start,
)
from monitoring.surveillance.data.scales import (
    BINOMIAL_SCALE,
    GAUSSIAN_SCALE,
    SampleTotals,
    SeriesScale,
)

# Fewer cases may all come from one clinician, and do not represent the hospital's coding.
MIN_CASES_BEFORE, MIN_CASES_AFTER = 100, 30
MIN_NATIONAL_CASES_BEFORE = 500
MIN_INFORMATIVE_CASES = 8  # that differ from the rest, for a series to count as a test
NEW_FIELD_MONTHS = 12

_UNTESTED = EffectThreshold(np.inf, min_cases_before=np.inf)
_OUTLIER_THRESHOLD = EffectThreshold(
    np.log(10), min_share_change=0.03, min_case_change=3.5, increases_only=True
)
HOSPITAL_THRESHOLDS = {
    SeriesStatistic.MISSING: EffectThreshold(
        np.log(3), min_share_change=0.10, min_case_change=8, increases_only=True
    ),
    SeriesStatistic.LEVEL: EffectThreshold(
        np.log(1.75), min_share_change=0.02, min_case_change=10, min_cases_before=MIN_CASES_BEFORE
    ),
    SeriesStatistic.ZERO: EffectThreshold(
        np.log(3), min_share_change=0.10, min_case_change=8, min_cases_before=MIN_CASES_BEFORE
    ),
    SeriesStatistic.FAR_BELOW: _OUTLIER_THRESHOLD,
    SeriesStatistic.FAR_ABOVE: _OUTLIER_THRESHOLD,
    SeriesStatistic.SIZE: EffectThreshold(0.5),
}
# The national case mix does change, so only an implausibly large change is a fault.
NATIONAL_THRESHOLDS = {
    SeriesStatistic.MISSING: EffectThreshold(
        np.log(3), min_share_change=0.20, min_case_change=20, increases_only=True
    ),
    SeriesStatistic.LEVEL: EffectThreshold(
        np.log(10),
        min_share_change=0.05,
        min_case_change=20,
        min_cases_before=MIN_NATIONAL_CASES_BEFORE,
    ),
    SeriesStatistic.ZERO: EffectThreshold(
        np.log(10),
        min_share_change=0.20,
        min_case_change=20,
        min_cases_before=MIN_NATIONAL_CASES_BEFORE,
    ),
    SeriesStatistic.FAR_BELOW: EffectThreshold(np.inf),
    SeriesStatistic.FAR_ABOVE: EffectThreshold(np.inf),
    SeriesStatistic.SIZE: EffectThreshold(1.0),
}


@dataclass(frozen=True)
class VariableMonitor:
    cohort: Cohort
    aggregates: MonthlyAggregates
    restarts: Mapping[IncidentKey, date]
    alarms_per_year: float

    def detect_faults(self) -> Iterator[tuple[Finding, float]]:
        """Yield (finding, z-score) pairs. Several may describe the same fault."""
        monthly_totals = self._get_totals_since_restarts()
        total, n = (array.sum(axis=0) for array in monthly_totals)
        is_mean_series = np.array(
            [series.statistic is SeriesStatistic.SIZE for series in self.aggregates.series], bool
        )
        # A nearly constant series cannot reach its effect threshold, so it uses none of the budget.
        informative_counts = np.where(is_mean_series, n, np.minimum(total, n - total))
        limits = ControlLimits.from_budget(
            self.alarms_per_year,
            SCAN_MULTIPLICITY * int((informative_counts >= MIN_INFORMATIVE_CASES).sum()),
        )
        for change_point in (
            *self._find_share_changes(monthly_totals, limits),
            *self._find_mean_changes(monthly_totals, np.flatnonzero(is_mean_series), limits),
        ):
            if change_finding := self._build_finding(change_point, limits):
                yield change_finding, change_point.z
        for change_finding in find_constant_unit_mismatches(self.cohort, self.aggregates):
            resolved_keys = {
                change_finding.incident_key,
                change_finding.incident_key._replace(scope=NATIONAL_SCOPE),
            } & self.restarts.keys()
            yield (
                replace(change_finding, severity=Severity.WATCH)
                if resolved_keys
                else change_finding,
                0.0,
            )
        yield from ((finding, 0.0) for finding in self._detect_new_fields())

    def _find_share_changes(
        self, monthly_totals: SampleTotals, limits: ControlLimits
    ) -> Iterator[ChangePoint]:
        # Most series are shares, so the means are masked: selecting the rest would copy them.
        statistics = [
            None if series.statistic is SeriesStatistic.SIZE else series.statistic
            for series in self.aggregates.series
        ]
        return self._find_change_points(monthly_totals, BINOMIAL_SCALE, statistics, limits)

    def _find_mean_changes(
        self, monthly_totals: SampleTotals, series_indices: IntArray, limits: ControlLimits
    ) -> Iterator[ChangePoint]:
        total, n = (array.take(series_indices, axis=2) for array in monthly_totals)
        scaled_totals = SampleTotals(total / self.aggregates.within_hospital_sd[series_indices], n)
        statistics = [SeriesStatistic.SIZE] * len(series_indices)
        for change_point in self._find_change_points(
            scaled_totals, GAUSSIAN_SCALE, statistics, limits
        ):
            yield replace(change_point, series_index=int(series_indices[change_point.series_index]))

    def _find_change_points(
        self,
        monthly_totals: SampleTotals,
        scale: SeriesScale,
        statistics: Sequence[SeriesStatistic | None],
        limits: ControlLimits,
    ) -> Iterator[ChangePoint]:
        """Yield hospitals' and national changes in the series whose statistic is not None."""
        national_totals = (
            self.aggregates.national_totals
            if monthly_totals.total is self.aggregates.total
            else monthly_totals.sum_axis(1)
        )
        hospital_thresholds, national_thresholds = (
            [thresholds[statistic] if statistic else _UNTESTED for statistic in statistics]
            for thresholds in (HOSPITAL_THRESHOLDS, NATIONAL_THRESHOLDS)
        )
        yield from find_change_points(
            monthly_totals, national_totals, scale, hospital_thresholds, limits.watch_z
        )
        yield from find_national_change_points(
            self.cohort, monthly_totals, national_totals, scale, national_thresholds, limits.alarm_z
        )

    def _get_totals_since_restarts(self) -> SampleTotals:
        """Return the totals with the months up to each incident's resolution set to zero.

        Resolving an incident accepts the current values as the new baseline.
        """
        aggregates = self.aggregates
        monthly_totals = SampleTotals(aggregates.total, aggregates.n)
        variables = np.array([series.variable for series in aggregates.series], object)
        is_missing_series = np.array(
            [series.statistic is SeriesStatistic.MISSING for series in aggregates.series], bool
        )
        mask_by_merged_subject = {
            get_kind_spec(FindingKind.MISSING_VALUES).merged_subject: is_missing_series,
            get_kind_spec(FindingKind.CODING).merged_subject: ~is_missing_series,
        }
        index_by_scope: dict[Scope, int | slice] = {
            Scope.for_hospital(code): index for index, code in enumerate(self.cohort.hospitals)
        }
        index_by_scope[NATIONAL_SCOPE] = slice(None)
        for (cause, scope, subject), resolved_on in self.restarts.items():
            month_count = get_month(resolved_on) - aggregates.first_month + 1
            if cause is Cause.DATA and scope in index_by_scope and month_count > 0:
                if monthly_totals.n is aggregates.n:
                    monthly_totals = SampleTotals(
                        monthly_totals.total.copy(), monthly_totals.n.copy()
                    )
                series_mask = mask_by_merged_subject.get(subject, variables == subject)
                for array in monthly_totals:
                    array[:month_count, index_by_scope[scope], series_mask] = 0
        return monthly_totals

    def _build_finding(self, change_point: ChangePoint, limits: ControlLimits) -> Finding | None:
        series = self.aggregates.series[change_point.series_index]
        field = self.cohort.dictionary.fields[series.variable]
        label = self.cohort.dictionary.get_label(series.variable)
        start_month = self.aggregates.first_month + change_point.start_index
        finding = Finding(
            FindingKind.CODING,
            limits.get_severity(change_point.z),
            summary="",
            scope=get_scope(self.cohort, change_point.hospital_index),
            subject=series.variable,
            since=get_first_day(start_month),
            evidence=VariableEvidence(
                cases_since=int(change_point.after.n), cases_before=int(change_point.before.n)
            ),
        )
        if series.statistic in (
            SeriesStatistic.MISSING,
            SeriesStatistic.LEVEL,
            SeriesStatistic.ZERO,
        ):
            finding = _build_share_finding(finding, label, series, change_point)
        elif field.type == "risk" and change_point.hospital_index == NATIONAL_INDEX:
            return None  # the model monitors test national risks against outcomes
        elif magnitude_finding := classify_magnitude_change(
            finding, self.cohort, self.aggregates, change_point, limits
        ):
            finding = magnitude_finding
        else:
            return None
        return (
            finding
            if self._is_alarm_eligible(finding, change_point)
            else replace(finding, severity=Severity.WATCH)
        )

    def _is_alarm_eligible(self, finding: Finding, change_point: ChangePoint) -> bool:
        """Return whether `finding` may be an alarm rather than a watch.

        Some changes are more likely to be real than a data fault, however significant they are.
        """
        predates_monitoring = (
            self.aggregates.first_month + change_point.start_index
            < get_month(self.cohort.monitor_from) - MONTHS_TO_CLEAR
        )
        if finding.kind != FindingKind.CODING:
            return not (predates_monitoring and change_point.hospital_index == NATIONAL_INDEX)
        # Intra-operative practice and complication rates have real changes.
        is_preoperative = self.cohort.dictionary.fields[finding.subject].phase == "pre"
        has_enough_cases = bool(
            change_point.before.n >= MIN_CASES_BEFORE and change_point.after.n >= MIN_CASES_AFTER
        )
        return (
            is_preoperative
            and has_enough_cases
            and not (predates_monitoring or is_near_window_start(self.cohort, change_point))
        )

    def _detect_new_fields(self) -> Iterator[Finding]:
        """Yield a watch, for NEW_FIELD_MONTHS, for each field that no hospital sent before."""
        aggregates = self.aggregates
        series_indices = [
            i
            for i, series in enumerate(aggregates.series)
            if series.statistic is SeriesStatistic.MISSING
        ]
        missing_counts, case_counts = aggregates.national_totals.select_index(
            slice(None), series_indices
        )
        is_submitted = case_counts > missing_counts
        for column in np.flatnonzero(is_submitted.any(axis=0) & ~is_submitted[0]):
            index = int(is_submitted[:, column].argmax())
            start_month = aggregates.first_month + index
            variable = aggregates.series[series_indices[column]].variable
            is_recent = (
                start_month >= get_month(self.cohort.monitor_from)
                and len(is_submitted) - index <= NEW_FIELD_MONTHS
            )
            if is_recent and case_counts[:index, column].sum() >= MIN_CASES_BEFORE:
                summary = (
                    f"{self.cohort.dictionary.get_label(variable)} is new: "
                    "it was first collected in "
                    f"{format_month(start_month)}, and is compared only with the months since."
                )
                yield Finding(
                    FindingKind.MISSING_VALUES,
                    Severity.WATCH,
                    summary,
                    subject=variable,
                    since=get_first_day(start_month),
                )


def _build_share_finding(
    finding: Finding, label: str, series: SeriesKey, change_point: ChangePoint
) -> Finding:
    state = {SeriesStatistic.MISSING: "missing", SeriesStatistic.ZERO: "zero"}.get(
        series.statistic, f'"{series.level}"'
    )
    share_before, share_after = float(change_point.before.mean), float(change_point.after.mean)
    denominator = "cases" if series.statistic is SeriesStatistic.MISSING else "recorded values"
    summary = (
        f"{label} has been {state} in {share_after:.0%} of {denominator} "
        f"since {finding.since:%B %Y} "
        f"({int(change_point.after.total):,} of {int(change_point.after.n):,}), "
        f"against {share_before:.0%} before."
    )
    evidence = finding.evidence.model_copy(
        update={"share_since": round(share_after, 4), "share_before": round(share_before, 4)}
    )
    if series.statistic is SeriesStatistic.MISSING:
        return replace(finding, kind=FindingKind.MISSING_VALUES, summary=summary, evidence=evidence)
    return replace(finding, summary=f"{summary} Check how it is coded.", evidence=evidence)
