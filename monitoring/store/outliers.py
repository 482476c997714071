"""Stores and reads the yearly outlier reviews."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import pandas as pd
import sqlalchemy as sa

from monitoring.domain.settings.outliers import OutlierPolicy, ReviewStage
from monitoring.store import bulk
from monitoring.store.schema.outliers import (
    ReviewResult,
    outlier_analyses,
    outlier_closures,
    outlier_events,
    outlier_reminders,
    outlier_results,
    outlier_reviews,
)
from monitoring.store.tables import Db, get_next_id


class Closure(NamedTuple):
    is_signed_off: bool  # false if the review was cancelled
    at: datetime
    actor: str


@dataclass(frozen=True)
class Review:
    id: int
    outcome: str
    first_day: date
    last_day: date
    policy: OutlierPolicy  # as it was when the review opened
    closure: Closure | None = None

    @property
    def is_signed_off(self) -> bool:
        return bool(self.closure and self.closure.is_signed_off)

    @property
    def state(self) -> str:
        return "signed off" if self.is_signed_off else "cancelled" if self.closure else "open"


@dataclass(frozen=True)
class AnalysisContext:
    """What a report needs besides the results, so that later settings cannot change it."""

    title: str
    outcome_label: str
    event_label: str
    is_simulated: bool
    min_public_count: int
    tau2: float
    last_batch: int
    omission_notice: str


@dataclass(frozen=True)
class Analysis:
    """Every hospital's result for a review's period, on the data of one run."""

    run: int
    at: datetime
    context: AnalysisContext
    results: pd.DataFrame  # the columns of `outlier_results`, indexed by hospital
    id: int = 0  # 0 until it is stored

    def get_result(self, hospital: str) -> ReviewResult:
        return ReviewResult(self.results.loc[hospital, "result"])


@dataclass(frozen=True)
class ReviewEvent:
    """A hospital's move into `stage`."""

    review: int
    hospital: str
    analysis: int  # the latest at that time
    stage: ReviewStage
    due: date | None
    at: datetime
    actor: str = ""  # empty if an analysis caused the move
    note: str = ""
    letter: str = ""
    id: int = 0  # 0 until it is stored


class ReminderAttempt(NamedTuple):
    event: int
    scheduled: date
    route: str
    is_sent: bool
    at: datetime


def add_review(db: Db, review: Review) -> int:
    return _insert_row(
        db,
        outlier_reviews,
        outcome=review.outcome,
        first_day=review.first_day,
        last_day=review.last_day,
        policy=review.policy.model_dump(mode="json"),
    )


def list_reviews(db: Db) -> list[Review]:
    """Return all reviews, latest period first."""
    closures = {row[0]: Closure(*row[1:]) for row in db.execute(outlier_closures.select())}
    columns = outlier_reviews.c
    rows = db.execute(outlier_reviews.select().order_by(columns.last_day.desc(), columns.id.desc()))
    return [
        Review(
            row.id,
            row.outcome,
            row.first_day,
            row.last_day,
            OutlierPolicy.model_validate(row.policy),
            closures.get(row.id),
        )
        for row in rows
    ]


def add_closure(db: Db, review_id: int, closure: Closure) -> None:
    db.execute(outlier_closures.insert().values(review=review_id, **closure._asdict()))


def add_analysis(db: Db, review_id: int, analysis: Analysis) -> int:
    analysis_id = _insert_row(
        db,
        outlier_analyses,
        review=review_id,
        run=analysis.run,
        at=analysis.at,
        context=asdict(analysis.context),
    )
    rows = analysis.results.reset_index().assign(analysis=analysis_id)
    bulk.insert_frame(db, outlier_results, rows)
    return analysis_id


def load_analysis(db: Db, review_id: int, analysis_id: int | None = None) -> Analysis:
    """Return the review's analysis `analysis_id`, or by default its latest."""
    columns = outlier_analyses.c
    query = outlier_analyses.select().where(columns.review == review_id)
    if analysis_id:
        query = query.where(columns.id == analysis_id)
    row = db.execute(query.order_by(columns.id.desc()).limit(1)).one()
    rows = bulk.fetch_frame(
        db, outlier_results.select().where(outlier_results.c.analysis == row.id)
    )
    results = rows.drop(columns="analysis").set_index("hospital").sort_index()
    return Analysis(row.run, row.at, AnalysisContext(**row.context), results, row.id)


def add_event(db: Db, event: ReviewEvent) -> None:
    _insert_row(db, outlier_events, **asdict(event))


def list_events(db: Db, review_id: int) -> list[tuple[ReviewEvent, ReviewResult]]:
    """Return each event, oldest first, with the hospital's result at that time."""
    event, result = outlier_events.c, outlier_results.c
    query = (
        sa.select(outlier_events, result.result)
        .join(
            outlier_results,
            (result.analysis == event.analysis) & (result.hospital == event.hospital),
        )
        .where(event.review == review_id)
        .order_by(event.id)
    )
    events = []
    for row in db.execute(query):
        values: dict[str, Any] = row._asdict() | {"stage": ReviewStage(row.stage)}
        hospital_result = ReviewResult(values.pop("result"))
        events.append((ReviewEvent(**values), hospital_result))
    return events


def add_reminder_attempt(db: Db, attempt: ReminderAttempt) -> None:
    _insert_row(db, outlier_reminders, **attempt._asdict())


def list_reminder_attempts(db: Db, event_ids: Sequence[int]) -> list[ReminderAttempt]:
    query = outlier_reminders.select().where(outlier_reminders.c.event.in_(event_ids))
    return [ReminderAttempt(*row[1:]) for row in db.execute(query.order_by(outlier_reminders.c.id))]


def _insert_row(db: Db, table: sa.Table, **values: Any) -> int:
    row_id = get_next_id(db, table)
    db.execute(table.insert().values(values | {"id": row_id}))
    return row_id
