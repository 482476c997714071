"""Subsamples row indices, to bound the cost of fitting and of analyses."""

import numpy as np

from monitoring.domain.cohort import FloatArray, IntArray


def sample_rows(rows: IntArray, max_rows: int | None, seed: int) -> IntArray:
    if max_rows is None or len(rows) <= max_rows:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max_rows, replace=False))


def sample_enriched_rows(
    rows: IntArray, target: FloatArray, max_rows: int | None, seed: int
) -> IntArray:
    """Return at most `max_rows` rows, oversampling events to up to half of the sample.

    The events carry most of the information about a rare outcome.
    """
    if max_rows is None or len(rows) <= max_rows:
        return rows
    non_event_rows = rows[target[rows] == 0]
    event_rows = sample_rows(
        rows[target[rows] == 1], max(max_rows // 2, max_rows - len(non_event_rows)), seed
    )
    return np.sort(np.r_[event_rows, sample_rows(non_event_rows, max_rows - len(event_rows), seed)])


def sample_weighted_rows(
    rows: IntArray, target: FloatArray, max_rows: int | None, seed: int
) -> tuple[IntArray, FloatArray | None]:
    """Return an event-enriched sample, and weights that restore the class totals of `rows`."""
    sampled_rows = sample_enriched_rows(rows, target, max_rows, seed)
    if len(sampled_rows) == len(rows):
        return rows, None
    classes = target[sampled_rows].astype(int)
    return sampled_rows, (np.bincount(target[rows].astype(int)) / np.bincount(classes))[classes]
