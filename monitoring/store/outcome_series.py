"""Each run's chart series.

They are only ever read whole, so each outcome is one archive of arrays, instead of a row for
every hospital and month in every run.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa

from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.store.schema.outcome_series import outcome_series
from monitoring.store.tables import Db

_NON_ARRAY_FIELDS = ("hospitals", "first_month", "last_month", "tau2", "cohort_totals")


def add_series(
    db: Db,
    run_id: int,
    series_by_outcome: Mapping[str, OutcomeSeries],
    table: sa.Table = outcome_series,
) -> None:
    for outcome, series in series_by_outcome.items():
        arrays = {name: _narrow_counts(value) for name, value in vars(series).items()}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        db.execute(table.insert(), {"run": run_id, "outcome": outcome, "arrays": buffer.getvalue()})


def load_series(db: Db, run_id: int, table: sa.Table = outcome_series) -> dict[str, OutcomeSeries]:
    """Return the series of `run_id` by outcome. A run stored by release 0.1.0 has none."""
    query = sa.select(*table.c["outcome", "arrays"]).where(table.c.run == run_id)
    return {outcome: _decode_series(content) for outcome, content in db.execute(query)}


def _narrow_counts(value: Any) -> Any:
    """Return an array of counts in the smallest unsigned type, which compresses much faster."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "i":
        return value.astype(np.min_scalar_type(value.max(initial=0)))
    return value


def _decode_series(content: bytes) -> OutcomeSeries:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        values: dict[str, Any] = {
            name: array.astype(np.int64) if array.dtype.kind == "u" else array
            for name, array in archive.items()
        }
    return OutcomeSeries(**values | {name: values[name].tolist() for name in _NON_ARRAY_FIELDS})
