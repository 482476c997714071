"""Metric names and result types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitoring.domain.outcome_families import BINARY, DURATION

BINARY_METRICS = BINARY.metrics
DURATION_METRICS = DURATION.metrics

NO_CASES = "no cases"
NO_EVENTS = "no events"
ONLY_EVENTS = "every case had the event"
TOO_FEW_CASES = "too few cases or events for an interval"

# With fewer events than this, large-sample intervals are much too narrow.
MIN_EVENTS_FOR_INTERVAL = 10


@dataclass(frozen=True)
class Estimate:
    """A metric value and its 95% interval. Undefined fields are None; `note` says why."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    events: int | None
    note: str = ""


@dataclass(frozen=True)
class GroupEstimates:
    """Estimates by group.

    `value`, `low`, `high` and `note` have shape [group, metric]. Undefined values are NaN.
    """

    metrics: tuple[str, ...]
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    note: np.ndarray
    n: np.ndarray
    events: np.ndarray

    def of(self, group: int) -> dict[str, Estimate]:
        """Return the estimates for the group with index `group`, keyed by metric name."""
        return {
            name: Estimate(
                to_finite_or_none(self.value[group, column]),
                to_finite_or_none(self.low[group, column]),
                to_finite_or_none(self.high[group, column]),
                int(self.n[group]),
                int(self.events[group]),
                self.note[group, column],
            )
            for column, name in enumerate(self.metrics)
        }


def to_finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def build_group_estimates(
    metrics: Sequence[str],
    metric_values: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
    reasons: np.ndarray,
    n: np.ndarray,
    events: np.ndarray,
) -> GroupEstimates:
    """Stack each metric's (value, low, high), with a note from `reasons` where undefined."""
    value, low, high = np.array(metric_values, dtype=float).transpose(1, 2, 0)
    is_value_undefined = ~np.isfinite(value)
    is_interval_undefined = is_value_undefined | ~np.isfinite(low + high)
    value[is_value_undefined] = low[is_interval_undefined] = high[is_interval_undefined] = np.nan
    note = np.full(value.shape, "", dtype=object)
    note[is_interval_undefined] = TOO_FEW_CASES
    note[is_value_undefined] = np.broadcast_to(reasons, value.shape)[is_value_undefined]
    note[n == 0] = NO_CASES
    return GroupEstimates(tuple(metrics), value, low, high, note, n, events)
