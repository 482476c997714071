"""Logistic recalibration: the log-odds of the outcome as a line in the log-odds of the risk."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from monitoring.domain.errors import InputError
from monitoring.metrics import validation

MIN_RISK = 1e-9


def logit(risk: ArrayLike) -> np.ndarray:
    """Return the log-odds of `risk`, clipped so that 0 and 1 give finite values."""
    p = np.clip(np.asarray(risk, dtype=float), MIN_RISK, 1 - MIN_RISK)
    return np.log(p / (1 - p))


def has_finite_log_odds(risk: np.ndarray) -> np.ndarray:
    """Return a mask of the risks that a slope may use. Clipping 0 or 1 would decide its value."""
    return (risk > 0) & (risk < 1)


def expit(log_odds: ArrayLike) -> np.ndarray:
    """Return the inverse of `logit`, clipped so that it is never exactly 0 or 1."""
    return np.clip(special.expit(np.asarray(log_odds, dtype=float)), MIN_RISK, 1 - MIN_RISK)


@dataclass(frozen=True)
class Recalibration:
    intercept: float
    intercept_se: float
    slope: float
    slope_se: float

    def apply(self, risk: ArrayLike) -> np.ndarray:
        return expit(self.intercept + self.slope * logit(risk))


def fit_intercept(
    outcome: ArrayLike, risk: ArrayLike, weights: ArrayLike | None = None
) -> Recalibration | None:
    """Fit the log-odds shift that makes expected equal observed; None with one class."""
    return _fit_logistic(outcome, risk, weights, free_slope=False)


def fit_recalibration(
    outcome: ArrayLike, risk: ArrayLike, weights: ArrayLike | None = None
) -> Recalibration | None:
    """Fit the intercept and slope. Return None unless the two classes' risks overlap.

    Cases with a risk of 0 or 1 are left out.
    """
    return _fit_logistic(outcome, risk, weights, free_slope=True)


def _fit_logistic(
    outcome: ArrayLike, risk: ArrayLike, weights: ArrayLike | None, free_slope: bool
) -> Recalibration | None:
    from monitoring.metrics.kernels import logistic

    y, p = validation.validate_binary_inputs(outcome, risk)
    w = (
        np.ones(len(y))
        if weights is None
        else validation.validate_numbers(weights, "weights", len(y))
    )
    if np.any(w < 0):
        raise InputError("Weights cannot be negative.")
    if free_slope:
        w = w * has_finite_log_odds(p)
    order = np.argsort(p)
    coefficients = logistic.fit_samples(
        y[order], logit(p[order]), np.array([0, len(y)]), w[None, order], free_slope
    )[0]
    return Recalibration(*coefficients.tolist()) if np.isfinite(coefficients).all() else None
