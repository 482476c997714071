"""The aggregates of one outcome that a run stores for its charts and monthly tables."""

from dataclasses import dataclass, field

import numpy as np

from monitoring.domain.cohort import Cohort, FloatArray, IntArray
from monitoring.domain.months import Month


@dataclass(frozen=True)
class OutcomeSeries:
    """Every hospital's aggregates in one run.

    The field names are the keys of the stored record, so a new field needs a default.
    """

    hospitals: list[str]
    first_month: Month
    last_month: Month  # the last month that is counted
    tau2: float  # the between-hospital variance, which determines the funnel limits
    cohort_totals: list[int]  # from `count_cohort_totals`

    # Indexed by hospital.
    cusum_peak: FloatArray  # the recent maximum, which is compared with the alarm limit
    cusum_watch_limit: FloatArray

    # Indexed by [hospital, month - first_month]. The months continue past `last_month`.
    n: IntArray
    observed: IntArray
    expected: FloatArray
    missing: IntArray
    pending: IntArray  # follow-up has not passed
    deferred: IntArray  # follow-up has passed, but the month is not counted yet
    charted: IntArray  # cases in the CUSUM and the VLAD, which restart after a resolved incident
    cusum_maximum: FloatArray
    vlad_change: FloatArray  # expected minus observed events

    # Indexed by [hospital, risk group], from the lowest risk. An unused group has no cases.
    group_n: IntArray
    group_observed: IntArray
    group_expected: FloatArray

    # The chart of events and complications together; empty if the outcome declares none.
    combined_cusum: FloatArray = field(default_factory=lambda: np.empty(0))  # [hospital, month]
    # [hospital, (peak, watch limit, alarm limit)]; NaN for a hospital that records none.
    combined_levels: FloatArray = field(default_factory=lambda: np.empty(0))


def count_cohort_totals(cohort: Cohort, outcome: str, first_month: Month) -> list[int]:
    """Return the counts of due, pending and observed cases, and of events, from `first_month`.

    They change if cases are erased or the dictionary is edited after a run.
    """
    values = cohort.get_observed_outcome(outcome)
    start = np.searchsorted(cohort.month, first_month)
    masks = values.is_due, values.is_pending, values.is_observed, values.value == 1
    return [int(np.count_nonzero(mask[start:])) for mask in masks]
