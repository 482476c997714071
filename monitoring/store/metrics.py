"""Metrics with their intervals, and the monthly counts used to detect restatements."""

from collections.abc import Collection, Sequence
from datetime import date

import pandas as pd
import sqlalchemy as sa

from monitoring.store import bulk
from monitoring.store.schema.results import measurements, metrics, monthly_counts
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db

COUNTRY = ""  # in the hospital column


def get_last_measured_run_id(db: Db, model: str) -> int:
    """Return the id of the latest run with metrics for `model`, or 0."""
    query = sa.select(sa.func.max(measurements.c.run)).where(measurements.c.model == model)
    return db.scalar(query) or 0


def get_measured_outcomes(db: Db) -> dict[str, str]:
    """Return the outcome of each model that has metrics, in order of name."""
    query = sa.select(measurements.c.model, measurements.c.outcome).distinct()
    return dict(sorted(map(tuple, db.execute(query))))


def add_metrics(
    db: Db,
    measurement_rows: pd.DataFrame,
    metric_values: pd.DataFrame,
    changed_counts: pd.DataFrame,
) -> None:
    bulk.insert_frame(db, measurements, measurement_rows)
    bulk.insert_frame(db, metrics, metric_values)
    bulk.insert_frame(db, monthly_counts, changed_counts)


def load_metrics(
    db: Db,
    *,
    as_of: date | None = None,
    last_run: int | None = None,
    since: date | None = None,
    model: str | None = None,
    hospital: str | None = None,
    hospitals: Collection[str] | None = None,
    metric_names: Sequence[str] | None = None,
    windows: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Return the metrics for each as-of date, taking the latest run where a date has several."""
    join_condition = (measurements.c.run == metrics.c.run) & (
        measurements.c.model == metrics.c.model
    )
    query = (
        sa.select(
            runs.c.as_of,
            *metrics.c["window", "model"],
            measurements.c.outcome,
            *metrics.c["hospital", "metric", "value", "low", "high", "n", "events", "note"],
            metrics.c.month,
            measurements.c.version,
            metrics.c.run,
        )
        .join_from(metrics, runs, runs.c.id == metrics.c.run)
        .join(measurements, join_condition)
        .where(runs.c.as_of.between(since or date.min, as_of or date.max))
    )
    if last_run is not None:
        query = query.where(metrics.c.run <= last_run)
    for column, requested_value in ((metrics.c.model, model), (metrics.c.hospital, hospital)):
        if requested_value is not None:
            query = query.where(column == requested_value)
    for column, requested_values in (
        (metrics.c.hospital, hospitals),
        (metrics.c.metric, metric_names),
        (metrics.c.window, windows),
    ):
        if requested_values is not None:
            query = query.where(column.in_(requested_values))
    key_columns = ["as_of", "model", "window", "month", "hospital", "metric"]
    rows = bulk.fetch_frame(db, query).sort_values([*key_columns, "run"])
    return rows.drop_duplicates(key_columns, keep="last", ignore_index=True).astype(
        {"events": "Int64"}
    )


def load_monthly_counts(
    db: Db, model: str, since: date, last_run: int | None = None
) -> pd.DataFrame:
    """Return each hospital-month's latest counts, up to and including `last_run`."""
    query = monthly_counts.select().where(
        monthly_counts.c.model == model, monthly_counts.c.month >= since
    )
    if last_run is not None:
        query = query.where(monthly_counts.c.run <= last_run)
    rows = bulk.fetch_frame(db, query).sort_values(["month", "hospital", "run"])
    return rows.drop_duplicates(["month", "hospital"], keep="last", ignore_index=True)
