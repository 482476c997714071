"""Groups cases by hospital and period. A period is a month under one version of the benchmark."""

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.surveillance.event_counts import EventSums, sum_events


class PeriodGrid:
    """The [period, hospital] cell of each case. `month` must be sorted and not empty."""

    def __init__(
        self, month: IntArray, version: IntArray, hospital_indices: IntArray, hospital_count: int
    ) -> None:
        # Cases are in date order, so those of one period are in a few consecutive runs.
        run_starts = np.flatnonzero(
            np.append(True, (month[1:] != month[:-1]) | (version[1:] != version[:-1]))
        )
        version_count = int(version[run_starts].max()) + 1
        period_keys, run_periods = np.unique(
            month[run_starts] * version_count + version[run_starts], return_inverse=True
        )
        self.period = run_periods.repeat(np.diff(run_starts, append=len(month)))
        self.cell_indices = self.period * hospital_count + hospital_indices
        months, versions = np.divmod(period_keys, version_count)
        self.shape = len(months), hospital_count
        self.month_distance = np.abs(months[:, None] - months)
        self._is_same_version = versions[:, None] == versions

    def sum_events(self, outcome: FloatArray, risk: FloatArray) -> EventSums:
        """Return the [period, hospital] sums of arguments that have one element per case."""
        return sum_events(outcome, risk, self.cell_indices, self.shape)

    def build_kernel(self, event_count: float, min_events: float) -> FloatArray:
        """Return triangular [period, period] weights that pool about `min_events` events.

        `event_count` is the total over all periods. Different versions are never pooled.
        """
        month_count = self.month_distance.max() + 1
        half_width = max(1.0, min_events * month_count / max(event_count, 1))
        return np.maximum(1 - self.month_distance / half_width, 0) * self._is_same_version


def sum_over_peers(sums: FloatArray, is_peer: BoolArray) -> FloatArray:
    """Return, for each hospital on the last axis, the total of `sums` at the other peers."""
    peer_sums = sums * is_peer
    return np.maximum(peer_sums.sum(axis=-1, keepdims=True) - peer_sums, 0)
