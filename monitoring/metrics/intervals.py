"""Interval formulas, on arrays of any shape."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, gammaincinv, ndtri

Z_95 = 1.959963984540054  # the normal deviate of a two-sided 95% interval

Interval = tuple[np.ndarray, np.ndarray]


def oe_interval(observed: ArrayLike, expected: ArrayLike, level: float = 0.95) -> Interval:
    """Return Garwood's exact Poisson limits of observed / expected; NaN if expected <= 0."""
    count, mean = np.asarray(observed, dtype=float), np.asarray(expected, dtype=float)
    mean = np.where(mean > 0, mean, np.nan)
    tail_probability = (1 - level) / 2
    low = np.where(count == 0, 0.0, gammaincinv(count, tail_probability))
    return low / mean, gammaincinv(count + 1, 1 - tail_probability) / mean


def proportion_interval(events: ArrayLike, n: ArrayLike, level: float = 0.95) -> Interval:
    """Return the exact Clopper-Pearson limits of `events` / `n`."""
    successes = np.asarray(events, dtype=float)
    failures = np.asarray(n, dtype=float) - successes
    tail_probability = (1 - level) / 2
    low = np.where(successes == 0, 0.0, betaincinv(successes, failures + 1, tail_probability))
    return low, np.where(
        failures == 0, 1.0, betaincinv(successes + 1, failures, 1 - tail_probability)
    )


def compute_wald_interval(
    value: np.ndarray,
    standard_error: np.ndarray | float,
    lower_bound: float = -np.inf,
    upper_bound: float = np.inf,
) -> Interval:
    return np.maximum(value - Z_95 * standard_error, lower_bound), np.minimum(
        value + Z_95 * standard_error, upper_bound
    )


def compute_log_wald_interval(
    value: np.ndarray, standard_error: np.ndarray, upper_bound: float = np.inf
) -> Interval:
    """Return a Wald interval on the log scale, for a positive right-skewed `value`."""
    factor = np.exp(Z_95 * np.where(standard_error == 0, 0, standard_error / value))
    return value / factor, np.minimum(value * factor, upper_bound)


@np.errstate(divide="ignore", invalid="ignore")
def widen_interval(value: np.ndarray, low: np.ndarray, high: np.ndarray, level: float) -> Interval:
    """Return a 95% Wald interval at the higher confidence `level`.

    Each limit is scaled linearly. If the interval is positive and right-skewed, as one made on the
    log scale is, its upper limit is scaled on that scale, which is wider.
    """
    ratio = ndtri((1 + level) / 2) / Z_95
    is_skewed = (low > 0) & (high - value > 1.000001 * (value - low))
    return value - ratio * (value - low), np.where(
        is_skewed, value * (high / value) ** ratio, value + ratio * (high - value)
    )


def compute_percentile_interval(replicates: np.ndarray) -> tuple[float, float] | None:
    """Return the central 95% of the finite `replicates`, or None if most are not finite."""
    finite_replicates = replicates[np.isfinite(replicates)]
    if len(finite_replicates) < max(2, len(replicates) / 2):
        return None
    low, high = np.quantile(finite_replicates, [0.025, 0.975])
    return float(low), float(high)
