"""Funnel plots after Spiegelhalter (2005): exact limits, over-dispersion and shrunken effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, ndtri, pdtr

from monitoring.domain.cohort import FloatArray

# Lower 99.8%, lower 95%, upper 95% and upper 99.8%, and the five bands that they bound.
TAIL_PROBABILITIES = (0.001, 0.025, 0.975, 0.999)
BANDS = ("below 99.8%", "below 95%", "within", "above 95%", "above 99.8%")
WITHIN_BAND_INDEX = BANDS.index("within")

# With fewer units, an outlier would inflate the dispersion estimate enough to mask itself.
MIN_UNITS = 10

# Lower bound on the between-hospital SD. At zero, every effect's interval would have no width.
MIN_BETWEEN_UNIT_SD = 0.05

DispersionScale = Literal["sqrt", "log"]


@dataclass(frozen=True)
class Dispersion:
    z: FloatArray
    phi: float
    tau2: float  # the variance between units, on the scale of z's numerator


def compute_poisson_quantiles(mean: FloatArray, probability: FloatArray | float) -> FloatArray:
    """Return the least count at which the Poisson distribution function reaches `probability`."""
    # The Cornish-Fisher expansion is rarely off by more than one, so this beats a root finder.
    z = ndtri(probability)
    count = np.maximum(np.round(mean + z * np.sqrt(mean) + (z * z - 1) / 6), 0)
    while (is_too_low := pdtr(count, mean) < probability).any():
        count += is_too_low
    while (is_too_high := pdtr(count - 1, mean) >= probability).any():
        count -= is_too_high
    return count


def compute_ratio_limits(mean: FloatArray, tails: Sequence[float]) -> FloatArray:
    """Return [tail, unit] exact Poisson limits for O/E, interpolated between integer counts."""
    probability = np.reshape(tails, (-1, *[1] * mean.ndim))
    count = compute_poisson_quantiles(mean, probability)
    cdf_below = np.where(count > 0, pdtr(count - 1, mean), 0)
    cdf_at = pdtr(count, mean)
    return np.maximum(count - (cdf_at - probability) / (cdf_at - cdf_below), 0) / mean


def estimate_dispersion(
    observed: FloatArray, expected: FloatArray, scale: DispersionScale = "sqrt"
) -> Dispersion:
    """Estimate the over-dispersion of O/E.

    The top and bottom deciles of z are winsorised if `scale` is "sqrt", and dropped if it is "log".
    """
    if scale == "sqrt":
        weight = 4 * expected
        z = (np.sqrt(observed / expected) - 1) * np.sqrt(weight)
        trimmed_z = np.clip(z, *np.quantile(z, [0.1, 0.9]))
    else:
        z = np.log(observed / expected) * np.sqrt(expected)
        decile = (z.argsort().argsort() + 1) * 10 // (len(z) + 1)
        is_inner_decile = (decile > 0) & (decile < 9)
        trimmed_z, weight = z[is_inner_decile], expected[is_inner_decile]
    phi = float(np.mean(trimmed_z**2))
    excess = len(trimmed_z) * (phi - 1) + 1
    return Dispersion(z, phi, max(0.0, excess / (weight.sum() - (weight**2).sum() / weight.sum())))


def estimate_between_variance(observed: FloatArray, expected: FloatArray) -> float:
    """Return τ² on the square-root scale, from units with at least one expected event."""
    is_large = expected >= 1
    if is_large.sum() < MIN_UNITS:
        return 0.0
    return estimate_dispersion(observed[is_large], expected[is_large]).tau2


def compute_overdispersed_limits(
    expected: FloatArray,
    tau2: float,
    scale: DispersionScale = "sqrt",
    tails: Sequence[float] = TAIL_PROBABILITIES,
) -> FloatArray:
    """Return [tail, unit] normal limits for O/E that include the between-unit variance."""
    if scale == "log":
        return np.exp(np.outer(ndtri(tails), np.sqrt(1 / expected + tau2)))
    return np.maximum(1 + np.outer(ndtri(tails), np.sqrt(1 / (4 * expected) + tau2)), 0) ** 2


def compute_limits(
    expected: ArrayLike, tau2: float = 0.0, tails: Sequence[float] = TAIL_PROBABILITIES
) -> FloatArray:
    """Return [tail, unit] limits for O/E: the wider of the exact and over-dispersed."""
    mean = np.asarray(expected, dtype=float)
    return _widen_limits(compute_ratio_limits(mean, tails), mean, tau2, tails)


def _widen_limits(
    exact_limits: FloatArray, mean: FloatArray, tau2: float, tails: Sequence[float]
) -> FloatArray:
    if not tau2:
        return exact_limits
    overdispersed_limits = compute_overdispersed_limits(mean, tau2, tails=tails)
    return np.vstack(
        [
            np.minimum(exact_limits, overdispersed_limits)[:2],
            np.maximum(exact_limits, overdispersed_limits)[2:],
        ]
    )


def get_band_indices(ratio: FloatArray, bounds: FloatArray) -> np.ndarray:
    """Return each unit's index in BANDS."""
    return 2 + (ratio > bounds[2:]).sum(axis=0) - (ratio < bounds[:2]).sum(axis=0)


def classify_counts(
    observed: FloatArray,
    expected: FloatArray,
    tau2: float = 0.0,
    tails: Sequence[float] = TAIL_PROBABILITIES,
) -> np.ndarray:
    """Return each unit's index in BANDS. It is "within" where `expected` is NaN."""
    return get_band_indices(observed / expected, compute_limits(expected, tau2, tails))


def classify_exact_and_overdispersed(
    observed: FloatArray,
    expected: FloatArray,
    tau2: float,
    tails: Sequence[float] = TAIL_PROBABILITIES,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `classify_counts` without and with `tau2`, from one computation of exact limits."""
    ratio, exact_limits = observed / expected, compute_ratio_limits(expected, tails)
    wider_limits = _widen_limits(exact_limits, expected, tau2, tails)
    return get_band_indices(ratio, exact_limits), get_band_indices(ratio, wider_limits)


def get_outlier_signs(band_indices: np.ndarray) -> np.ndarray:
    """Return -1 below the 99.8% limits, 1 above them, and 0 between them."""
    return (band_indices == len(BANDS) - 1).astype(int) - (band_indices == 0)


def estimate_shrunken_effects(
    observed: FloatArray, expected: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return [estimate, low, high] of each unit's true O/E.

    The gamma prior is fitted by the method of moments.
    """
    information = expected**2 / variance  # in Poisson counts; more than E when events are common
    ratio, total_information = observed / expected, information.sum()
    excess = (information * (ratio - 1) ** 2).sum() - (len(ratio) - 1)
    between_variance = excess / max(
        total_information - (information**2).sum() / total_information, 1.0
    )
    prior_precision = 1 / max(between_variance, MIN_BETWEEN_UNIT_SD**2)
    shape, rate = prior_precision + ratio * information, prior_precision + information
    return np.array([shape, gammaincinv(shape, 0.025), gammaincinv(shape, 0.975)]) / rate
