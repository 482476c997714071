"""The access log: which user viewed patient records or made a change, and when."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Literal, NamedTuple

import sqlalchemy as sa

from monitoring.domain.clock import get_utc_now
from monitoring.store.schema.users import access_log_table
from monitoring.store.tables import Db, get_next_id

_entry = access_log_table.c


class AccessLogEntry(NamedTuple):
    id: int
    at: datetime
    actor: str
    action: str
    target: str


@dataclass(frozen=True)
class LogFilter:
    """An empty attribute matches every entry. Dates are inclusive, in UTC."""

    actor: str = ""
    action: str = ""
    target_text: str = ""
    since: date | None = None
    until: date | None = None

    def build_conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.actor:
            yield _entry.actor == self.actor
        if self.action:
            yield _entry.action == self.action
        if self.target_text:
            yield _entry.target.icontains(self.target_text, autoescape=True)
        if self.since:
            yield _entry.at >= datetime.combine(self.since, time.min)
        if self.until:
            yield _entry.at <= datetime.combine(self.until, time.max)


def log_access(db: Db, actor: str, action: str, target: str = "") -> None:
    entry = AccessLogEntry(get_next_id(db, access_log_table), get_utc_now(), actor, action, target)
    db.execute(access_log_table.insert(), entry._asdict())


def list_recent_entries(
    db: Db, limit: int | None, before_id: int | None = None, log_filter: LogFilter | None = None
) -> list[AccessLogEntry]:
    """Return up to `limit` entries, newest first."""
    query = access_log_table.select().order_by(_entry.id.desc()).limit(limit)
    if before_id is not None:
        query = query.where(_entry.id < before_id)
    if log_filter:
        query = query.where(*log_filter.build_conditions())
    return [AccessLogEntry(*row) for row in db.execute(query)]


def list_distinct_values(db: Db, column_name: Literal["actor", "action"]) -> list[str]:
    return sorted(db.scalars(sa.select(_entry[column_name]).distinct()))
