"""The AUC and CEM that risks imply before any outcome is known, assuming that they are correct."""

from typing import NamedTuple

import numpy as np

from monitoring.metrics.kernels.aggregation import BENEFIT_TABLE, THRESHOLDS
from monitoring.metrics.samples import compute_cem


class ImpliedMetrics(NamedTuple):
    """One value for each group. The metrics are NaN for a group of fewer than two cases."""

    n: np.ndarray
    expected: np.ndarray
    auc: np.ndarray
    cem: np.ndarray


@np.errstate(divide="ignore", invalid="ignore")
def compute_implied_metrics(
    risk: np.ndarray, group: np.ndarray, group_count: int, threshold: float | None
) -> ImpliedMetrics:
    """Count each case as `risk` events and 1 - `risk` non-events.

    The CEM is NaN if `threshold`, which its F1 needs, is None.
    """
    order = np.lexsort((risk, group))
    p, group = risk[order], group[order]
    q = 1 - p

    def sum_by_group(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, group_count)

    n, events = np.bincount(group, minlength=group_count), sum_by_group(p)
    non_events = n - events
    # A tie is a run of equal risks within one group, and counts as half concordant.
    is_tie_start = (np.diff(p, prepend=np.nan) != 0) | (np.diff(group, prepend=-1) != 0)
    tie_index = is_tie_start.cumsum() - 1
    tied_non_events = np.bincount(tie_index, q)
    non_events_below = (tied_non_events.cumsum() - tied_non_events / 2)[tie_index]
    non_events_below -= (non_events.cumsum() - non_events)[group]
    self_pairs = sum_by_group(p * q)  # a case cannot be both the event and the non-event
    auc = (sum_by_group(p * non_events_below) - self_pairs / 2) / (events * non_events - self_pairs)
    auc[n < 2] = np.nan

    is_flagged = p >= (threshold or 0)
    f1 = 2 * sum_by_group(p * is_flagged) / (events + sum_by_group(is_flagged))
    band = THRESHOLDS.searchsorted(p, "right")
    net_benefit = sum_by_group(q * BENEFIT_TABLE[0, band] + p * BENEFIT_TABLE[1, band]) / n
    cem = compute_cem(auc, f1, np.zeros(group_count), self_pairs / n, net_benefit)
    return ImpliedMetrics(n, events, auc, cem * np.nan if threshold is None else cem)
