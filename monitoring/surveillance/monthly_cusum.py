"""A CUSUM over months whose likelihood ratio is re-estimated for every start and end month."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.findings import MONTHS_TO_CLEAR, Severity
from monitoring.surveillance.budget import WATCH_RATE_FACTOR
from monitoring.surveillance.event_counts import EPSILON
from monitoring.surveillance.hospitals.cusum import MIN_LIMIT
from monitoring.surveillance.models.scan import compute_overshoot_factor

# An alarm uses the peak of this many months, so that no crossing is lost within a quarter's file.
PEAK_MONTHS = MONTHS_TO_CLEAR


@dataclass(frozen=True)
class MonthlyCusum:
    """Every hospital's chart. The last axis of each array is the hospital."""

    path: FloatArray  # [end month, hospital]
    peak: FloatArray
    start_index: IntArray  # the first month of the period that gives `peak`
    limit: FloatArray
    watch_limit: FloatArray

    def get_severity(self, hospital_index: int) -> Severity | None:
        if self.peak[hospital_index] >= self.limit[hospital_index]:
            return Severity.ALARM
        if self.path[-1, hospital_index] >= self.watch_limit[hospital_index]:
            return Severity.WATCH
        return None


def build_monthly_cusum(
    log_ratios: FloatArray, monthly_variance: FloatArray, alarms_per_year: float
) -> MonthlyCusum:
    """Return the charts for `log_ratios` [end month, start month, hospital].

    `monthly_variance` is the in-control variance of one month's log-likelihood ratio, and
    `alarms_per_year` is one hospital's false-alarm rate.
    """
    recent_maxima = log_ratios[-PEAK_MONTHS:].max(axis=0)
    # Siegmund's approximation: the rate is the annual drift × the overshoot factor² × exp(-limit).
    step_sd = np.sqrt(np.maximum(monthly_variance, EPSILON))
    rate_at_zero = 12 * step_sd**2 / 2 * compute_overshoot_factor(step_sd) ** 2
    limit, watch_limit = (
        np.maximum(np.log(rate_at_zero / (alarms_per_year * factor)), MIN_LIMIT)
        for factor in (1, WATCH_RATE_FACTOR)
    )
    return MonthlyCusum(
        log_ratios.max(axis=1, initial=0),
        recent_maxima.max(axis=0, initial=0),
        # Of equal periods the shortest is used, so that it starts with a month that has evidence.
        len(recent_maxima) - 1 - recent_maxima[::-1].argmax(axis=0),
        limit,
        watch_limit,
    )


def compute_period_sums(monthly: FloatArray, end_count: int | None = None) -> FloatArray:
    """Return [end month, start month, ...] sums of `monthly`, or 0 where start is after end.

    `end_count` keeps only the latest end months.
    """
    totals = monthly.cumsum(axis=0)
    end_indices = np.arange(len(monthly))[-(end_count or 0) :]
    sums = totals[end_indices, None] - (totals - monthly)
    sums[end_indices[:, None] < np.arange(len(monthly))] = 0
    return sums


def average_active_months(monthly: FloatArray) -> FloatArray:
    """Return each hospital's mean of `monthly` [month, hospital], from its first nonzero month."""
    active_counts = np.count_nonzero(monthly.cumsum(axis=0), axis=0)
    return monthly.sum(axis=0) / np.maximum(active_counts, 1)
