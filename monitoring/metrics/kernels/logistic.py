"""Logistic regression of the outcome on the log-odds of the risk."""

from functools import partial

import numpy as np

from monitoring.metrics.kernels import compile_kernel
from monitoring.metrics.newton import NewtonStep, solve_newton

MAX_ITERATIONS = 200
TOLERANCE = 1e-6  # on the last step; Newton's method leaves an error near its square


# The columns of a step table, which has one row for each sample.
STEP, GRADIENT, STANDARD_ERRORS, MARGIN_CHANGE = slice(0, 2), slice(2, 4), slice(4, 6), 6


def fit_samples(
    y: np.ndarray, x: np.ndarray, starts: np.ndarray, weights: np.ndarray, free_slope: bool
) -> np.ndarray:
    """Return [sample, (intercept, its SE, slope, its SE)], NaN where no finite fit exists.

    There is one sample for each group and each row of `weights`.
    """
    sample_count = (len(starts) - 1) * len(weights)
    steps, trial_steps = np.zeros((2, sample_count, MARGIN_CHANGE + 1))
    x_ranges = _find_fittable_ranges(y, x, starts, weights, free_slope)
    inverse_odds = np.empty(0) if free_slope else np.exp(-x)
    fill_steps = partial(_fill_steps, y, x, inverse_odds, starts, weights, free_slope, x_ranges)

    def compute_step(coefficients: np.ndarray, is_active: np.ndarray) -> NewtonStep:
        fill_steps(coefficients, is_active, steps)
        step, margin_change = steps[:, STEP], steps[:, MARGIN_CHANGE]

        def is_descent(step_size: np.ndarray, is_pending: np.ndarray) -> np.ndarray:
            # The likelihood is concave, so it rose if it is still rising at the end of the step.
            # Its own value would need a logarithm for each case.
            fill_steps(coefficients + step_size[:, None] * step, is_pending, trial_steps)
            is_rising = np.vecdot(trial_steps[:, GRADIENT], step) >= 0
            return is_rising & np.isfinite(trial_steps[:, MARGIN_CHANGE])

        return NewtonStep(step, margin_change, margin_change < TOLERANCE, is_descent)

    with np.errstate(all="ignore"):
        coefficients, is_converged = solve_newton(
            np.full((sample_count, 2), [0.0, 1.0]),
            compute_step,
            max_margin_change=np.inf,  # nearly separated outcomes have a very steep slope
            max_iterations=MAX_ITERATIONS,
        )
    fits = np.stack([coefficients, steps[:, STANDARD_ERRORS]], axis=2).reshape(sample_count, 4)
    fits[~is_converged] = np.nan
    return fits


@compile_kernel
def _find_fittable_ranges(
    y: np.ndarray, x: np.ndarray, starts: np.ndarray, weights: np.ndarray, free_slope: bool
) -> np.ndarray:
    """Return [sample, (min x, max x)], NaN where no finite fit exists."""
    x_ranges = np.empty(((len(starts) - 1) * len(weights), 2))
    for sample in range(len(x_ranges)):
        group, row = divmod(sample, len(weights))
        start, end = starts[group], starts[group + 1]
        min_x0, max_x0 = _find_range(y[start:end], x[start:end], weights[row][start:end], 0)
        min_x1, max_x1 = _find_range(y[start:end], x[start:end], weights[row][start:end], 1)
        has_one_class = min_x0 > max_x0 or min_x1 > max_x1
        is_separated = max_x0 <= min_x1 or max_x1 <= min_x0
        if has_one_class or (free_slope and is_separated):
            x_ranges[sample, 0] = x_ranges[sample, 1] = np.nan
        else:
            x_ranges[sample, 0], x_ranges[sample, 1] = min(min_x0, min_x1), max(max_x0, max_x1)
    return x_ranges


@compile_kernel
def _find_range(y: np.ndarray, x: np.ndarray, w: np.ndarray, outcome: int) -> tuple[float, float]:
    first, last = 0, len(x) - 1
    while first <= last and not (y[first] == outcome and w[first] > 0):
        first += 1
    while first <= last and not (y[last] == outcome and w[last] > 0):
        last -= 1
    return (x[first], x[last]) if first <= last else (np.inf, -np.inf)


@compile_kernel
def _fill_steps(
    y: np.ndarray,
    x: np.ndarray,
    inverse_odds: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    free_slope: bool,
    x_ranges: np.ndarray,
    coefficients: np.ndarray,
    is_selected: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Fill the selected rows of the step table `steps` with Newton's step from `coefficients`."""
    for sample in range(len(steps)):
        if not is_selected[sample]:
            continue
        group, row = divmod(sample, len(weights))
        start, end = starts[group], starts[group + 1]
        a, b = coefficients[sample, 0], coefficients[sample, 1]
        outcome, w = y[start:end], weights[row][start:end]
        if free_slope:
            ga, gb, haa, hab, hbb = _compute_derivatives(outcome, x[start:end], w, a, b)
        else:
            ga, haa = _compute_intercept_derivatives(outcome, inverse_odds[start:end], w, a)
            gb = hab = hbb = 0.0
        centre = hab / haa if free_slope else 0.0
        slope_variance = 1 / (hbb - centre * hab) if free_slope else 0.0
        db = (gb - centre * ga) * slope_variance
        da = ga / haa - centre * db
        intercept_se = np.sqrt(1 / haa + centre**2 * slope_variance)
        slope_se = np.sqrt(slope_variance)
        margin_change = np.maximum(
            abs(da + db * x_ranges[sample, 0]), abs(da + db * x_ranges[sample, 1])
        )
        for column, value in enumerate((da, db, ga, gb, intercept_se, slope_se, margin_change)):
            steps[sample, column] = value


@compile_kernel
def _compute_derivatives(
    y: np.ndarray, x: np.ndarray, w: np.ndarray, a: float, b: float
) -> tuple[float, float, float, float, float]:
    ga = gb = haa = hab = hbb = 0.0
    for i in range(len(x)):
        p = _approximate_expit(a + b * x[i])
        residual, variance = w[i] * (y[i] - p), w[i] * p * (1 - p)
        ga += residual
        gb += residual * x[i]
        haa += variance
        hab += variance * x[i]
        hbb += variance * x[i] * x[i]
    return ga, gb, haa, hab, hbb


@compile_kernel
def _compute_intercept_derivatives(
    y: np.ndarray, inverse_odds: np.ndarray, w: np.ndarray, a: float
) -> tuple[float, float]:
    """Return the derivatives at a slope of 1, which need no exponential for each case."""
    inverse_odds_ratio = np.exp(-a)
    ga = haa = 0.0
    for i in range(len(y)):
        p = 1 / (1 + inverse_odds_ratio * inverse_odds[i])
        ga += w[i] * (y[i] - p)
        haa += w[i] * p * (1 - p)
    return ga, haa


@compile_kernel
def _approximate_expit(log_odds: float) -> float:
    """Return expit(`log_odds`) to within 1e-12. Calling exp would prevent vectorisation."""
    t = min(max(-log_odds, -40.0), 40.0) / 256
    higher_terms = 1 / 120 + t * (1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * (1 / 362880))))
    exponential = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * higher_terms))))
    for _ in range(8):
        exponential *= exponential
    return 1 / (1 + exponential)
