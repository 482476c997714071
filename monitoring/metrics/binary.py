"""Metric estimates for binary outcomes, with a reason for each undefined value."""

from collections.abc import Iterator, Sequence

import numpy as np

from monitoring.metrics import validation
from monitoring.metrics.analytic_intervals import AnalyticIntervals
from monitoring.metrics.estimates import (
    MIN_EVENTS_FOR_INTERVAL,
    NO_EVENTS,
    ONLY_EVENTS,
    GroupEstimates,
    build_group_estimates,
)
from monitoring.metrics.kernels.resampling import generate_resample_counts
from monitoring.metrics.samples import BinarySamples

EXACT_INTERVAL_METRICS = ("oe",)
validate_inputs = validation.validate_binary_inputs

NO_FLAGGED_CASES = "no risk reaches the F1 threshold"
NO_FLAGGED_EVENTS = "no case with an event reaches the F1 threshold"
_UNDEFINED_REASONS = {
    "oe": "every risk is 0",
    "ici": "only one case",
    "spiegelhalter_z": "every risk is 0, 0.5 or 1",
}
_NO_FIT_NOTE = "no finite fit: the risks are all equal, or separate the outcomes completely"


def build_grouped_samples(
    y: np.ndarray, p: np.ndarray, group: np.ndarray, n_groups: int, threshold: float
) -> BinarySamples:
    if np.any(p[:-1] > p[1:]):
        order = np.argsort(p)
        y, p, group = y[order], p[order], group[order]
    if n_groups > 1:
        order = np.argsort(group, kind="stable")
        y, p, group = y[order], p[order], group[order]
    starts = np.append(group.searchsorted(np.arange(n_groups, dtype=group.dtype)), len(p))
    return BinarySamples(y, p, starts, threshold)


@np.errstate(all="ignore")
def estimate_metrics(
    y: np.ndarray,
    p: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    metrics: Sequence[str],
    threshold: float,
) -> GroupEstimates:
    samples = build_grouped_samples(y, p, group, n_groups, threshold)
    n, events = samples.n.astype(int), samples.events.astype(int)
    has_enough_events = np.minimum(events, n - events) >= MIN_EVENTS_FOR_INTERVAL
    intervals = AnalyticIntervals(samples)
    metric_values = []
    for name in metrics:
        is_exact = name in EXACT_INTERVAL_METRICS or (name == "f1" and not np.isnan(threshold))
        low, high = np.where(has_enough_events | is_exact, getattr(intervals, name), np.nan)
        metric_values.append((getattr(samples, name), low, high))

    reasons = np.full((n_groups, len(metrics)), _NO_FIT_NOTE, dtype=object)
    reasons[events == 0], reasons[events == n] = NO_EVENTS, ONLY_EVENTS
    for column, name in enumerate(metrics):
        if name in _UNDEFINED_REASONS:
            reasons[:, column] = _UNDEFINED_REASONS[name]
        elif name == "cem":
            # An F1 of 0 makes the geometric mean 0, whatever its other four components are.
            has_zero_f1 = samples.f1 == 0
            reasons[has_zero_f1, column] = np.where(
                samples.aggregates["flagged"] == 0, NO_FLAGGED_CASES, NO_FLAGGED_EVENTS
            )[has_zero_f1]
            metric_values[column] = tuple(np.where(has_zero_f1, np.nan, metric_values[column]))
    return build_group_estimates(metrics, metric_values, reasons, n, events)


def bootstrap_metrics(
    y: np.ndarray,
    p: np.ndarray,
    metrics: Sequence[str],
    threshold: float,
    resample_count: int,
    seed: int,
) -> Iterator[np.ndarray]:
    """Yield blocks of bootstrap values, with shape [resample, metric]."""
    order = np.argsort(p)
    y, p, starts = y[order], p[order], np.array([0, len(p)])
    for counts in generate_resample_counts(order, resample_count, seed):
        samples = BinarySamples(y, p, starts, threshold, counts)
        yield np.column_stack([getattr(samples, name) for name in metrics])
