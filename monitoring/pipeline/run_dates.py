"""Computes the as-of dates of monitoring runs, and the start of each run's window."""

from datetime import date, timedelta

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.months import get_first_day, get_last_day, get_month

REFERENCE_MONTHS = 12
DORMANT_AFTER = timedelta(days=365)
# Enough for missing submissions to raise an alarm.
MISSING_SUBMISSION_PERIOD = timedelta(days=7 * 31)


def get_default_monitor_from(
    first_case_date: date, median_case_date: date, *, needs_training: bool
) -> date:
    """Return the default `monitor_from`, which makes the first half of the cases the reference.

    The reference period is capped at `REFERENCE_MONTHS` unless `needs_training` is true.
    """
    month = get_month(median_case_date)
    return get_first_day(
        month if needs_training else min(month, get_month(first_case_date) + REFERENCE_MONTHS)
    )


def get_history_end(last_case_date: date) -> date:
    return min(get_last_day(get_month(last_case_date)), date.today())


def get_month_ends(
    start: date, until: date, last_case_date: date, dictionary: Dictionary
) -> list[date]:
    """Return the month ends from `start` to `until` on which a result could have changed.

    Once follow-up and `MISSING_SUBMISSION_PERIOD` have passed since `last_case_date`, only the
    final month end is included.
    """
    last_month = get_month(until + timedelta(days=1)) - 1
    last_active_month = get_month(
        last_case_date + get_max_follow_up(dictionary) + MISSING_SUBMISSION_PERIOD
    )
    months = range(get_month(start), last_month + 1)
    return [
        get_last_day(month) for month in months if month <= last_active_month or month == last_month
    ]


def get_max_follow_up(dictionary: Dictionary) -> timedelta:
    return timedelta(days=max(outcome.follow_up_days for outcome in dictionary.outcomes.values()))


def get_window_start(dictionary: Dictionary, newest_case_date: date, months: int) -> date:
    """Return the first date to load for a window of `months` months.

    A window ends at the follow-up cutoff, so its start moves back by the longest follow-up.
    """
    return get_first_day(get_month(newest_case_date - get_max_follow_up(dictionary)) - months - 1)
