"""The likelihood ratio for a rise in a hospital's complications over its own earlier rate.

Hospitals code complications differently, so a hospital is never compared with its peers' rate, only
with their change. Monthly arrays have shape [month, hospital], and period arrays have shape
[end month, start month, hospital].
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from monitoring.domain.cohort import FloatArray
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.event_counts import EPSILON, apply_odds_ratio, estimate_odds_ratio
from monitoring.surveillance.monthly_cusum import average_active_months

FIT_ITERATIONS = 4
MIN_DISPERSION_HOSPITALS = 10  # with fewer, a hospital's own rise would set the dispersion
MIN_DISPERSION_VARIANCE = 3  # of a hospital's period, for its z-score to be near normal
# √n times the standard error of the median absolute value of n standard normal values, scaled to 1.
MEDIAN_SCALE_ERROR = 1.17


@dataclass(frozen=True)
class ComplicationTest:
    log_ratios: FloatArray  # by period
    monthly_variance: FloatArray  # by hospital: that of one month's log ratio, in control
    expected: FloatArray  # monthly, at the hospital's mean level over all months


def compute_complication_test(
    case_counts: FloatArray, observed: FloatArray, expected: FloatArray, odds_ratio: float
) -> ComplicationTest:
    """Test every period for odds that are `odds_ratio` times those of all earlier months.

    The arguments are monthly. `expected` allows for case mix, at any level.
    """
    expected = _fit_month_and_hospital_levels(case_counts, observed, expected)
    variance = _compute_variance(case_counts, expected)
    # Each month's level is estimated from all hospitals, and so absorbs part of a hospital's rise.
    net_variance = variance * (1 - variance / (variance.sum(axis=1, keepdims=True) + EPSILON))
    totals = np.zeros((len(expected) + 1, expected.shape[1], 4))
    np.stack([case_counts, observed, expected, net_variance], axis=2).cumsum(0, out=totals[1:])
    log_ratios, excess, information = _test_periods(totals, np.log(odds_ratio), EPSILON)
    dispersion = _estimate_dispersion(excess, information)
    return ComplicationTest(
        log_ratios / dispersion,
        average_active_months(net_variance) * np.log(odds_ratio) ** 2 / dispersion,
        expected,
    )


@compile_on_first_call
def _test_periods(
    totals: FloatArray, log_odds_ratio: float, epsilon: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return every period's log ratio, and the excess and information of those that end last.

    `totals` is [month, hospital, sum]: cases, observed, expected and net variance before a month.
    """
    month_count, hospital_count = len(totals) - 1, totals.shape[1]
    log_ratios = np.zeros((month_count, month_count, hospital_count))
    excess = np.zeros((month_count, hospital_count))
    information = np.zeros((month_count, hospital_count))

    def compute_cumulant(n: float, mean: float, net_variance: float, shift: float) -> float:
        rate = mean / (n + epsilon)
        cumulant = n * (np.log1p(rate * np.expm1(shift)) - rate * shift)
        return cumulant * net_variance / (mean * (1 - rate) + epsilon)

    for end in range(month_count):
        for start in range(1, end + 1):
            for hospital in range(hospital_count):
                # The period's baseline is all the months before it.
                base_n, base_events, base_mean, base_variance = totals[start, hospital]
                all_n, all_events, all_mean, all_variance = totals[end + 1, hospital]
                n, mean = all_n - base_n, all_mean - base_mean
                variance = all_variance - base_variance
                share = variance / (all_variance + epsilon)
                period_excess = all_events - base_events - mean - share * (all_events - all_mean)
                excess[start, hospital] = period_excess
                information[start, hospital] = share * base_variance
                if share * base_variance <= 1e-6:
                    continue
                # The log ratio is conditional on the total of both periods, whose level is unknown.
                cumulant = compute_cumulant(n, mean, variance, log_odds_ratio * (1 - share))
                cumulant += compute_cumulant(
                    base_n, base_mean, base_variance, -log_odds_ratio * share
                )
                # The expected count is at the level of all months, not of those up to `end`.
                level = (all_events + 0.5) / (all_mean + 0.5)
                log_ratios[end, start, hospital] = period_excess * log_odds_ratio - cumulant * level
    return log_ratios, excess, information


def _compute_variance(case_counts: FloatArray, expected: FloatArray) -> FloatArray:
    return expected * (1 - expected / (case_counts + EPSILON))


def _fit_month_and_hospital_levels(
    case_counts: FloatArray, observed: FloatArray, expected: FloatArray
) -> FloatArray:
    """Return `expected` with its odds scaled to match each month's and each hospital's total."""
    for axis in (0, 1) * FIT_ITERATIONS:
        totals = np.sum(
            [observed, expected, _compute_variance(case_counts, expected)], axis + 1, keepdims=True
        )
        rate = expected / (case_counts + EPSILON)
        expected = case_counts * apply_odds_ratio(rate, estimate_odds_ratio(*totals))
    return expected


def _estimate_dispersion(excess: FloatArray, information: FloatArray) -> float:
    """Return the factor by which rates vary over time more than binomial counts, at least 1.

    The arguments have shape [start month, hospital]. The estimate is a lower confidence limit of
    the median, so that neither chance nor a few hospitals' real changes cost any sensitivity.
    """
    is_usable = information > MIN_DISPERSION_VARIANCE
    hospital_count = np.count_nonzero(is_usable.any(axis=0))
    if hospital_count < MIN_DISPERSION_HOSPITALS:
        return 1.0
    scale = np.median(np.abs(excess[is_usable]) / np.sqrt(information[is_usable])) / ndtri(0.75)
    return float(max(1, scale / (1 + MEDIAN_SCALE_ERROR / np.sqrt(hospital_count))) ** 2)
