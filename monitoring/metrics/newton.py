"""Damped Newton's method for logistic and Poisson likelihoods. Every such fit uses this solver.

The caller computes each step, because only it knows the structure of its Hessian. A margin is a
case's linear predictor.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A step that changes no margin by more than this always lowers the loss, because the curvature
# then changes by a factor of at most e.
SAFE_MARGIN_CHANGE = 1.0


class NewtonStep(NamedTuple):
    direction: np.ndarray  # the full step, with the shape of the parameters
    margin_change: np.ndarray | float  # the full step's largest; not finite if there is no step
    is_final: np.ndarray | bool
    # Maps (step size, mask of the problems to check) to whether a step of that size lowers the
    # loss. Required if `max_margin_change` exceeds SAFE_MARGIN_CHANGE.
    is_descent: Callable[[np.ndarray, np.ndarray], np.ndarray | bool] | None = None


def solve_newton(
    initial_parameters: np.ndarray,
    compute_step: Callable[[np.ndarray, np.ndarray], NewtonStep],
    *,
    max_margin_change: float = SAFE_MARGIN_CHANGE,
    max_iterations: int = 50,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters that minimise the loss, and whether the iteration converged.

    `initial_parameters` has shape [parameter], or [problem, parameter] for independent problems.
    `compute_step` receives the parameters and a mask of the problems that are still iterating.
    """
    parameters = np.array(initial_parameters, float)
    is_active = np.ones(parameters.shape[:-1], bool)
    is_converged = ~is_active
    for _ in range(max_iterations):
        step = compute_step(parameters, is_active)
        is_active &= np.isfinite(step.margin_change)
        step_size = _choose_step_size(step, is_active, max_margin_change)
        parameters += np.where(is_active[..., None], step_size[..., None] * step.direction, 0)
        is_converged |= is_active & step.is_final
        is_active &= ~is_converged
        if not is_active.any():
            break
    return parameters, is_converged


def _choose_step_size(
    step: NewtonStep, is_active: np.ndarray, max_margin_change: float
) -> np.ndarray:
    """Limit the step to `max_margin_change`, then halve it until it lowers the loss."""
    margin_change = np.where(is_active, step.margin_change, 0)
    step_size = np.asarray(1 / np.maximum(margin_change / max_margin_change, 1))
    is_pending = step_size * margin_change > SAFE_MARGIN_CHANGE
    while step.is_descent and is_pending.any():
        is_pending &= np.logical_not(step.is_descent(step_size, is_pending))
        step_size[is_pending] /= 2
        is_pending &= step_size * margin_change > SAFE_MARGIN_CHANGE
    return step_size
