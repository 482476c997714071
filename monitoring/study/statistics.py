"""Tests and intervals for comparing models. `draws` has shape [model, resample or split]."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from monitoring.domain.cohort import FloatArray

# Two models that differ only by rounding differ the same way in every resample, so a paired test
# would call one better. A difference under this fraction of the metric's value counts as none.
RELATIVE_TOLERANCE = 1e-4


class Interval(NamedTuple):
    value: float
    low: float = np.nan
    high: float = np.nan


def classify_gain(gain: Interval) -> str:
    """Return a verdict according to whether the interval of `gain` excludes 0."""
    if np.isnan(gain.low):
        return "cannot tell"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"


def is_negligible(difference: float, metric_values: FloatArray) -> bool:
    """Return whether `difference` is within rounding of a metric that takes `metric_values`."""
    finite_values = np.abs(metric_values[np.isfinite(metric_values)])
    return bool(len(finite_values) and abs(difference) <= RELATIVE_TOLERANCE * finite_values.mean())


def get_decimal_places(precision: int, differences: Sequence[Sequence[float]]) -> int:
    """Return `precision`, increased by up to 3 so that small `differences` do not round to 0."""
    max_magnitude = np.nanmax([0, *np.abs(differences).flat]) or 1
    return int(np.clip(1 - np.floor(np.log10(max_magnitude)), precision, precision + 3))


def compute_corrected_mean(values: FloatArray, test_train_ratio: float) -> Interval:
    """Return the mean over splits, with Nadeau and Bengio's (2003) 95% interval.

    Splits share cases, so the width of the uncorrected interval tends to 0 as splits are added.
    `test_train_ratio` is the number of test cases divided by the number of training cases.
    """
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return Interval(values[0] if len(values) else np.nan)
    standard_error = np.sqrt(values.var(ddof=1) * (1 / len(values) + test_train_ratio))
    half_width = stats.t.ppf(0.975, len(values) - 1) * standard_error
    return Interval(values.mean(), values.mean() - half_width, values.mean() + half_width)


@dataclass(frozen=True)
class AnovaResult:
    f: float
    between_df: int  # degrees of freedom
    within_df: int
    p_value: float


def compute_repeated_measures_anova(draws: FloatArray) -> AnovaResult:
    """Return the repeated-measures ANOVA of the model effect.

    statsmodels' AnovaRM gives the same result, but builds a design matrix with one column per draw.
    """
    model_count, draw_count = draws.shape
    effects = draws.mean(1) - draws.mean()
    residuals = draws - draws.mean(0) - effects[:, None]
    between_df, within_df = model_count - 1, (model_count - 1) * (draw_count - 1)
    f = (draw_count * (effects**2).sum() / between_df) / ((residuals**2).sum() / within_df)
    return AnovaResult(f, between_df, within_df, stats.f.sf(f, between_df, within_df))


def compute_bonferroni_tests(draws: FloatArray) -> list[tuple[int, int, float, float]]:
    """Return (first index, second index, paired t, adjusted p-value) for each model pair."""
    first_indices, second_indices = np.triu_indices(len(draws), 1)
    tests = stats.ttest_rel(draws[first_indices], draws[second_indices], axis=1)
    adjusted_p_values = np.minimum(tests.pvalue * len(first_indices), 1)
    return list(zip(first_indices, second_indices, tests.statistic, adjusted_p_values, strict=True))
