"""Statistics for an event count, given its expectation and variance.

A sum of unequal risks is approximated by the binomial count with the same mean and variance. That
is accurate for both rare and common events, unlike the normal and Poisson approximations.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.surveillance.compilation import compile_on_first_call

MIN_RISK = 1e-6
EPSILON = 1e-12


class EventSums(NamedTuple):
    """Sums by group. The first four cover the cases whose outcome is known."""

    n: FloatArray
    observed: FloatArray
    expected: FloatArray
    variance: FloatArray
    missing_count: FloatArray
    missing_expected: FloatArray


def sum_events(
    outcome: FloatArray, risk: FloatArray, group_indices: IntArray, shape: int | tuple[int, ...]
) -> EventSums:
    """Return arrays of `shape`, into which `group_indices` are flat indices.

    `outcome` is NaN where it is missing.
    """
    sums = np.zeros((np.prod(shape), len(EventSums._fields)))
    _add_events(outcome, risk, group_indices, sums)
    return EventSums(*(column.reshape(shape) for column in sums.T.copy()))


@compile_on_first_call
def _add_events(
    outcome: FloatArray, risk: FloatArray, group_indices: IntArray, sums: FloatArray
) -> None:
    for case, group in enumerate(group_indices):
        if np.isnan(outcome[case]):
            sums[group, 4] += 1
            sums[group, 5] += risk[case]
        else:
            sums[group, 0] += 1
            sums[group, 1] += outcome[case]
            sums[group, 2] += risk[case]
            sums[group, 3] += risk[case] * (1 - risk[case])


def apply_odds_ratio(risk: FloatArray, odds_ratio: FloatArray | float) -> FloatArray:
    """Return `risk` with its odds multiplied by `odds_ratio`."""
    scaled_risk = risk * odds_ratio
    return scaled_risk / (1 - risk + scaled_risk)


@compile_on_first_call
def apply_group_odds_ratios(
    risk: FloatArray, odds_ratios: FloatArray, group_indices: IntArray
) -> FloatArray:
    """Return `apply_odds_ratio(risk, odds_ratios[group_indices])`, in one pass."""
    new_risk = np.empty(len(risk))
    for case, group in enumerate(group_indices):
        scaled_risk = risk[case] * odds_ratios[group]
        new_risk[case] = scaled_risk / (1 - risk[case] + scaled_risk)
    return new_risk


def estimate_odds_ratio(
    observed: FloatArray | float, expected: FloatArray | float, variance: FloatArray | float
) -> FloatArray:
    """Return the factor on every case's odds that makes `expected` equal `observed`.

    A continuity correction of 0.5 keeps the result finite, and equal to 1 if there are no cases.
    """
    expected_non_events = _estimate_trial_count(expected, variance) - expected
    observed_non_events = np.maximum(expected_non_events - (observed - expected), 0)
    return (
        (observed + 0.5)
        / (expected + 0.5)
        * (expected_non_events + 0.5)
        / (observed_non_events + 0.5)
    )


def compute_deviance_z(
    excess: FloatArray, expected: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the signed root deviance, which is near standard normal even for few events."""
    expected = np.maximum(expected, EPSILON)
    expected_non_events = np.maximum(_estimate_trial_count(expected, variance) - expected, EPSILON)
    events = np.maximum(expected + excess, 0)
    non_events = np.maximum(expected_non_events - excess, 0)
    half_deviance = (xlogy(events, events / expected) - events + expected) + (
        xlogy(non_events, non_events / expected_non_events) - non_events + expected_non_events
    )
    return np.sign(excess) * np.sqrt(2 * np.maximum(half_deviance, 0))


def _estimate_trial_count(expected: FloatArray | float, variance: FloatArray | float) -> FloatArray:
    mean_risk = 1 - variance / np.maximum(expected, EPSILON)
    return expected / np.minimum(np.maximum(mean_risk, MIN_RISK), 1 - MIN_RISK)
