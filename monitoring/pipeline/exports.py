"""The tables of `riskwatch export` and of the Python API."""

from collections.abc import Callable, Iterable
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.cohort import CASE, HOSPITAL
from monitoring.domain.errors import InputError
from monitoring.store import (
    alerts,
    batches,
    case_export,
    metrics,
    models,
    results,
    runs,
    surgeons,
)
from monitoring.store.database import Store
from monitoring.store.tables import Db

BATCH_COLUMNS = ["batch", "name", "state", "received", "actor", "hospitals", "summary"]
BATCH_COUNTS = ["rows", "new", "corrected", "unchanged", "held", "quarantined", "excluded"]
PREDICTION_COLUMNS = ["id", "hospital", "date", "outcome", "model", "version", "risk", "expected"]


def load_export(store: Store, name: str, as_of: date | None = None) -> pd.DataFrame:
    """Return the table `name` as it stood on `as_of`, or as it stands."""
    if name == "predictions":
        return _export_predictions(store, as_of)
    from monitoring.store import drift  # it imports SciPy

    readers: dict[str, Callable[[Db], pd.DataFrame]] = {
        "cases": lambda db: case_export.export_cases(db, store.workspace.dictionary, as_of),
        "batches": lambda db: _export_batches(db, as_of),
        "metrics": lambda db: metrics.load_metrics(db, as_of=as_of).drop(columns="run"),
        "alerts": lambda db: _export_incidents(db, as_of),
        "models": lambda db: models.export_versions(db, as_of),
        "standings": lambda db: results.export_results(db, results.hospital_standings, as_of),
        "surgeons": lambda db: surgeons.export_standings(db, as_of),
        "drift": lambda db: drift.load_drift_history(db, as_of),
        "estimates": lambda db: drift.load_estimate_history(db, as_of),
    }
    if name not in readers:
        raise InputError(
            f"there is no table {name!r}: choose from {', '.join(readers)}, predictions"
        )
    with store.begin_read() as db:
        return readers[name](db)


def load_export_chunks(
    store: Store, name: str, as_of: date | None = None
) -> Iterable[pd.DataFrame]:
    """Return the rows of `load_export` as one or more consecutive frames, to write as CSV."""
    if name != "cases":
        return [load_export(store, name, as_of)]
    with store.begin_read() as db:
        return case_export.export_case_chunks(db, store.workspace.dictionary, as_of)


def _export_batches(db: Db, as_of: date | None) -> pd.DataFrame:
    rows = [
        vars(batch_result)
        | {"hospitals": "; ".join(batch_result.hospitals)}
        | {name: batch_result.counts.get(name, 0) for name in BATCH_COUNTS}
        for batch_result in batches.list_batches(db, as_of)
    ]
    return pd.DataFrame(rows, columns=BATCH_COLUMNS + BATCH_COUNTS)


def _export_incidents(db: Db, as_of: date | None) -> pd.DataFrame:
    return pd.DataFrame(map(vars, alerts.list_incidents(db, as_of)), columns=alerts.EXPORT_COLUMNS)


def _export_predictions(store: Store, as_of: date | None) -> pd.DataFrame:
    """Return a row for each scored case and live model, as of the last run up to `as_of`.

    `expected` is set only for the cases that the reports count, so that it adds up to their totals.
    """
    from monitoring.pipeline import analysis, history

    with store.begin_read() as db:
        run = runs.get_latest_run(db, as_of)
    if run is None:
        return pd.DataFrame(columns=PREDICTION_COLUMNS)
    cohort, frames = history.load_run_cohort(store, run, months=None), []
    for model in cohort.models.values():
        expected = np.full(len(model.risk), np.nan)
        if model.benchmark:
            counted = analysis.calibrate_cohort(store, run, cohort, model.outcome)
            expected[counted.rows] = np.where(counted.is_observed, counted.expected, np.nan)
        columns = {
            "id": cohort.cases[CASE],
            "hospital": cohort.cases[HOSPITAL],
            "date": cohort.day,
            "outcome": model.outcome,
            "model": model.name,
            "version": model.scored_by,
            "risk": model.risk,
            "expected": expected,
        }
        frames.append(pd.DataFrame(columns).dropna(subset="risk"))
    return pd.concat(frames or [pd.DataFrame(columns=PREDICTION_COLUMNS)], ignore_index=True)
