"""Finds the dates that a run must cover, from the stored cases and the new batches."""

from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

import sqlalchemy as sa

from monitoring.domain.batch_results import BatchState
from monitoring.store import cases
from monitoring.store.runs import Run
from monitoring.store.schema.batches import batches
from monitoring.store.schema.cases import revision_rows
from monitoring.store.tables import Db

_revision, _batch = revision_rows.c, batches.c

# Up to MAX_DATE_OUTLIERS cases that lie over OUTLIER_GAP from the rest are probably mistyped.
MAX_DATE_OUTLIERS, OUTLIER_GAP = 10, timedelta(days=183)


class OperationDateRange(NamedTuple):
    first_date: date
    last_date: date
    outlier_count: int  # cases outside the range


def get_trimmed_date_range(db: Db) -> OperationDateRange | None:
    """Return the first and last operation dates, excluding outliers at either end."""
    query = sa.select(_revision.operated).where(
        _revision.state.in_(cases.INCLUDED_STATES), *cases.build_current_filters()
    )
    sample_size = 10 * MAX_DATE_OUTLIERS
    bounds = []
    for ordering in (_revision.operated, _revision.operated.desc()):
        dates = db.scalars(query.order_by(ordering).limit(sample_size)).all()
        if not dates:
            return None
        outer_date_pairs = pairwise(
            dates[: MAX_DATE_OUTLIERS + 1] if len(dates) == sample_size else []
        )
        gap_indices = [
            index
            for index, (outer_date, inner_date) in enumerate(outer_date_pairs, 1)
            if abs(outer_date - inner_date) > OUTLIER_GAP
        ]
        outlier_count = max(gap_indices, default=0)
        bounds.append((dates[outlier_count], outlier_count))
    (first_date, early_count), (last_date, late_count) = bounds
    return OperationDateRange(first_date, last_date, early_count + late_count)


def get_latest_operation_date(
    db: Db, as_of: date, last_batch: int, until: date | None = None
) -> date:
    """Return the latest operation date up to `until` that was known on `as_of`, or else `until`.

    `until` defaults to `as_of`.
    """
    until = until or as_of
    query = sa.select(_revision.operated).where(
        _revision.operated <= until,
        _revision.state.in_(cases.INCLUDED_STATES),
        *cases.build_current_filters(as_of, last_batch),
    )
    return db.scalar(query.order_by(_revision.operated.desc()).limit(1)) or until


def get_earliest_changed_date(db: Db, run: Run) -> date:
    """Return the earliest operation date affected by data that `run` did not include."""
    is_after_run = (_batch.id > run.last_batch) | (_batch.received > run.as_of)
    first_batch_id = db.scalar(sa.select(sa.func.min(_batch.id)).where(is_after_run))
    if first_batch_id is None:
        return date.max
    later_batches = sa.select(_batch.id).where(_batch.id > run.last_batch)
    # An erased case's date is not stored, and a change of hospital codes adds no revision.
    is_undated = _batch.state.in_([BatchState.ERASURE, BatchState.RESTATEMENT])
    if db.scalar(later_batches.where(is_undated).limit(1)):
        return date.min
    replaced_revision = revision_rows.alias("old")
    earliest_dates_query = (
        sa.select(sa.func.min(_revision.operated), sa.func.min(replaced_revision.c.operated))
        .outerjoin_from(
            revision_rows, replaced_revision, replaced_revision.c.id == _revision.replaces
        )
        .where(_build_since_batch_filter(db, first_batch_id))
        .where((_revision.batch > run.last_batch) | (_revision.known > run.as_of))
    )
    return min(filter(None, db.execute(earliest_dates_query).one()), default=date.max)


def has_corrections_after(db: Db, cutoff_date: date) -> bool:
    """Return whether a row for an already monitored month arrived after `cutoff_date`."""
    first_batch_id = db.scalar(
        sa.select(sa.func.min(_batch.id)).where(_batch.received > cutoff_date)
    )
    if first_batch_id is None:
        return False
    is_late_arrival = (_revision.known > cutoff_date) & (_revision.known > _revision.operated)
    query = sa.select(_revision.id).where(
        _build_since_batch_filter(db, first_batch_id), is_late_arrival
    )
    return db.scalar(query.limit(1)) is not None


def _build_since_batch_filter(db: Db, batch_id: int) -> sa.ColumnElement[bool]:
    """Return a primary key condition for the revisions of `batch_id` and later batches."""
    previous_revision_query = sa.select(sa.func.max(_batch.last_revision)).where(
        _batch.id < batch_id
    )
    return _revision.id > (db.scalar(previous_revision_query) or 0)
