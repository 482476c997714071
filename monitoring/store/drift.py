"""Each run's drift distances, variable importance, and estimates for pending cases."""

from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from monitoring.domain.drift import DECIMALS, DriftNote, DriftResult
from monitoring.metrics.intervals import Z_95
from monitoring.store import bulk
from monitoring.store.schema.drift import (
    drift_distances,
    drift_importance,
    drift_summaries,
    drift_variables,
    pending_estimates,
)
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db, get_next_id

_NOTE_LABELS = np.array([note.label for note in DriftNote], object)


def add_drift(db: Db, run_id: int, drift: DriftResult) -> None:
    hospitals = np.array(drift.hospitals, object)
    overall_low, overall_high = drift.overall.compute_interval(Z_95)
    summaries = {
        "hospital": hospitals,
        "cases": drift.case_counts,
        "reference": np.where(drift.has_national_reference, "country", "hospital"),
        # Single precision limits the whitening's accuracy.
        "overall_distance": drift.overall.corrected_value.round(3),
        "overall_low": overall_low.round(3),
        "overall_high": overall_high.round(3),
    }
    _insert_run_columns(db, drift_summaries, run_id, summaries)
    low, high = drift.distances.compute_interval(Z_95)
    values = {
        "distance": drift.distances.value,
        "low": low,
        "high": np.maximum(high, drift.distances.value),
        "sampling_error": drift.distances.sampling_error,
        "effect": drift.effects,
    }
    rows = {
        "hospital": hospitals.repeat(len(drift.variables)),
        "variable": np.tile(_register_variables(db, drift), len(hospitals)),
        "n": drift.value_counts.ravel(),
        **{name: array.ravel().round(DECIMALS) + 0.0 for name, array in values.items()},  # no -0.0
        "note": _NOTE_LABELS[drift.notes.ravel()],
    }
    _insert_run_columns(db, drift_distances, run_id, rows)


def _insert_run_columns(
    db: Db, table: sa.Table, run_id: int, columns: Mapping[str, np.ndarray]
) -> None:
    bulk.insert_columns(db, table, {"run": np.full(len(columns["hospital"]), run_id), **columns})


def _register_variables(db: Db, drift: DriftResult) -> list[int]:
    """Return the id of each variable in `drift`, adding those that have none."""
    ids = {(name, method): row_id for row_id, name, method in db.execute(drift_variables.select())}
    keys = list(zip(drift.variables, drift.methods, strict=True))
    if new_keys := [key for key in keys if key not in ids]:
        first_id = get_next_id(db, drift_variables)
        ids |= {key: row_id for row_id, key in enumerate(new_keys, first_id)}
        new_rows = [{"id": ids[key], "name": key[0], "method": key[1]} for key in new_keys]
        db.execute(drift_variables.insert(), new_rows)
    return [ids[key] for key in keys]


def add_importance(db: Db, run_id: int, hospital: str, importance: pd.DataFrame) -> None:
    """Store `importance`, indexed by variable. Every variable gets a row, which marks it done."""
    variables = db.scalars(
        sa.select(drift_variables.c.name)
        .join(drift_distances, drift_distances.c.variable == drift_variables.c.id)
        .where(drift_distances.c.run == run_id, drift_distances.c.hospital == hospital)
    )
    rows = importance.reindex(sorted(variables)).reset_index(names="variable")
    rows = rows.assign(run=run_id, hospital=hospital)[drift_importance.c.keys()]
    bulk.insert_frame(db, drift_importance, rows)


def add_estimates(db: Db, run_id: int, estimates: Iterable[Mapping[str, np.ndarray]]) -> None:
    for columns in estimates:
        _insert_run_columns(db, pending_estimates, run_id, columns)


def list_hospitals(db: Db, run_id: int, table: sa.Table = drift_summaries) -> set[str]:
    """Return the hospital codes that have rows in `table` for `run_id`, with "" for the country."""
    return set(db.scalars(sa.select(table.c.hospital).where(table.c.run == run_id).distinct()))


def list_variables(db: Db) -> set[str]:
    return set(db.scalars(sa.select(drift_variables.c.name)))


