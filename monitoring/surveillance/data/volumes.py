"""Tracks each unit's baseline volume and its runs of low months, in numba kernels.

Low months accumulate in `pending`, so that a shortfall does not lower the baseline. They are added
to `history` if the run ends without being significant, and replace it if the run lasts long enough.
This module is imported lazily: numba loads slowly.
"""

import math
from typing import NamedTuple

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray
from monitoring.metrics.kernels import compile_kernel

SHORTFALL_CONTINUE_RATIO = 0.75  # a month below this continues a shortfall
MIN_VOLUME_CV = 0.12  # extra-Poisson variation from holidays and theatre closures
BASELINE_DECAY = 11 / 12  # monthly decay factor of the baseline volume's history
MIN_BASELINE_MONTHS = 1.5  # after decay, which takes two months of history
MIN_PEER_VOLUME = 1e-6  # a smaller one is rounding error

# Columns of `history` and `pending`. ERROR is the extra-Poisson squared error, of scale SCALE.
CASES, MONTHS, ERROR, SCALE, EXPECTED = range(5)

# History, pending months, their start, and the unit's [stop month, value] shortfalls.
type UnitState = tuple[FloatArray, FloatArray, int, FloatArray]


class VolumeLimits(NamedTuple):
    watch_p: float
    start_ratio: float  # a month below this share of its expected cases starts a run
    min_alarm_volume: int
    rebaseline_months: int


@compile_kernel
def track_volumes(
    case_counts: FloatArray, is_required: BoolArray, limits: VolumeLimits
) -> tuple[FloatArray, FloatArray]:
    """Return the expected counts and the shortfalls, for [month, hospital] arguments.

    The shortfalls are [stop month, unit, value], and the last unit is the country. The values are
    start month, cases, expected cases, baseline volume and p-value, or NaN where none stops.
    """
    month_count, unit_count = case_counts.shape[0], case_counts.shape[1] + 1
    expected_counts = np.full((month_count, unit_count), np.nan)
    shortfalls = np.full((month_count + 1, unit_count, 5), np.nan)
    histories, pendings = np.zeros((unit_count, 5)), np.zeros((unit_count, 5))
    starts = np.zeros(unit_count, np.int64)  # of each unit's run, if it has pending months
    for month in range(month_count):
        national_count = _fill_expected_counts(
            case_counts[month], is_required[month], histories, expected_counts[month]
        )
        for unit in range(unit_count):
            expected = expected_counts[month, unit] if expected_counts[month, unit] > 0 else 0.0
            if unit < unit_count - 1:
                count, is_included = case_counts[month, unit], is_required[month, unit]
            else:
                count, is_included = national_count, expected > 0
            if not pendings[unit, MONTHS]:
                starts[unit] = month
            state = histories[unit], pendings[unit], starts[unit], shortfalls[:, unit]
            _add_month(state, month, count, expected, is_included, limits)
    for unit in range(unit_count):
        state = histories[unit], pendings[unit], starts[unit], shortfalls[:, unit]
        _close_run(state, month_count, limits)
    return expected_counts, shortfalls


@compile_kernel
def _add_month(
    state: UnitState,
    month: int,
    count: float,
    expected: float,
    is_included: bool,
    limits: VolumeLimits,
) -> None:
    history, pending, start, _ = state
    # If no hospital submitted any cases, the month is uninformative about each one.
    if is_included and history[MONTHS] > MIN_BASELINE_MONTHS and expected == 0 and count == 0:
        return
    error = min((count - expected) ** 2, expected**2) - expected
    entry = count, 1.0, error, expected**2, expected
    low_ratio = SHORTFALL_CONTINUE_RATIO if pending[MONTHS] else limits.start_ratio
    if is_included and count < low_ratio * expected:
        for column, value in enumerate(entry):
            pending[column] += value
        if count > 0 and month + 1 - start >= limits.rebaseline_months:
            new_baseline = pending[CASES], pending[MONTHS]
            _close_run(state, month + 1, limits)
            history[:] = 0
            history[CASES], history[MONTHS] = new_baseline
        return
    _close_run(state, month, limits)
    baseline = _get_baseline(history)
    if is_included and (
        count >= limits.start_ratio * baseline or baseline < limits.min_alarm_volume
    ):
        for column, value in enumerate(entry):
            history[column] = history[column] * BASELINE_DECAY + value


@compile_kernel
def _close_run(state: UnitState, stop: int, limits: VolumeLimits) -> None:
    history, pending, start, shortfalls = state
    if not pending[MONTHS]:
        return
    p_value = _compute_shortfall_p(history, pending)
    if p_value <= limits.watch_p and pending[CASES] < limits.start_ratio * pending[EXPECTED]:
        values = float(start), pending[CASES], pending[EXPECTED], _get_baseline(history), p_value
        for index, value in enumerate(values):
            shortfalls[stop, index] = value
    else:
        for column, value in enumerate(pending):
            history[column] += value
    pending[:] = 0


@compile_kernel
def _get_baseline(history: FloatArray) -> float:
    # A steady volume must come out exact, since a count can equal a threshold's share of it.
    return round(history[CASES] / history[MONTHS], 12) if history[MONTHS] else 0.0


@compile_kernel
def _fill_expected_counts(
    counts: FloatArray, is_required: BoolArray, histories: FloatArray, expected: FloatArray
) -> float:
    """Fill one month's `expected` where a unit has a baseline, and return the country's count.

    A hospital's baseline is reduced in line with its peers' volume. The country is short of cases
    only if most of its hospitals are.
    """
    received_total = baseline_total = low_baseline_total = 0.0
    low_count = 0
    for hospital, count in enumerate(counts):
        if is_required[hospital] and histories[hospital, MONTHS] > MIN_BASELINE_MONTHS:
            baseline = expected[hospital] = _get_baseline(histories[hospital])
            received_total += count
            baseline_total += baseline
            if count < SHORTFALL_CONTINUE_RATIO * baseline:
                low_count += 1
                low_baseline_total += baseline
    for hospital, count in enumerate(counts):
        peer_baseline = baseline_total - expected[hospital]
        if peer_baseline > MIN_PEER_VOLUME:
            expected[hospital] *= min((received_total - count) / peer_baseline, 1.0)
    expected[-1] = baseline_total
    is_widespread = low_count > 1 and low_baseline_total > baseline_total / 2
    return received_total if is_widespread else max(received_total, baseline_total)


@compile_kernel
def _compute_shortfall_p(history: FloatArray, pending: FloatArray) -> float:
    """Return the negative binomial probability of at most the cases in `pending`.

    Its variance is Poisson noise, the unit's over-dispersion, and the error in its baseline.
    """
    overdispersion = max(history[ERROR] / max(history[SCALE], 1e-9), MIN_VOLUME_CV**2)
    shape, mean = 1 / (overdispersion + 1 / max(history[CASES], 1.0)), pending[EXPECTED]
    # A cached kernel cannot call SciPy, so the terms are summed by their recurrence.
    log_term, p_value = shape * math.log(shape / (shape + mean)), 0.0
    for count in range(int(pending[CASES]) + 1):
        p_value += math.exp(log_term)
        log_term += math.log((shape + count) / (count + 1) * mean / (shape + mean))
    return p_value
