"""Measures how late outcomes are reported, by comparing earlier snapshots with today's data."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

type DateArray = NDArray[np.datetime64]

DAYS_PER_MONTH = 365.25 / 12
# Ages are whole months from the end of a case's follow-up to the latest receipt of data.
MATURE_AGE = 6  # outcomes are taken as complete from this age
PROVISIONAL_AGES = 3  # until they are measured, this many ages may be incomplete
MIN_SNAPSHOTS, MIN_EVENTS = 3, 20  # to measure one age
MAX_SNAPSHOTS = 24
MAX_COMPLETENESS_ERROR = 0.03  # a month whose completeness is this near 1 counts as complete
# For simulations: the shares of events still unreported at each provisional age.
TYPICAL_LATE_SHARES = (0.5, 0.3, 0.15)


@dataclass(frozen=True)
class OutcomeRevisions:
    """Every revision of each case that has an outcome and a prediction, by operation date."""

    day: DateArray
    available_on: DateArray
    superseded_on: DateArray  # NaT if it is current
    value: NDArray[np.float64]
    prediction: NDArray[np.float64]

    def sum_as_of(self, as_of: date, rows: slice) -> tuple[float, float]:
        """Return the observed and predicted totals of the revisions current on `as_of`."""
        next_day = np.datetime64(as_of) + np.timedelta64(1, "D")
        is_current = (self.available_on[rows] < next_day) & ~(self.superseded_on[rows] < next_day)
        return float(self.value[rows] @ is_current), float(self.prediction[rows] @ is_current)


@dataclass(frozen=True)
class Snapshot:
    """The data that were in hand on `as_of`, of which the latest arrived on `received_on`."""

    as_of: date
    received_on: date


def compute_ages(
    day: DateArray, received_on: DateArray | date, follow_up_days: int
) -> NDArray[np.int64]:
    """Return each case's age, from 0 to `MATURE_AGE`."""
    days = (np.asarray(received_on, "datetime64[D]") - day).astype(np.int64) - follow_up_days
    return (days / DAYS_PER_MONTH).astype(np.int64).clip(0, MATURE_AGE)


def measure_completeness(
    revisions: OutcomeRevisions,
    snapshots: Sequence[Snapshot],
    current: Snapshot,
    follow_up_days: int,
) -> NDArray[np.float64]:
    """Return, by age, the O/E first reported as a share of the same cases' final O/E.

    A provisional age that too few mature `snapshots` cover is NaN. Any other such age is 1.
    """
    latest_by_month = {(past.received_on.year, past.received_on.month): past for past in snapshots}
    totals = np.zeros((MATURE_AGE, 3))  # events first reported, final events, snapshots
    age_offsets = follow_up_days + np.ceil(np.arange(MATURE_AGE + 1) * DAYS_PER_MONTH)
    for snapshot in list(latest_by_month.values())[-MAX_SNAPSHOTS:]:
        last_days = np.datetime64(snapshot.received_on) - age_offsets.astype("timedelta64[D]")
        stops = revisions.day.searchsorted(last_days, "right")
        is_mature = compute_ages(last_days, current.received_on, follow_up_days) == MATURE_AGE
        for age in np.flatnonzero(is_mature[:-1]):
            rows = slice(stops[age + 1], stops[age])
            observed, expected = revisions.sum_as_of(snapshot.as_of, rows)
            if expected:
                final_observed, final_expected = revisions.sum_as_of(current.as_of, rows)
                final_ratio = final_observed / final_expected if final_expected else 0
                totals[age] += observed, expected * final_ratio, 1
    observed_totals, final_totals, snapshot_counts = totals.T
    is_measured = (snapshot_counts >= MIN_SNAPSHOTS) & (final_totals >= MIN_EVENTS)
    completeness = np.where(np.arange(MATURE_AGE + 1) < PROVISIONAL_AGES, np.nan, 1)
    completeness[:-1][is_measured] = observed_totals[is_measured] / final_totals[is_measured]
    return completeness
