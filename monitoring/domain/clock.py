"""The wall clock, for timestamps of user actions. Results never depend on it."""

from datetime import UTC, datetime

SECONDS_PER_DAY = 86_400


def get_utc_now() -> datetime:
    """Return the current UTC time as a naive datetime, the form that both databases return."""
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)
