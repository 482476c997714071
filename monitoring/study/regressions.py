"""Logistic regressions that describe results: odds ratios, and smooth calibration curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import expit

from monitoring.domain.cohort import FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.outcome_families import BINARY
from monitoring.metrics.intervals import Z_95
from monitoring.models.preprocessing import CategoricalEncoder, Preprocessor
from monitoring.models.regression import fit_regression
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

KNOT_PERCENTILES = (5, 27.5, 50, 72.5, 95)  # Harrell's, for five knots


def _fit_logistic(matrix: np.ndarray, outcome: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients, with the intercept first, and their covariance matrix.

    statsmodels' fits have no penalty, so they diverge when a rare level has no events.
    """
    intercept, slopes = fit_regression(matrix, outcome, "binary")
    design = np.c_[np.ones(len(outcome)), matrix]
    risk = expit(design @ np.r_[intercept, slopes])
    design *= np.sqrt(risk * (1 - risk))[:, None]
    information = design.T @ design + 1e-6 * np.eye(design.shape[1])
    return np.r_[intercept, slopes], np.linalg.inv(information)


def fit_calibration_spline(outcome: FloatArray, risk: FloatArray) -> pd.DataFrame:
    """Return observed against predicted risk, with a 95% confidence band.

    The curve is a natural cubic spline in the log-odds.
    """
    margin = BINARY.apply_link(risk)
    knots = np.unique(np.percentile(margin, KNOT_PERCENTILES))
    if len(knots) < 2:
        return pd.DataFrame(columns=["predicted", "observed", "low", "high"], dtype=float)
    cardinal_spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")

    def evaluate_basis(x: FloatArray) -> FloatArray:
        clipped_x = np.clip(x, knots[0], knots[-1])
        return cardinal_spline(clipped_x) + (x - clipped_x)[:, None] * cardinal_spline(clipped_x, 1)

    beta, covariance = _fit_logistic(evaluate_basis(margin), outcome)
    tail_fraction = min(max(MIN_CELL_SIZE / len(risk), 0.002), 0.25)
    grid = np.linspace(
        np.quantile(margin, tail_fraction), np.quantile(margin, 1 - tail_fraction), 60
    )
    design = np.c_[np.ones(len(grid)), evaluate_basis(grid)]
    fitted_log_odds = design @ beta
    half_width = Z_95 * np.sqrt(((design @ covariance) * design).sum(1))
    curve = {
        "predicted": grid,
        "observed": fitted_log_odds,
        "low": fitted_log_odds - half_width,
        "high": fitted_log_odds + half_width,
    }
    return expit(pd.DataFrame(curve))


def compute_odds_ratios(
    cases: pd.DataFrame, outcome: FloatArray, variables: Sequence[str], dictionary: Dictionary
) -> pd.DataFrame:
    """Return odds ratios, with columns `variable, term, value, low, high`.

    The odds ratio of a numeric variable is per standard deviation.
    """
    preprocessor = Preprocessor.fit(cases, variables, dictionary)
    matrix = preprocessor.transform(cases)
    terms: dict[int, tuple[str, str]] = {}
    for model_input in preprocessor.inputs:
        start = preprocessor.column_slices[model_input.name].start
        if isinstance(model_input, CategoricalEncoder):
            for column, level in enumerate(model_input.levels, start):
                if level != model_input.fill and matrix[:, column].sum() >= MIN_CELL_SIZE:
                    terms[column] = model_input.name, f"{level}, against {model_input.fill}"
        else:
            unit_text = (
                f"per {model_input.scale:.3g} {dictionary.fields[model_input.name].unit}".strip()
            )
            terms[start] = model_input.name, "yes" if model_input.scale == 1 else unit_text
    candidate_columns = np.array(list(terms), int)
    columns = candidate_columns[_find_independent_columns(matrix[:, candidate_columns])]
    beta, covariance = _fit_logistic(matrix[:, columns], outcome)
    half_width = Z_95 * np.sqrt(covariance.diagonal())
    log_odds_ratios = np.array([beta, beta - half_width, beta + half_width])[:, 1:]
    value, low, high = np.exp(np.clip(log_odds_ratios, -30, 30))
    table = pd.DataFrame([terms[column] for column in columns], columns=["variable", "term"])
    return table.assign(value=value, low=low, high=high)


def _find_independent_columns(matrix: np.ndarray) -> list[int]:
    """Return the indices of the columns that are linearly independent of earlier columns."""
    residual_covariance, independent_indices = np.atleast_2d(np.cov(matrix, rowvar=False)), []
    variances = residual_covariance.diagonal().copy()
    for index, variance in enumerate(variances):
        if residual_covariance[index, index] > 1e-6 * variance + 1e-12:
            independent_indices.append(index)
            residual_covariance = (
                residual_covariance
                - np.outer(residual_covariance[index], residual_covariance[index])
                / residual_covariance[index, index]
            )
    return independent_indices
