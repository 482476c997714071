"""Steiner's risk-adjusted CUSUM: path, average run length and control limits."""

import numpy as np
from scipy.linalg import solve_toeplitz

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.event_counts import EPSILON, apply_odds_ratio

# An alarm needs a likelihood ratio of about 12 or more, however low the hospital's volume.
MIN_LIMIT = 2.5


def compute_weights(outcome: FloatArray | float, risk: FloatArray, odds_ratio: float) -> FloatArray:
    """Return each case's log-likelihood ratio for odds multiplied by `odds_ratio`."""
    return outcome * np.log(odds_ratio) - np.log1p((odds_ratio - 1) * risk)


@compile_on_first_call
def sum_weights(
    outcome: FloatArray, risk: FloatArray, odds_ratio: float, groups: IntArray, group_count: int
) -> FloatArray:
    """Return the sums of `compute_weights` by `groups`, as logarithms of products."""
    sums, products = np.zeros(group_count), np.ones(group_count)
    log_odds_ratio = np.log(odds_ratio)
    for case, group in enumerate(groups):
        sums[group] += outcome[case] * log_odds_ratio
        products[group] *= 1 + (odds_ratio - 1) * risk[case]
        if not 1e-100 < products[group] < 1e100:
            sums[group] -= np.log(products[group])
            products[group] = 1
    for group in range(group_count):
        sums[group] -= np.log(products[group])
    return sums


def compute_path(weight: FloatArray, offsets: IntArray | None = None) -> FloatArray:
    """Return S = max(0, S + weight) after each case.

    Chart i covers the cases from `offsets[i]` to `offsets[i + 1]`, and starts at zero.
    """
    return _accumulate_weights(weight, np.array([0, len(weight)]) if offsets is None else offsets)


@compile_on_first_call
def _accumulate_weights(weight: FloatArray, offsets: IntArray) -> FloatArray:
    path = np.empty(len(weight))
    for chart in range(len(offsets) - 1):
        total = minimum = 0.0
        for case in range(offsets[chart], offsets[chart + 1]):
            total += weight[case]
            minimum = min(minimum, total)
            path[case] = total - minimum
    return path


def compute_average_run_length(
    risks: FloatArray,
    limit: float,
    odds_ratio: float,
    *,
    true_odds_ratio: float = 1.0,
    frequencies: FloatArray | None = None,
    steps_per_unit: int = 600,
) -> float:
    """Return the mean number of cases to a signal, from a discretised Markov chain."""
    state_count = round(limit * steps_per_unit)
    risk_frequencies = np.ones(len(risks)) if frequencies is None else frequencies
    true_risks = apply_odds_ratio(risks, true_odds_ratio)
    probabilities = (
        np.concatenate([risk_frequencies * true_risks, risk_frequencies * (1 - true_risks)])
        / risk_frequencies.sum()
    )
    increments = (
        np.concatenate([compute_weights(y, risks, odds_ratio) for y in (1.0, 0.0)]) * steps_per_unit
    )
    # Splitting each increment between the two adjacent grid points preserves the mean.
    floor = np.floor(increments)
    transition_indices = (
        np.clip(np.concatenate([floor, floor + 1]), -state_count, state_count).astype(int)
        + state_count
    )
    split_probabilities = np.concatenate(
        [probabilities * (floor + 1 - increments), probabilities * (increments - floor)]
    )
    transition_probabilities = np.bincount(
        transition_indices, split_probabilities, 2 * state_count + 1
    )

    # A run is a series of cycles from zero, each ending below zero or at the limit.
    first_column = -transition_probabilities[state_count:0:-1]
    first_row = -transition_probabilities[state_count:-1]
    first_column[0] = first_row[0] = 1 - transition_probabilities[state_count]
    signal_probabilities = transition_probabilities[:state_count:-1].cumsum()
    # The transposed system gives the expected visits to each state, in a cycle from zero.
    visit_counts = solve_toeplitz((first_row, first_column), np.eye(1, state_count)[0])
    return float(visit_counts.sum() / (visit_counts @ signal_probabilities))


def compute_drift(risk: FloatArray, odds_ratio: float) -> FloatArray:
    """Return the expected decrease in the CUSUM per case when the process is in control."""
    return -compute_weights(risk, risk, odds_ratio)


def estimate_overshoot(risks: FloatArray, odds_ratio: float) -> float:
    """Return the correction c that matches the Markov chain's run length for `risks`.

    For limit h, the run length is approximated by (exp(h + c) - (h + c) - 1) / drift.
    """
    reference_limit = 3.0
    average_run_length = compute_average_run_length(
        risks, reference_limit, odds_ratio, steps_per_unit=100
    )
    return (
        float(_solve_exponent(average_run_length * compute_drift(risks, odds_ratio).mean()))
        - reference_limit
    )


def compute_limits(
    total_drift: FloatArray,
    odds_ratio: float,
    overshoot: float,
    peer_ratio: FloatArray | float = 0.0,
) -> FloatArray:
    """Return the limits that give one false signal per `total_drift` of summed drift.

    `peer_ratio` is a hospital's expected events divided by those of the peers to which its risks
    are calibrated. That calibration is an estimate, and its error increases the variance of the
    CUSUM.
    """
    divergence = odds_ratio * np.log(odds_ratio) - odds_ratio + 1
    variance_inflation = 1 + peer_ratio * (odds_ratio - 1) ** 2 / (2 * divergence)
    return np.maximum(
        _solve_exponent(total_drift / variance_inflation) * variance_inflation - overshoot,
        MIN_LIMIT,
    )


def _solve_exponent(target: FloatArray | float) -> FloatArray:
    """Solve exp(x) - x - 1 = target for x."""
    x = np.log1p(np.maximum(target, EPSILON)) + 1
    for _ in range(12):
        x = np.log1p(target + x)
    return x
