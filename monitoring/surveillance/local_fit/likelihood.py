"""The likelihood of the calibration slope, given each hospital's event count in each month.

Conditioning on the counts removes the hospital's O/E: only which patients had the events matters.
A log-likelihood is stored as Chebyshev coefficients, which add over months and hospitals.
"""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import logit

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.metrics.newton import NewtonStep, solve_newton
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.event_counts import EPSILON, MIN_RISK

# The Chebyshev variable is slope - 1, so the interpolation covers slopes from 0 to 2.
_NODE_COUNT = 9
_NODES = chebyshev.chebpts2(_NODE_COUNT)
_INTERPOLATION_MATRIX = np.linalg.inv(chebyshev.chebvander(_NODES, _NODE_COUNT - 1))
_NATIONAL_SLOPES = np.linspace(0, 2, 41)

# The hypotheses, as multiples of the peers' slope. No model is exact at every hospital, so the
# null hypothesis tolerates a slightly flatter slope.
NULL_SLOPE_RATIO, FLAT_SLOPE_RATIO = 0.95, 0.15


def compute_log_likelihoods(
    outcome: FloatArray, risk: FloatArray, stratum: IntArray, stratum_count: int
) -> FloatArray:
    """Return [stratum, coefficient]: the conditional log-likelihood, relative to slope 0.

    It uses the saddlepoint approximation: the profile likelihood times the count's SD.
    """
    case_counts = np.bincount(stratum, minlength=stratum_count)
    event_counts = np.bincount(stratum, outcome, stratum_count)
    is_informative = (event_counts > 0) & (event_counts < case_counts)
    coefficients = np.zeros((stratum_count, _NODE_COUNT))
    if not is_informative.any():
        return coefficients
    rows = np.flatnonzero(is_informative[stratum])
    rows = rows[np.argsort(stratum[rows], kind="stable")]
    case_counts, event_counts = case_counts[is_informative], event_counts[is_informative]
    offsets = case_counts.cumsum() - case_counts
    logits, slopes = logit(risk[rows].clip(MIN_RISK, 1 - MIN_RISK)), _NODES[:, None] + 1
    odds = np.exp(slopes * logits)

    def compute_step(intercepts: FloatArray, _: np.ndarray) -> NewtonStep:
        odds_ratios = np.exp(intercepts).reshape(_NODE_COUNT, -1)
        expected, variance = _sum_fitted_risks(odds, odds_ratios, case_counts)
        step = ((event_counts - expected) / (variance + EPSILON)).ravel()
        return NewtonStep(step[:, None], np.abs(step), np.abs(step) < 0.03)

    mean_logits = np.add.reduceat(logits, offsets) / case_counts
    initial_intercepts = logit(event_counts / case_counts) - slopes * mean_logits
    intercepts, _ = solve_newton(initial_intercepts.reshape(-1, 1), compute_step)
    intercepts = intercepts.reshape(_NODE_COUNT, -1)
    odds_ratios = np.exp(intercepts)
    values = slopes * np.add.reduceat(outcome[rows] * logits, offsets) + intercepts * event_counts
    values -= np.add.reduceat(np.log1p(odds * odds_ratios.repeat(case_counts, 1)), offsets, axis=1)
    values += np.log(_sum_fitted_risks(odds, odds_ratios, case_counts)[1] + EPSILON) / 2
    coefficients[is_informative] = (_INTERPOLATION_MATRIX @ (values - values[0])).T
    return coefficients


@compile_on_first_call
def _sum_fitted_risks(
    odds: FloatArray, odds_ratios: FloatArray, case_counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the [node, stratum] mean and variance of the event count.

    `odds` is [node, case], sorted by stratum. `odds_ratios` is [node, stratum], and multiplies it.
    """
    expected, variance = np.empty(odds_ratios.shape), np.empty(odds_ratios.shape)
    for node in range(len(odds)):
        stop = 0
        for stratum, case_count in enumerate(case_counts):
            start, stop = stop, stop + case_count
            stratum_odds, risk_sum, variance_sum = odds[node, start:stop], 0.0, 0.0
            for case in range(case_count):
                fitted_odds = stratum_odds[case] * odds_ratios[node, stratum]
                complement = 1 / (1 + fitted_odds)
                risk_sum += fitted_odds * complement
                variance_sum += fitted_odds * complement * complement
            expected[node, stratum], variance[node, stratum] = risk_sum, variance_sum
    return expected, variance


def evaluate_log_likelihoods(coefficients: FloatArray, slopes: FloatArray) -> FloatArray:
    """Return the log-likelihoods at `slopes`, which replace the last axis of `coefficients`."""
    return coefficients @ chebyshev.chebvander(slopes - 1, _NODE_COUNT - 1).T


def compute_log_ratios(coefficients: FloatArray) -> FloatArray:
    """Return each hospital's log-likelihood ratio for a flat slope against its peers' slope.

    `coefficients` has shape [..., hospital, coefficient]. The peers' slope is profiled out under
    each hypothesis, so a national change in slope is no evidence against a hospital.
    """
    peer_coefficients = coefficients.sum(axis=-2, keepdims=True) - coefficients
    paired_coefficients = np.concatenate([peer_coefficients, coefficients], axis=-1)
    flat_maximum, null_maximum = (
        (_build_joint_basis(ratio) @ paired_coefficients.reshape(-1, 2 * _NODE_COUNT).T).max(axis=0)
        for ratio in (FLAT_SLOPE_RATIO, NULL_SLOPE_RATIO)
    )
    return (flat_maximum - null_maximum).reshape(coefficients.shape[:-1])


@cache
def _build_joint_basis(slope_ratio: float) -> FloatArray:
    """Return the matrix from peers' and a hospital's coefficients to their joint log-likelihood.

    It has a row for each of _NATIONAL_SLOPES, of which the hospital's slope is `slope_ratio` times.
    """
    slopes = _NATIONAL_SLOPES, slope_ratio * _NATIONAL_SLOPES
    return np.hstack([chebyshev.chebvander(values - 1, _NODE_COUNT - 1) for values in slopes])


def estimate_log_ratio_variances(coefficients: FloatArray) -> FloatArray:
    """Return the in-control variance of each log-likelihood ratio, from the curvature."""
    slopes = np.linspace(FLAT_SLOPE_RATIO, NULL_SLOPE_RATIO, 3)
    return np.maximum(evaluate_log_likelihoods(coefficients, slopes) @ [-4, 8, -4], 0)
