"""Fits a linear trend to a model's monthly CEM."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from monitoring.domain.cohort import Cohort, FloatArray
from monitoring.domain.months import get_first_day
from monitoring.metrics.evaluation import evaluate_groups
from monitoring.surveillance.models.monitor import get_evaluation_rows

MIN_MONTHS = 6


@dataclass(frozen=True)
class Trend:
    """The slope per year and its 95% interval. If they are None, `note` gives the reason."""

    months: pd.DataFrame  # month (its first day), n, value, fitted
    per_year: float | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""


def compute_cem_trend(cohort: Cohort, model_name: str) -> Trend:
    """Fit the trend over the monitored months that the live version scored (up to 36)."""
    model = cohort.models[model_name]
    rows = get_evaluation_rows(cohort, model, None)
    if not len(rows) or "cem" not in cohort.dictionary.outcomes[model.outcome].family.metrics:
        return fit_trend(np.empty(0), np.empty(0), np.empty(0))
    months, group = np.unique(cohort.month[rows], return_inverse=True)
    outcome, risk = cohort.get_observed_outcome(model.outcome).value[rows], model.risk[rows]
    estimates = evaluate_groups(
        outcome, risk, group, len(months), threshold=model.threshold, metrics=["cem"]
    )
    return fit_trend(months, estimates.value[:, 0], estimates.n)


def fit_trend(month: np.ndarray, value: FloatArray, case_counts: np.ndarray) -> Trend:
    """Fit a line by least squares, weighted by `case_counts`.

    The confidence interval is based on the residual variance between months.
    """
    is_defined = ~np.isnan(value)
    month, value, case_counts = month[is_defined], value[is_defined], case_counts[is_defined]
    table = pd.DataFrame(
        {
            "month": [get_first_day(m) for m in month],
            "n": case_counts,
            "value": value,
            "fitted": np.nan,
        }
    )
    if len(month) < MIN_MONTHS:
        return Trend(table, note=f"fewer than {MIN_MONTHS} months have a CEM")
    years = (month - month[0]) / 12
    coefficients, covariance = np.polyfit(years, value, 1, w=np.sqrt(case_counts), cov=True)
    slope = float(coefficients[0])
    margin = float(stdtrit(len(month) - 2, 0.975) * covariance[0, 0] ** 0.5)
    return Trend(
        table.assign(fitted=np.polyval(coefficients, years)), slope, slope - margin, slope + margin
    )
