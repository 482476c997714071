"""Computes a model's metrics on one set of test cases."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from monitoring import metrics
from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.metric_specs import METRIC_SPECS, MULTICLASS_METRIC_SPECS
from monitoring.domain.outcome_families import get_family
from monitoring.domain.settings.surveillance import MONITORED_METRICS
from monitoring.metrics.intervals import compute_percentile_interval
from monitoring.study.specs import StudyOutcomeKind

GROUP_METRICS = tuple(MULTICLASS_METRIC_SPECS)
STUDY_METRICS = (*MONITORED_METRICS, *GROUP_METRICS)

# Each of these requires a regression fit, so it gets an analytic interval instead of a bootstrap
# interval unless it is the primary metric.
REGRESSION_METRICS = ("calibration_intercept", "calibration_slope", "ici")


def orient_metric_values(metric: str, values: FloatArray) -> FloatArray:
    """Return `values` transformed so that higher is better for `metric`."""
    ideal_value = METRIC_SPECS[metric].ideal_value
    return values if ideal_value is None else -np.abs(values - ideal_value)


def get_supported_metrics(kind: StudyOutcomeKind) -> tuple[str, ...]:
    return GROUP_METRICS if kind == "groups" else get_family(kind).metrics


def get_default_metrics(kind: StudyOutcomeKind) -> tuple[str, ...]:
    return GROUP_METRICS if kind == "groups" else get_family(kind).study_metrics


def compute_metrics(
    kind: StudyOutcomeKind, observed: FloatArray, predicted: FloatArray, metric_names: Sequence[str]
) -> FloatArray:
    """Return the value of each metric in `metric_names`, or NaN where it is undefined.

    If `kind` is "groups", `predicted` is the index of each case's most probable group.
    """
    if kind == "groups":
        metric_values = compute_group_metrics(observed.astype(int), predicted.astype(int))
        return np.array([metric_values[name] for name in metric_names])
    return _compute_estimates(kind, observed, predicted, metric_names).value[0]


def _compute_estimates(
    kind: StudyOutcomeKind, observed: FloatArray, predicted: FloatArray, metric_names: Sequence[str]
) -> metrics.GroupEstimates:
    group_indices = np.zeros(len(observed))
    return metrics.evaluate_groups(
        observed, predicted, group_indices, 1, kind=kind, metrics=metric_names
    )


def bootstrap_metrics(
    kind: StudyOutcomeKind,
    observed: FloatArray,
    predicted: FloatArray,
    metric_names: Sequence[str],
    resample_count: int,
    seed: int,
) -> dict[str, FloatArray]:
    """Return the metrics' point estimates, confidence limits and bootstrap draws.

    `draws` has shape [resample, metric]. The resamples are the same for every model.
    """
    draws = np.full((resample_count, len(metric_names)), np.nan)
    limits = np.full((len(metric_names), 2), np.nan)
    is_resampled = np.array(
        [name == metric_names[0] or name not in REGRESSION_METRICS for name in metric_names]
    )
    if kind == "groups":
        rng = np.random.default_rng(seed)
        for row in draws:
            sample_indices = rng.integers(len(observed), size=len(observed))
            row[:] = compute_metrics(
                kind, observed[sample_indices], predicted[sample_indices], metric_names
            )
    else:
        resampled_metrics = list(compress(metric_names, is_resampled))
        draws[:, is_resampled] = metrics.replicates(
            observed,
            [predicted],
            metrics=resampled_metrics,
            bootstrap=resample_count,
            seed=seed,
            kind=kind,
        )[0]
        analytic_estimates = _compute_estimates(kind, observed, predicted, metric_names)
        limits = np.c_[analytic_estimates.low[0], analytic_estimates.high[0]]
    for index in np.flatnonzero(is_resampled):
        limits[index] = compute_percentile_interval(draws[:, index]) or np.nan
    return {
        "value": compute_metrics(kind, observed, predicted, metric_names),
        "limits": limits,
        "draws": draws,
    }


def compute_group_metrics(observed: IntArray, predicted: IntArray) -> dict[str, float]:
    """Return the multiclass metrics.

    The F-measure and the diagnostic odds ratio are computed one-versus-rest for each group and then
    averaged over the groups.
    """
    if not len(observed):
        return dict.fromkeys(GROUP_METRICS, np.nan)
    group_count = max(observed.max(), predicted.max()) + 1
    confusion = np.bincount(observed * group_count + predicted, minlength=group_count**2).reshape(
        group_count, group_count
    )
    tp = confusion.diagonal()
    fn, fp = confusion.sum(1) - tp, confusion.sum(0) - tp
    cells = np.array([tp, len(observed) - tp - fn - fp, fp, fn], float)[:, tp + fn + fp > 0]
    f_measure = 2 * cells[0] / (2 * cells[0] + cells[2] + cells[3])
    # Haldane's correction (add 0.5) keeps the odds ratio finite when a cell is 0.
    log_cells = np.log(cells + 0.5 * (cells == 0).any(0))
    return {
        "accuracy": tp.sum() / len(observed),
        "error": 1 - tp.sum() / len(observed),
        "f_measure": f_measure.mean(),
        "diagnostic_odds_ratio": np.exp(
            (log_cells[0] + log_cells[1] - log_cells[2] - log_cells[3]).mean()
        ),
    }