def load_estimates(db: Db, run_id: int) -> pd.DataFrame:
    rows = bulk.fetch_frame(db, pending_estimates.select().where(pending_estimates.c.run == run_id))
    return rows.sort_values(["hospital", "model"], ignore_index=True).drop(columns="run")


def load_drift(db: Db, run_id: int, hospital: str | None = None) -> pd.DataFrame:
    """Return one run's rows, with the columns of `riskwatch export drift`."""
    return _load_distances(
        db, drift_distances.c.run == run_id, _filter_hospitals(drift_distances, hospital)
    )


def load_drift_history(
    db: Db,
    as_of: date | None = None,
    *,
    last_run: int | None = None,
    variable: str | None = None,
    hospitals: Collection[str] | None = None,
) -> pd.DataFrame:
    """Return the rows of each as-of date's last run."""
    return _load_distances(
        db,
        drift_distances.c.run.in_(_select_last_runs(as_of, last_run)),
        _filter_hospitals(drift_distances, hospitals),
        sa.true() if variable is None else drift_variables.c.name == variable,
    )


def load_overall_history(
    db: Db, *, last_run: int | None = None, hospitals: Collection[str] | None = None
) -> pd.DataFrame:
    """Return each hospital's multivariate distance on each as-of date."""
    return _load_history(db, drift_summaries, None, last_run, hospitals)


def load_estimate_history(
    db: Db,
    as_of: date | None = None,
    *,
    last_run: int | None = None,
    hospitals: Collection[str] | None = None,
) -> pd.DataFrame:
    return _load_history(db, pending_estimates, as_of, last_run, hospitals)


def _load_history(
    db: Db,
    table: sa.Table,
    as_of: date | None,
    last_run: int | None,
    hospitals: Collection[str] | None,
) -> pd.DataFrame:
    query = (
        sa.select(runs.c.as_of, table)
        .join_from(table, runs)
        .where(table.c.run.in_(_select_last_runs(as_of, last_run)))
        .where(_filter_hospitals(table, hospitals))
    )
    rows = bulk.fetch_frame(db, query)
    return rows.sort_values(table.primary_key.columns.keys(), ignore_index=True).drop(columns="run")


def _load_distances(db: Db, *conditions: sa.ColumnElement[bool]) -> pd.DataFrame:
    distances, summaries, importance = drift_distances.c, drift_summaries.c, drift_importance.c
    variables = drift_variables.c
    query = (
        sa.select(
            runs.c.as_of,
            distances.hospital,
            variables.name.label("variable"),
            sa.case((distances.distance.is_(None), ""), else_=variables.method).label("method"),
            *distances["distance", "effect"],
            *importance["importance", "reference_importance"],
            *distances["note", "n", "low", "high", "sampling_error"],
            *summaries["reference", "overall_distance", "overall_low", "overall_high"],
        )
        .join_from(drift_distances, runs)
        .join(drift_variables, variables.id == distances.variable)
        .join(
            drift_summaries,
            (summaries.run == distances.run) & (summaries.hospital == distances.hospital),
        )
        .outerjoin(
            drift_importance,
            (importance.run == distances.run)
            & (importance.hospital == distances.hospital)
            & (importance.variable == variables.name),
        )
        .where(*conditions)
    )
    rows = bulk.fetch_frame(db, query).astype({"n": "Int64"})
    return rows.sort_values(["as_of", "hospital", "variable"], ignore_index=True)


def _select_last_runs(as_of: date | None, last_run: int | None) -> sa.Select[Any]:
    """Select each as-of date's last run."""
    return (
        sa.select(sa.func.max(runs.c.id))
        .where(runs.c.as_of <= (as_of or date.max))
        .where(sa.true() if last_run is None else runs.c.id <= last_run)
        .group_by(runs.c.as_of)
        .correlate(None)
    )


def _filter_hospitals(
    table: sa.Table, hospitals: str | Collection[str] | None
) -> sa.ColumnElement[bool]:
    if hospitals is None:
        return sa.true()
    return table.c.hospital.in_([hospitals] if isinstance(hospitals, str) else hospitals)
