"""A window-limited scan of monthly residuals for a sustained shift, and its limit."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr

from monitoring.domain.cohort import WINDOW_MONTHS, BoolArray, FloatArray
from monitoring.surveillance.event_counts import EPSILON, compute_deviance_z

# Assumed size of a model's training set, in months of cases like those it now scores.
TRAINING_MONTHS = 60


@dataclass(frozen=True)
class Residuals:
    """Sums with shape [month, test]. `excess / information` estimates each test's shift."""

    excess: FloatArray
    expected: FloatArray
    information: FloatArray


def compute_suffix_sums(monthly: FloatArray) -> FloatArray:
    return monthly[::-1].cumsum(axis=0)[::-1]


def compute_z_scores(
    residuals: Residuals, is_count_test: BoolArray, bias_sd: FloatArray, tolerance_sd: FloatArray
) -> FloatArray:
    """Return [start, test] z-scores for a shift lasting from each month until the latest.

    No fitted model is exact. Each test allows a constant bias, whose prior combines `bias_sd` with
    training error, and estimates it from the months before the start. `tolerance_sd` is a further
    tolerance that earlier months do not reduce. `is_count_test` marks the tests of an event count.
    """
    excess, expected, information = _compute_window_sums(residuals)
    prior_variance = bias_sd**2 + len(excess) / (TRAINING_MONTHS * information[0])
    posterior_variance = 1 / (1 / prior_variance + information[0] - information)
    estimated_bias = posterior_variance * (excess[0] - excess)
    # The estimated bias may shrink an excess towards zero, but never increases or reverses it.
    adjusted_excess = np.clip(
        excess - estimated_bias * information, np.minimum(excess, 0), np.maximum(excess, 0)
    )
    z = _standardise_excess(adjusted_excess, expected, information, is_count_test)
    return z / np.sqrt(1 + (posterior_variance + tolerance_sd**2) * information)


def compute_unadjusted_z_scores(residuals: Residuals, is_count_test: BoolArray) -> FloatArray:
    """Return z-scores like `compute_z_scores`, but with no allowance for model bias."""
    return _standardise_excess(*_compute_window_sums(residuals), is_count_test)


def _compute_window_sums(residuals: Residuals) -> tuple[FloatArray, FloatArray, FloatArray]:
    information = np.maximum(compute_suffix_sums(residuals.information), EPSILON)
    return (
        compute_suffix_sums(residuals.excess),
        compute_suffix_sums(residuals.expected),
        information,
    )


def _standardise_excess(
    excess: FloatArray, expected: FloatArray, information: FloatArray, is_count_test: BoolArray
) -> FloatArray:
    return np.where(
        is_count_test,
        compute_deviance_z(excess, expected, information),
        excess / np.sqrt(information),
    )


def compute_limit(alarms_per_year: FloatArray) -> FloatArray:
    """Return the z limit at which a monthly one-sided scan has this false-alarm rate."""
    z, rate = _compute_crossing_rates()
    return np.interp(-np.log(np.maximum(alarms_per_year, EPSILON)), -np.log(rate), z)


@cache
def _compute_crossing_rates() -> tuple[FloatArray, FloatArray]:
    """Return z values and their annual false-alarm rates.

    Uses Siegmund and Venkatraman's approximation, summed over the window lengths.
    """
    z = np.linspace(2, 8, 121)
    window_length = np.arange(1, WINDOW_MONTHS + 1)[:, None]
    overshoot = compute_overshoot_factor(z / np.sqrt(window_length))
    return z, 12 * z**3 * _compute_normal_density(z) / 4 * (overshoot**2 / window_length**2).sum(
        axis=0
    )


def compute_overshoot_factor(step_sd: FloatArray) -> FloatArray:
    """Return Siegmund's correction to a crossing rate, for steps with SD `step_sd`."""
    half_step = step_sd / 2
    return (
        (ndtr(half_step) - 0.5)
        / half_step
        / (half_step * ndtr(half_step) + _compute_normal_density(half_step))
    )


def _compute_normal_density(z: FloatArray) -> FloatArray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
