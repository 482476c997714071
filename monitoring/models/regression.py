"""Logistic and log-linear regression with ridge penalties."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.metrics.newton import NewtonStep, solve_newton

CHUNK_SIZE = 4096
# Starting from a rare outcome's mean, a full Newton step overshoots for a high-risk group into a
# region where the likelihood is flat, and the fit does not converge.
MAX_MARGIN_CHANGE = 5


def compute_weighted_sum(
    matrix: NDArray[np.floating], coefficients: Sequence[float] | FloatArray
) -> FloatArray:
    """Return `matrix @ coefficients`. Unlike BLAS, no row's result depends on other rows."""
    total = np.zeros(len(matrix))
    for column, coefficient in zip(matrix.T, np.asarray(coefficients, np.float64), strict=True):
        total += column * coefficient
    return total


def fit_intercept_shift(outcome: FloatArray, margin: FloatArray, kind: OutcomeKind) -> float:
    """Return the constant to add to `margin` so that expected and observed totals match."""
    return fit_regression(np.empty((len(outcome), 0)), outcome, kind, offset=margin)[0]


def fit_regression(
    matrix: NDArray[np.floating],
    outcome: FloatArray,
    kind: OutcomeKind,
    *,
    offset: FloatArray | None = None,
    weights: FloatArray | None = None,
    penalty: float = 1e-6,
    penalty_groups: Sequence[int] | None = None,
) -> tuple[float, FloatArray]:
    """Return the intercept and the ridge-penalised coefficients.

    `penalty_groups` gives a group number for each column. Each group's penalty is then estimated by
    maximising the marginal likelihood (MacKay 1992), which needs no cross-validation.
    """
    family = get_family(kind)
    offset = np.zeros(len(outcome)) if offset is None else offset
    weights = np.ones(len(outcome)) if weights is None else weights
    # A tiny penalty on the intercept keeps it finite when there are no events.
    penalties = np.r_[1e-6, np.full(matrix.shape[1], penalty)]
    initial_beta = np.zeros(len(penalties))
    mean_margins = family.apply_link(
        np.array([outcome.mean(), family.apply_inverse_link(offset).mean()])
    )
    initial_beta[0] = mean_margins[0] - mean_margins[1]
    # The error that remains after a step is about the square of that step.
    tolerance = 1e-5 if penalty_groups is None else 1e-2

    def compute_step(beta: FloatArray, _: BoolArray) -> NewtonStep:
        nonlocal penalties
        margin = offset + beta[0]
        if beta[1:].any():
            margin += compute_weighted_sum(matrix, beta[1:])
        mean = family.apply_inverse_link(margin)
        score, information = _compute_derivatives(
            matrix, weights * (outcome - mean), weights * family.compute_variances(mean)
        )
        if penalty_groups is not None:
            dispersion = family.estimate_dispersion(outcome, mean)
            penalties = _estimate_penalties(
                score, information, beta, penalties, penalty_groups, dispersion
            )
        step = np.linalg.solve(information + np.diag(penalties), score - penalties * beta)
        margin_step = step[0] + compute_weighted_sum(matrix, step[1:])

        def compute_loss(step_size: FloatArray | float) -> float:
            losses = family.compute_margin_losses(outcome, margin + step_size * margin_step)
            return float(weights @ losses + penalties @ (beta + step_size * step) ** 2 / 2)

        return NewtonStep(
            step,
            np.abs(margin_step).max(),
            np.abs(step).max() < tolerance,
            lambda step_size, _: compute_loss(step_size) <= compute_loss(0),
        )

    # The order of a sum, and so its last digits, would depend on the number of threads.
    with threadpool_limits(1 if matrix.shape[1] > 1 else None):
        beta, _ = solve_newton(initial_beta, compute_step, max_margin_change=MAX_MARGIN_CHANGE)
    return float(beta[0]), beta[1:]


def _compute_derivatives(
    matrix: NDArray[np.floating], residual: FloatArray, working_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    parameter_count = matrix.shape[1] + 1
    score, information = np.zeros(parameter_count), np.zeros((parameter_count, parameter_count))
    for start in range(0, len(matrix), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        block = np.ones((parameter_count, len(residual[rows])))
        block[1:] = matrix[rows].T
        score += block @ residual[rows]
        block *= np.sqrt(working_weights[rows])
        information += block @ block.T
    return score, information


def _estimate_penalties(
    score: FloatArray,
    information: FloatArray,
    beta: FloatArray,
    penalties: FloatArray,
    penalty_groups: Sequence[int],
    dispersion: float,
) -> FloatArray:
    """Re-estimate the group penalties from the quadratic approximation at `beta`.

    The approximation avoids another pass over the rows.
    """
    target = score + information @ beta
    for _ in range(10):
        covariance = np.linalg.inv(information + np.diag(penalties))
        effective_parameter_counts = np.bincount(
            penalty_groups, (1 - penalties * covariance.diagonal())[1:]
        )
        squared_norms = np.bincount(penalty_groups, (covariance @ target)[1:] ** 2)
        group_penalties = np.clip(
            dispersion * (effective_parameter_counts + 1e-3) / (squared_norms + 1e-9), 0.1, 1e5
        )
        penalties = np.r_[penalties[0], group_penalties[list(penalty_groups)]]
    return penalties
