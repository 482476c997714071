"""The outbox: queued messages, their delivery attempts, and live runs' finish times."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from monitoring.store.schema.outbox import DeliveryResult, live_runs, message_attempts, messages
from monitoring.store.tables import Db, get_next_id

TERMINAL_RESULTS = (DeliveryResult.DELIVERED, DeliveryResult.OVERTAKEN)


class DeliveryAttempt(NamedTuple):
    id: int
    route: str  # a keyed hash, since the address holds credentials
    result: DeliveryResult
    at: datetime


@dataclass(frozen=True)
class Message:
    id: int
    incident: str
    audience: str
    reason: str
    queued: datetime
    attempts: list[DeliveryAttempt]

    @property
    def terminal_attempt(self) -> DeliveryAttempt | None:
        return next(
            (attempt for attempt in self.attempts if attempt.result in TERMINAL_RESULTS), None
        )

    @property
    def failure_count(self) -> int:
        return sum(attempt.result == DeliveryResult.FAILED for attempt in self.attempts)


def enqueue_messages(db: Db, message_keys: Iterable[tuple[str, str, str]], now: datetime) -> None:
    """Add each (incident, audience, reason) that has never been queued."""
    key_columns = (messages.c.incident, messages.c.audience, messages.c.reason)
    queued_keys = {tuple(row) for row in db.execute(sa.select(*key_columns))}
    new_keys = [entry for entry in dict.fromkeys(message_keys) if entry not in queued_keys]
    rows = [
        {
            "id": message_id,
            "incident": incident,
            "audience": audience,
            "reason": reason,
            "queued": now,
        }
        for message_id, (incident, audience, reason) in enumerate(
            new_keys, get_next_id(db, messages)
        )
    ]
    if rows:
        db.execute(messages.insert(), rows)


def record_attempt(
    db: Db, message_id: int, result: DeliveryResult, now: datetime, route_key: str = ""
) -> None:
    attempt_id = get_next_id(db, message_attempts)
    row = {"id": attempt_id, "message": message_id, "route": route_key, "result": result, "at": now}
    db.execute(message_attempts.insert(), row)


def list_pending_messages(db: Db) -> list[Message]:
    finished_message_ids = sa.select(message_attempts.c.message).where(
        message_attempts.c.result.in_(TERMINAL_RESULTS)
    )
    return _query_messages(db, messages.c.id.not_in(finished_message_ids.correlate(None)))


def list_incident_messages(db: Db, *incident_ids: str) -> list[Message]:
    return _query_messages(db, messages.c.incident.in_(incident_ids))


def _query_messages(db: Db, condition: sa.ColumnElement[bool]) -> list[Message]:
    attempts = defaultdict(list)
    query = (
        sa.select(message_attempts).join(messages).where(condition).order_by(message_attempts.c.id)
    )
    for row in db.execute(query):
        attempts[row.message].append(
            DeliveryAttempt(row.id, row.route, DeliveryResult(row.result), row.at)
        )
    rows = db.execute(messages.select().where(condition).order_by(messages.c.id))
    return [Message(**row._mapping, attempts=attempts[row.id]) for row in rows]


def record_live_run(db: Db, run_id: int, now: datetime) -> None:
    if db.scalar(sa.select(live_runs.c.id).where(live_runs.c.id == run_id)) is None:
        db.execute(live_runs.insert(), {"id": run_id, "finished": now})


def get_last_live_run_time(db: Db) -> datetime | None:
    return db.scalar(sa.select(sa.func.max(live_runs.c.finished)))
