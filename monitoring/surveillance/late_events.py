"""Simulates events that are reported late, and measures their delay as the pipeline would."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.reporting_delay import (
    DAYS_PER_MONTH,
    TYPICAL_LATE_SHARES,
    OutcomeRevisions,
    Snapshot,
    compute_ages,
    measure_completeness,
)

REPORTED_ON_PREFIX = "_reported_on_"  # with an outcome's name, a column of dates


def delay_events(
    population: Cohort,
    outcome: str,
    rng: np.random.Generator,
    late_shares: Sequence[float] = TYPICAL_LATE_SHARES,
) -> Cohort:
    """Return `population` with the date on which each event will be reported."""
    late_months = (rng.random((len(population.day), 1)) < np.array(late_shares)).sum(axis=1)
    follow_up_days = population.dictionary.outcomes[outcome].follow_up_days
    delays = np.ceil(follow_up_days + late_months * DAYS_PER_MONTH).astype("timedelta64[D]")
    column = {REPORTED_ON_PREFIX + outcome: population.day + delays}
    return replace(population, cases=population.cases.assign(**column))


def hide_late_events(cohort: Cohort) -> Cohort:
    """Return `cohort` with unreported events recorded as not having happened.

    Its completeness is measured from a snapshot at each month end since monitoring began.
    """
    for name, outcome in cohort.dictionary.outcomes.items():
        benchmark = cohort.get_benchmark(name)
        if REPORTED_ON_PREFIX + name not in cohort.cases or not benchmark:
            continue
        reported_on = cohort.cases[REPORTED_ON_PREFIX + name].to_numpy()
        value = cohort.cases[outcome.field].to_numpy(np.float64)
        rows = np.flatnonzero(~np.isnan(value + benchmark.risk))
        # Each event has two revisions: one without it, and the one that reports it.
        rows = np.repeat(rows, 1 + (value[rows] == 1))
        is_correction = np.append(False, rows[1:] == rows[:-1])
        is_superseded = np.append(is_correction[1:], False)
        revisions = OutcomeRevisions(
            cohort.day[rows],
            np.where(is_correction, reported_on[rows], cohort.day[rows]),
            np.where(is_superseded, reported_on[rows], np.datetime64("NaT", "D")),
            is_correction.astype(float),
            benchmark.risk[rows],
        )
        months = range(get_month(cohort.monitor_from), get_month(cohort.as_of))
        by_age = measure_completeness(
            revisions,
            [Snapshot(day, day) for day in map(get_last_day, months)],
            Snapshot(cohort.as_of, cohort.as_of),
            outcome.follow_up_days,
        )
        completeness = by_age[compute_ages(cohort.day, cohort.as_of, outcome.follow_up_days)]
        reported_value = value * (reported_on <= np.datetime64(cohort.as_of))
        cohort = replace(
            cohort,
            cases=cohort.cases.assign(**{outcome.field: reported_value}),
            completeness={**cohort.completeness, name: completeness},
        )
    return cohort
