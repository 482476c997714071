"""Each run's surgeon standings, and the latest run's chart series."""

import io
from collections.abc import Mapping
from datetime import date

import pandas as pd
import sqlalchemy as sa

from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.store import outcome_series
from monitoring.store.schema.results import hospital_standings
from monitoring.store.schema.runs import runs
from monitoring.store.schema.surgeons import surgeon_series, surgeon_standings
from monitoring.store.tables import Db

STANDING_COLUMNS = ["as_of", *hospital_standings.c.keys(), "surgeon"]


def add_results(
    db: Db, run_id: int, standings: pd.DataFrame, series_by_outcome: Mapping[str, OutcomeSeries]
) -> None:
    db.execute(surgeon_series.delete())
    if len(standings):
        content = standings.to_parquet(index=False, compression="zstd")
        db.execute(surgeon_standings.insert(), {"run": run_id, "standings": content})
        outcome_series.add_series(db, run_id, series_by_outcome, surgeon_series)


def load_standings(db: Db, run_id: int) -> pd.DataFrame:
    return _load_runs(db, runs.c.id == run_id)


def load_series(db: Db, run_id: int) -> dict[str, OutcomeSeries]:
    """Return the series by outcome, with surgeons as `hospitals`. Only the latest run has any."""
    return outcome_series.load_series(db, run_id, surgeon_series)


def export_standings(db: Db, as_of: date | None) -> pd.DataFrame:
    """Return the standings of the last run on each as-of date up to `as_of`."""
    last_run_ids = (
        sa.select(sa.func.max(runs.c.id))
        .where(runs.c.as_of <= (as_of or date.max))
        .group_by(runs.c.as_of)
    )
    return _load_runs(db, runs.c.id.in_(last_run_ids.correlate(None))).drop(columns="run")


def _load_runs(db: Db, condition: sa.ColumnElement[bool]) -> pd.DataFrame:
    query = sa.select(runs.c.id, runs.c.as_of, surgeon_standings.c.standings).join_from(
        runs, surgeon_standings
    )
    frames = [
        pd.read_parquet(io.BytesIO(content)).assign(run=run_id, as_of=pd.Timestamp(as_of))
        for run_id, as_of, content in db.execute(query.where(condition))
    ]
    table = (pd.concat(frames) if frames else pd.DataFrame()).reindex(columns=STANDING_COLUMNS)
    return table.sort_values(["run", "outcome", "surgeon"], ignore_index=True)
