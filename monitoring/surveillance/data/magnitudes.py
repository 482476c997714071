"""Classifies a change in a numeric variable as a unit change or a shift in its mean."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import Cohort, FloatArray
from monitoring.domain.findings import Finding, FindingKind, Scope, Severity
from monitoring.domain.findings.evidence import VariableEvidence
from monitoring.domain.months import get_first_day
from monitoring.surveillance.data.aggregates import (
    MonthlyAggregates,
    SeriesStatistic,
    compute_log_magnitude,
)
from monitoring.surveillance.data.change_points import ChangePoint
from monitoring.surveillance.data.limits import ControlLimits
from monitoring.surveillance.data.national import NATIONAL_INDEX
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, SampleTotals
from monitoring.surveillance.data.units import describe_unit_conversion

MIN_UNIT_LOG_RATIO = np.log(1.8)  # the smallest common conversion is 2.2 (kg to lb)
MIN_UNIT_SHIFT_SDS = 2.0  # a change in practice alone can double a delay or a dose
MIN_CASES_FOR_MEDIAN = 10
MIN_PEERS = 3
MIN_WITHIN_HOSPITAL_SD = 0.02  # a nearly constant number is a code, such as a region
MIN_UNKNOWN_UNIT_SHIFT_SDS = 4.0  # if the field has no unit and no known conversion fits
OUTLIER_MADS = 5  # median absolute deviations from the earlier median
SD_PER_MAD = 1.48  # for a normal distribution
# A constant unit mismatch exceeds both of these within- and between-hospital distances.
MISMATCH_WITHIN_SDS, MISMATCH_BETWEEN_SDS = 3.5, 8
MIN_ENDPOINT_SHIFT_SHARE = 0.5  # of a constant mismatch, in both its first and its last month
TESTED_QUANTILES = (0.1, 0.5, 0.9)


def classify_magnitude_change(
    finding: Finding,
    cohort: Cohort,
    aggregates: MonthlyAggregates,
    change_point: ChangePoint,
    limits: ControlLimits,
) -> Finding | None:
    """Return `finding` with its kind and summary set, or None if it is not confirmed.

    Uses case-level values, because a few outliers can shift a mean.
    """
    variable, aspect, _ = aggregates.series[change_point.series_index]
    before, after = _get_log_values_by_period(
        cohort, variable, change_point, aggregates.first_month
    )
    is_increase = (
        change_point.mean_change > 0
        if aspect is SeriesStatistic.SIZE
        else aspect is SeriesStatistic.FAR_ABOVE
    )
    baseline_median = np.median(before)
    if aspect is SeriesStatistic.SIZE:
        z = min(
            change_point.z,
            _compute_quantile_z(before, after)
            if is_increase
            else _compute_quantile_z(-before, -after),
        )
        shift, extent_text = np.median(after) - baseline_median, ""
        min_shift_sds = (
            MIN_UNIT_SHIFT_SDS
            if _is_plausible_unit_change(cohort, variable, shift)
            else MIN_UNKNOWN_UNIT_SHIFT_SDS
        )
        is_unit_change = abs(shift) >= max(
            MIN_UNIT_LOG_RATIO,
            min_shift_sds * aggregates.within_hospital_sd[change_point.series_index],
        )
    else:
        outlier_distance = max(
            MIN_UNIT_LOG_RATIO, OUTLIER_MADS * np.median(np.abs(before - baseline_median))
        )
        outliers_before, outliers_after = (
            x[(x - baseline_median) * (1 if is_increase else -1) > outlier_distance]
            for x in (before, after)
        )
        if len(outliers_after) < max(
            change_point.after.total / 2, len(after) * len(outliers_before) / len(before)
        ):
            return None
        # Each month has its own outlier cutoff, so recount both periods with a common one.
        outlier_totals = (
            SampleTotals(*np.array([len(x), len(y)]))
            for x, y in ((outliers_before, before), (outliers_after, after))
        )
        z = min(change_point.z, float(BINOMIAL_SCALE.compute_z(*outlier_totals)))
        is_unit_change = True
        shift = np.median(outliers_after) - baseline_median
        extent_text = f" in {len(outliers_after):,} of {len(after):,} cases"
    if z < limits.watch_z or (change_point.hospital_index == NATIONAL_INDEX and not is_unit_change):
        return None

    medians = {}
    if min(len(before), len(after)) >= MIN_CASES_FOR_MEDIAN:
        medians["median_before"] = _round_exponential(baseline_median, 3)
        if aspect is SeriesStatistic.SIZE:
            medians["median_since"] = _round_exponential(baseline_median + shift, 3)
    evidence = finding.evidence.model_copy(update=medians)
    finding = replace(finding, severity=limits.get_severity(z), evidence=evidence)
    label, since_text = cohort.dictionary.get_label(variable), f"since {finding.since:%B %Y}"
    if is_unit_change:
        summary = _describe_unit_change(variable, label, shift, f"before{extent_text} {since_text}")
        return replace(finding, kind=FindingKind.UNITS, summary=summary)
    summary = (
        f"{label} has been {'higher' if is_increase else 'lower'} {since_text} than before, "
        "unlike at other hospitals. Check how it is measured and recorded."
    )
    return replace(finding, summary=summary)


def find_constant_unit_mismatches(
    cohort: Cohort, aggregates: MonthlyAggregates
) -> Iterator[Finding]:
    """Yield a finding for each hospital whose unit has always differed from its peers'.

    Such a hospital has no change point to detect.
    """
    for index, (variable, aspect, _) in enumerate(aggregates.series):
        field = cohort.dictionary.fields[variable]
        if aspect is not SeriesStatistic.SIZE or field.type == "risk":
            continue
        if aggregates.within_hospital_sd[index] < MIN_WITHIN_HOSPITAL_SD:
            continue
        monthly_totals = SampleTotals(aggregates.total[:, :, index], aggregates.n[:, :, index])
        hospital_totals = monthly_totals.sum_axis(0)
        eligible_hospitals = np.flatnonzero(hospital_totals.n >= MIN_CASES_FOR_MEDIAN)
        means = hospital_totals.mean[eligible_hospitals]
        if len(eligible_hospitals) <= MIN_PEERS or np.ptp(means) < MIN_UNIT_LOG_RATIO:
            continue
        national_median = np.median(means)
        between_hospital_sd = SD_PER_MAD * np.median(np.abs(means - national_median))
        outlier_distance = max(
            MIN_UNIT_LOG_RATIO,
            MISMATCH_WITHIN_SDS * aggregates.within_hospital_sd[index],
            MISMATCH_BETWEEN_SDS * between_hospital_sd,
        )
        for hospital_index in eligible_hospitals[
            np.abs(means - national_median) > outlier_distance
        ]:
            shift = hospital_totals.mean[hospital_index] - national_median
            months = np.flatnonzero(monthly_totals.n[:, hospital_index])
            endpoint_means = monthly_totals.select_index(months[[0, -1]], hospital_index).mean
            label = cohort.dictionary.get_label(variable)
            is_plausible_unit = _is_plausible_unit_change(cohort, variable, shift)
            if ((endpoint_means - national_median) / shift > MIN_ENDPOINT_SHIFT_SHARE).all():
                yield Finding(
                    FindingKind.UNITS,
                    Severity.ALARM if is_plausible_unit else Severity.WATCH,
                    _describe_unit_change(variable, label, shift, "at other hospitals"),
                    scope=Scope.for_hospital(cohort.hospitals[hospital_index]),
                    subject=variable,
                    since=get_first_day(aggregates.first_month + months[0]),
                    evidence=VariableEvidence(cases_since=int(hospital_totals.n[hospital_index])),
                )


def _is_plausible_unit_change(cohort: Cohort, variable: str, shift: float) -> bool:
    search_text = f"{variable} {cohort.dictionary.get_label(variable)}"
    return bool(
        cohort.dictionary.fields[variable].unit
        or describe_unit_conversion(np.exp(shift), search_text)
    )


def _describe_unit_change(variable: str, label: str, shift: float, baseline_text: str) -> str:
    conversion = describe_unit_conversion(float(np.exp(shift)), f"{variable} {label}")
    return (
        f"{label} has been about {_round_exponential(abs(shift), 2):,g} times "
        f"{'larger' if shift > 0 else 'smaller'} than {baseline_text}. "
        + (f"That fits a change of unit by {conversion}." if conversion else "Check its unit.")
    )


def _round_exponential(logarithm: float, digits: int) -> float:
    return float(f"{np.exp(logarithm):.{digits}g}")


def _get_log_values_by_period(
    cohort: Cohort, variable: str, change_point: ChangePoint, first_month: int
) -> tuple[FloatArray, FloatArray]:
    """Return the log magnitudes of `variable` before and after `change_point`."""
    rows = np.flatnonzero(
        (cohort.hospital_index == change_point.hospital_index)
        | (change_point.hospital_index == NATIONAL_INDEX)
    )
    log_values = compute_log_magnitude(cohort.cases[variable].to_numpy(np.float64)[rows])
    is_finite = np.isfinite(log_values)
    split_index = np.searchsorted(
        cohort.month[rows][is_finite], first_month + change_point.start_index
    )
    log_values = log_values[is_finite]
    return log_values[:split_index][-int(change_point.before.n) :], log_values[split_index:][
        : int(change_point.after.n)
    ]


def _compute_quantile_z(before: FloatArray, after: FloatArray) -> float:
    """Return the largest z for an increase in the share above a quantile of `before`."""
    cutoffs = np.quantile(before, TESTED_QUANTILES, method="lower")
    period_totals = [
        SampleTotals(
            np.concatenate(
                [(values[:, None] > cutoffs).sum(0), (values[:, None] >= cutoffs).sum(0)]
            ),
            np.full(2 * len(cutoffs), len(values)),
        )
        for values in (before, after)
    ]
    return float(
        (
            BINOMIAL_SCALE.compute_z(*period_totals)
            * (period_totals[1].mean > period_totals[0].mean)
        ).max()
    )
