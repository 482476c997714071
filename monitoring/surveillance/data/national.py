"""Detects change points shared by most hospitals, such as after a change of form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import NATIONAL_SCOPE, Scope
from monitoring.domain.months import get_month
from monitoring.surveillance.data.change_points import (
    ChangePoint,
    EffectThreshold,
    find_change_points,
)
from monitoring.surveillance.data.scales import SampleTotals, SeriesScale

NATIONAL_INDEX = -1  # sentinel used instead of a hospital index
MAX_AFTER_TO_BEFORE_RATIO = 3  # in cases; above it, a change point has little history
MIN_SHARED_CHANGE = 0.5  # of the national change, for a hospital to count as changed


def get_scope(cohort: Cohort, hospital_index: int) -> Scope:
    if hospital_index == NATIONAL_INDEX:
        return NATIONAL_SCOPE
    return Scope.for_hospital(cohort.hospitals[hospital_index])


def find_national_change_points(
    cohort: Cohort,
    hospital_totals: SampleTotals,
    national_totals: SampleTotals,
    scale: SeriesScale,
    thresholds: Sequence[EffectThreshold],
    z_limit: float,
) -> Iterator[ChangePoint]:
    for change_point in find_change_points(
        national_totals.select_index(slice(None), None), national_totals, scale, thresholds, z_limit
    ):
        if (
            is_near_window_start(cohort, change_point)
            and not thresholds[change_point.series_index].increases_only
        ):
            continue
        if _is_widespread(
            hospital_totals.select_index(slice(None), slice(None), change_point.series_index),
            change_point,
        ):
            yield replace(change_point, hospital_index=NATIONAL_INDEX)


def is_near_window_start(cohort: Cohort, change_point: ChangePoint) -> bool:
    """Return whether `change_point` has little history because the window has moved on.

    The few months before it may be the end of an old fault that is leaving the window.
    """
    past_reference = cohort.month[0] > get_month(cohort.monitor_from)
    return bool(
        past_reference and change_point.before.n < change_point.after.n / MAX_AFTER_TO_BEFORE_RATIO
    )


def _is_widespread(hospital_totals: SampleTotals, change_point: ChangePoint) -> bool:
    """Return whether two or more hospitals changed, and they account for most cases."""
    before = hospital_totals.select_index(slice(change_point.start_index)).sum_axis(0)
    after = hospital_totals.select_index(slice(change_point.start_index, None)).sum_axis(0)
    is_comparable = (before.n > 0) & (after.n > 0)
    has_changed = is_comparable & (
        (after.mean - before.mean) / change_point.mean_change > MIN_SHARED_CHANGE
    )
    return bool(
        np.count_nonzero(has_changed) > 1 and after.n[has_changed].sum() > after.n.sum() / 2
    )
