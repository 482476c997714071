"""Finds the runs that saw outcomes as they were first reported."""

from datetime import date

import sqlalchemy as sa

from monitoring.domain.reporting_delay import MATURE_AGE, MAX_SNAPSHOTS
from monitoring.store.cases import INCLUDED_STATES
from monitoring.store.runs import Run
from monitoring.store.schema.cases import revision_rows
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db


def get_newest_operation_date(db: Db, last_batch: int) -> date:
    """Return the latest operation date in the batches up to `last_batch`, or `date.min`."""
    revision = revision_rows.c
    query = sa.select(revision.operated).where(
        revision.batch <= last_batch, revision.state.in_(INCLUDED_STATES)
    )
    return db.scalar(query.order_by(revision.operated.desc()).limit(1)) or date.min


def list_snapshot_dates(db: Db, run: Run) -> list[date]:
    """Return the as-of date of the last live run of each recent month before `run`.

    A run is omitted if later operations were already stored: its outcomes had had time to arrive.
    """
    query = sa.select(runs.c.as_of, runs.c.last_batch).where(runs.c.live, runs.c.id < run.id)
    latest_by_month = {
        (as_of.year, as_of.month): (as_of, last_batch)
        for as_of, last_batch in db.execute(query.order_by(runs.c.id))
    }
    return [
        as_of
        for as_of, last_batch in list(latest_by_month.values())[-MAX_SNAPSHOTS - MATURE_AGE :]
        if get_newest_operation_date(db, last_batch) <= as_of
    ]
