"""Detects a shift in the national case mix from monthly aggregates."""

from collections.abc import Iterable
from datetime import date

import numpy as np

from monitoring.domain.cohort import Cohort, DeployedModel, FloatArray
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.domain.findings.evidence import CaseMixEvidence
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.data.aggregates import MonthlyAggregates, SeriesKey, SeriesStatistic
from monitoring.surveillance.data.limits import SCAN_MULTIPLICITY, ControlLimits
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, GAUSSIAN_SCALE, SampleTotals

# The conventional standardised difference below which two groups are considered balanced.
MIN_STANDARDISED_DIFFERENCE = 0.1
MIN_RELATIVE_RISK_CHANGE = 0.05  # relative to the geometric mean predicted risk
FALSE_WATCHES_PER_YEAR = 0.02
MAX_SUMMARY_VARIABLES = 3
PREDICTED_RISK_LABEL = "Predicted risk"


def build_case_mix_finding(
    summary: str, evidence: CaseMixEvidence, since: date | None = None
) -> Finding:
    """Return a case-mix watch. The subject is constant, so all changes share an incident."""
    return Finding(
        FindingKind.CASE_MIX,
        Severity.WATCH,
        summary,
        subject="case mix",
        since=since,
        evidence=evidence,
    )


def get_primary_model(cohort: Cohort) -> DeployedModel | None:
    """Return the first benchmark, or else the first model, or None if there is no model."""
    benchmarks = filter(None, map(cohort.get_benchmark, cohort.dictionary.outcomes))
    return next(benchmarks, None) or next(iter(cohort.models.values()), None)


def detect_shift(
    cohort: Cohort, aggregates: MonthlyAggregates, faults: Iterable[Finding] = ()
) -> list[Finding]:
    """Return at most one finding for a change in the national case mix.

    Variables with a data alarm in `faults` are excluded, because their change reflects the fault.
    """
    if len(aggregates.n) < 2:
        return []
    series, series_sd, monthly_totals = _get_monitored_series(cohort, aggregates, faults)
    is_mean_series = np.array(
        [series_key.statistic is SeriesStatistic.SIZE for series_key in series], bool
    )
    before, after = SampleTotals(
        monthly_totals.total / series_sd, monthly_totals.n
    ).split_at_each_month()

    z, variance = GAUSSIAN_SCALE.compute_z(before, after), np.ones(monthly_totals.n.shape)
    share_totals = [period.select_index(slice(None), ~is_mean_series) for period in (before, after)]
    z[:, ~is_mean_series] = BINOMIAL_SCALE.compute_z(*share_totals)
    variance[:, ~is_mean_series] = (
        sum(BINOMIAL_SCALE.compute_variance(period.mean) for period in share_totals) / 2
    )
    difference = (after.mean - before.mean) / np.sqrt(np.maximum(variance, 1e-9))
    is_monitored = aggregates.first_month + np.arange(len(z)) >= get_month(cohort.monitor_from)
    series_count = int(monthly_totals.total.any(axis=0).sum())
    limit = ControlLimits.from_budget(
        FALSE_WATCHES_PER_YEAR, SCAN_MULTIPLICITY * series_count
    ).alarm_z
    min_difference = np.where(
        [series_key.variable == PREDICTED_RISK_LABEL for series_key in series],
        MIN_RELATIVE_RISK_CHANGE / series_sd,
        MIN_STANDARDISED_DIFFERENCE,
    )
    has_shifted = (z >= limit) & (np.abs(difference) >= min_difference) & is_monitored[:, None]
    # A rarer label may be free text.
    has_shifted &= is_mean_series | (monthly_totals.total.sum(axis=0) >= MIN_CELL_SIZE)
    # Require three months: one or two may be a holiday period with only urgent cases.
    has_shifted[-2:] = False
    if not has_shifted.any():
        return []

    start_index = int(np.where(has_shifted.any(axis=1), (z**2).sum(axis=1), 0).argmax())
    changes: dict[str, tuple[str, float]] = {}
    for index in sorted(
        np.flatnonzero(has_shifted[start_index]), key=lambda i: -abs(difference[start_index, i])
    ):
        series_key, label = series[index], cohort.dictionary.get_label(series[index].variable)
        mean_before, mean_after = (
            period.mean[start_index, index] * series_sd[index] for period in (before, after)
        )
        changes.setdefault(
            label,
            (
                _describe_change(label, series_key, mean_before, mean_after),
                difference[start_index, index],
            ),
        )
    month = aggregates.first_month + start_index
    changes_text = "; ".join(
        description for description, _ in list(changes.values())[:MAX_SUMMARY_VARIABLES]
    )
    summary = f"The country's patients have changed since {format_month(month)}: {changes_text}."
    differences = {
        label: round(float(effect_size), 2)
        for label, (_, effect_size) in list(changes.items())[: 2 * MAX_SUMMARY_VARIABLES]
    }
    evidence = CaseMixEvidence(standardised_differences=differences)
    return [build_case_mix_finding(summary, evidence, get_first_day(month))]


def _get_monitored_series(
    cohort: Cohort, aggregates: MonthlyAggregates, faults: Iterable[Finding]
) -> tuple[list[SeriesKey], FloatArray, SampleTotals]:
    """Return the series, their SDs (1 for shares), and their [month, series] totals."""
    alarms = [fault for fault in faults if fault.severity is Severity.ALARM]
    preoperative_names = {
        name for name, field in cohort.dictionary.variables.items() if field.phase == "pre"
    }
    fault_free_names = preoperative_names.difference(*(alarm.variables for alarm in alarms))
    series_indices = [
        index
        for index, (variable, aspect, _) in enumerate(aggregates.series)
        if aspect in (SeriesStatistic.LEVEL, SeriesStatistic.SIZE) and variable in fault_free_names
    ]
    series = [aggregates.series[index] for index in series_indices]
    series_sd = np.where(
        [series_key.statistic is SeriesStatistic.SIZE for series_key in series],
        aggregates.within_hospital_sd[series_indices],
        1.0,
    )
    total, n = aggregates.national_totals.select_index(slice(None), series_indices)

    # Predicted risk combines many small changes. Use one version only, so that a promotion is not
    # mistaken for a shift.
    model = get_primary_model(cohort)
    if model and not any(alarm.scope.is_national for alarm in alarms):
        rows = np.flatnonzero((model.scored_by == model.version) & (model.risk > 0))
        log_risk, offsets = np.log(model.risk[rows]), rows.searchsorted(cohort.month_offsets)
        if len(log_risk) and (log_risk_sd := log_risk.std()) > 1e-6:
            series.append(SeriesKey(PREDICTED_RISK_LABEL, SeriesStatistic.SIZE))
            series_sd = np.append(series_sd, log_risk_sd)
            total = np.column_stack([total, [*map(np.sum, np.split(log_risk, offsets[1:-1]))]])
            n = np.column_stack([n, np.diff(offsets)])
    return series, series_sd, SampleTotals(total, n)


def _describe_change(label: str, series: SeriesKey, mean_before: float, mean_after: float) -> str:
    if series.variable == PREDICTED_RISK_LABEL:
        direction = "higher" if mean_after > mean_before else "lower"
        return f"{label} is typically {abs(np.expm1(mean_after - mean_before)):.0%} {direction}"
    if series.statistic is SeriesStatistic.SIZE:
        return f"{label} is typically {np.exp(mean_after):.3g}, from {np.exp(mean_before):.3g}"
    return (
        f'{label} is "{series.level}" in {mean_after:.1%} of the cases that record it, '
        f"from {mean_before:.1%}"
    )
