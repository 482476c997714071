"""Estimates for durations, such as length of stay. Each metric is a function of a few means."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitoring.metrics import validation
from monitoring.metrics.estimates import (
    MIN_EVENTS_FOR_INTERVAL,
    GroupEstimates,
    build_group_estimates,
)
from monitoring.metrics.intervals import compute_log_wald_interval
from monitoring.metrics.kernels.resampling import generate_resample_counts

EXACT_INTERVAL_METRICS = ()
validate_inputs = validation.validate_duration_inputs

_UNDEFINED_REASONS = {
    "r2": "the observed durations do not vary",
    "mae": "",
    "oe": "the predicted durations do not add up to more than 0",
}


def _compute_terms(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    error = observed - predicted
    return np.array([observed, predicted, observed**2, error**2, np.abs(error)])


def _compute_metric_values(means: np.ndarray) -> dict[str, np.ndarray]:
    observed, predicted, observed_squared, squared_error, absolute_error = means
    variance = observed_squared - observed**2
    has_variance = variance > 1e-10 * observed_squared  # anything less is rounding error
    return {
        "r2": np.where(has_variance, 1 - squared_error / variance, np.nan),
        "mae": absolute_error,
        "oe": np.where(predicted > 0, observed / predicted, np.nan),
    }


@np.errstate(all="ignore")
def estimate_metrics(
    observed: np.ndarray,
    predicted: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    metrics: Sequence[str],
    threshold: float,
) -> GroupEstimates:
    group = group.astype(np.intp)
    n = np.bincount(group, minlength=n_groups)

    def compute_group_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, n_groups) / n

    def compute_ratio_interval(
        ratio: np.ndarray, numerator: np.ndarray, denominator: np.ndarray
    ) -> np.ndarray:
        """Return the delta-method interval of mean(numerator) / mean(denominator)."""
        standard_error = np.sqrt(
            compute_group_means((numerator - ratio[group] * denominator) ** 2) / (n - 1)
        ) / compute_group_means(denominator)
        return np.where(
            n >= MIN_EVENTS_FOR_INTERVAL, compute_log_wald_interval(ratio, standard_error), np.nan
        )

    point_estimates = _compute_metric_values(
        np.array([compute_group_means(term) for term in _compute_terms(observed, predicted)])
    )
    error, deviation = observed - predicted, observed - compute_group_means(observed)[group]
    intervals = {
        "r2": 1 - compute_ratio_interval(1 - point_estimates["r2"], error**2, deviation**2)[::-1],
        "mae": compute_ratio_interval(point_estimates["mae"], np.abs(error), np.ones(len(error))),
        "oe": compute_ratio_interval(point_estimates["oe"], observed, predicted),
    }
    metric_values = [
        (point_estimates[name], intervals[name][0], intervals[name][1]) for name in metrics
    ]
    reasons = np.array([_UNDEFINED_REASONS[name] for name in metrics], dtype=object)
    return build_group_estimates(metrics, metric_values, reasons, n, np.zeros_like(n))


def bootstrap_metrics(
    observed: np.ndarray,
    predicted: np.ndarray,
    metrics: Sequence[str],
    threshold: float,
    resample_count: int,
    seed: int,
) -> Iterator[np.ndarray]:
    """Yield blocks of bootstrap values, with shape [resample, metric]."""
    terms = _compute_terms(observed, predicted) / len(observed)
    for counts in generate_resample_counts(np.arange(len(observed)), resample_count, seed):
        point_estimates = _compute_metric_values(terms @ counts.T.astype(float))
        yield np.column_stack([point_estimates[name] for name in metrics])
