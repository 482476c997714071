"""Counts of the cases received, which decode no record, and the reminders to send cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime

import sqlalchemy as sa

from monitoring.domain.findings import FindingKind
from monitoring.domain.months import Month, get_first_day, get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.submission_board import BASELINE_MONTHS, SubmissionBoard
from monitoring.store import alerts, cases
from monitoring.store.configurations import get_current_codes
from monitoring.store.decisions import get_withdrawals
from monitoring.store.schema.cases import revision_rows
from monitoring.store.schema.reminders import submission_reminders
from monitoring.store.tables import Db, get_next_id

_RECEIVED_STATES = (*cases.INCLUDED_STATES, "excluded")
_revision = revision_rows.c


@dataclass(frozen=True)
class Reminder:
    hospital: str
    month: date  # its first day
    actor: str
    at: datetime
    route: str  # the route's key
    is_sent: bool = False  # False while it is being sent, and after a failure


def load_board(db: Db, settings: Settings, months: range, today: date) -> SubmissionBoard:
    """Load a board that can give the state of each of `months`."""
    is_in_period = _revision.operated.between(
        get_first_day(months[0] - BASELINE_MONTHS), get_last_day(months[-1])
    )
    is_received = _revision.state.in_(_RECEIVED_STATES), *cases.build_current_filters()
    first_months: dict[str, Month] = {}
    current_codes = get_current_codes(db)
    query = sa.select(_revision.hospital, sa.func.min(_revision.operated)).where(*is_received)
    for code, day in db.execute(query.group_by(_revision.hospital)):
        hospital, month = current_codes.get(code, code), get_month(day)
        first_months[hospital] = min(month, first_months.get(hospital, month))
    gaps = [item for item in alerts.list_incidents(db) if item.kind == FindingKind.SUBMISSION]
    return SubmissionBoard(
        settings,
        today,
        case_counts=_count_by_month(db, is_in_period, *is_received),
        held_counts=_count_by_month(
            db, is_in_period, *cases.build_held_filters(get_withdrawals(db))
        ),
        first_months=first_months,
        open_gaps=[gap.finding for gap in gaps if not gap.closed],
        resolved_gaps=[gap.finding for gap in gaps if gap.state == alerts.IncidentAction.RESOLVED],
    )


def count_batch_cases(db: Db, batch: int) -> dict[date, int]:
    """Return the number of included cases that `batch` added or corrected, by operation date."""
    query = sa.select(_revision.operated, sa.func.count()).where(*build_batch_filters(batch))
    return dict(db.execute(query.group_by(_revision.operated)).all())


def build_batch_filters(batch: int, resent_ids: Sequence[int] = ()) -> list[sa.ColumnElement[bool]]:
    """Return SQL conditions for the included revisions of `batch`, and those in `resent_ids`."""
    # As literals, because a file may have more rows than a statement may have parameters.
    id_list = sa.bindparam("ids", list(resent_ids), sa.Integer, literal_execute=True)
    return [
        (_revision.batch == batch) | _revision.id.in_(id_list)
        if resent_ids
        else _revision.batch == batch,
        _revision.state.in_(cases.INCLUDED_STATES),
        _revision.held_against.is_(None),
    ]


def add_reminder(db: Db, reminder: Reminder) -> int:
    reminder_id = get_next_id(db, submission_reminders)
    db.execute(submission_reminders.insert(), asdict(reminder) | {"id": reminder_id})
    return reminder_id


def mark_reminder_sent(db: Db, reminder_id: int) -> None:
    update = submission_reminders.update().where(submission_reminders.c.id == reminder_id)
    db.execute(update.values(is_sent=True))


def list_reminders(db: Db, since: date) -> list[Reminder]:
    """Return the reminders about the months from `since`, oldest first."""
    columns = submission_reminders.c
    query = sa.select(*columns["hospital", "month", "actor", "at", "route", "is_sent"])
    rows = db.execute(query.where(columns.month >= since).order_by(columns.id))
    return [Reminder(*row) for row in rows]


def _count_by_month(db: Db, *conditions: sa.ColumnElement[bool]) -> dict[str, Counter[Month]]:
    month_text = sa.func.substr(sa.cast(_revision.operated, sa.Text), 1, 7).label("month_text")
    query = sa.select(_revision.hospital, month_text, sa.func.count()).where(*conditions)
    current_codes = get_current_codes(db)
    counts: dict[str, Counter[Month]] = defaultdict(Counter)
    for code, text, count in db.execute(query.group_by(_revision.hospital, "month_text")):
        counts[current_codes.get(code, code)][get_month(date.fromisoformat(f"{text}-01"))] += count
    return dict(counts)
