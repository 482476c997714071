"""Each run's hospital standings."""

from datetime import date

import pandas as pd
import sqlalchemy as sa

from monitoring.store import bulk
from monitoring.store.schema.results import hospital_standings
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db


def add_standings(db: Db, run_id: int, rows: pd.DataFrame) -> None:
    bulk.insert_frame(db, hospital_standings, rows.assign(run=run_id))


def load_standings(db: Db, run_id: int, *, first_run: int | None = None) -> pd.DataFrame:
    """Return the standings of `run_id`, or of every run from `first_run` to `run_id`."""
    table = hospital_standings
    query = sa.select(runs.c.as_of, table).join_from(table, runs)
    rows = bulk.fetch_frame(db, query.where(table.c.run.between(first_run or run_id, run_id)))
    return rows.sort_values(["run", "outcome", "hospital"], ignore_index=True)


def get_non_reference_hospitals(db: Db, run_id: int, outcome: str) -> set[str]:
    """Return the hospitals whose data did not set the national level of `outcome` in `run_id`."""
    columns = hospital_standings.c
    query = sa.select(columns.hospital).where(
        columns.run == run_id, columns.outcome == outcome, ~columns.is_reference
    )
    return set(db.scalars(query))


def export_results(db: Db, table: sa.Table, as_of: date | None) -> pd.DataFrame:
    """Return the rows of `table` for each as-of date, from its last run that has any."""
    date_filter = runs.c.as_of <= (as_of or date.max)
    last_run_ids = (
        sa.select(sa.func.max(table.c.run)).join(runs).where(date_filter).group_by(runs.c.as_of)
    )
    query = sa.select(runs.c.as_of, table).join_from(table, runs)
    rows = bulk.fetch_frame(db, query.where(table.c.run.in_(last_run_ids.correlate(None))))
    key_columns = [column.name for column in table.primary_key]
    return rows.sort_values(key_columns, ignore_index=True).drop(columns="run")
