"""The current cases with the registry's column names, for `export cases`."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from monitoring.domain.cohort import CASE, QUARANTINED, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import get_key_columns
from monitoring.store.case_frames import Condition, load_case_frame
from monitoring.store.cases import INCLUDED_STATES, build_current_filters
from monitoring.store.configurations import get_current_codes
from monitoring.store.schema.cases import revision_rows
from monitoring.store.tables import Db

CHUNK_ROWS = 50_000
INITIAL_HASH_TABLE_SIZE = 256  # most columns have few values; the default is a slot for each row

_revision = revision_rows.c
type Columns = Mapping[str, pd.Series]


def export_cases(db: Db, dictionary: Dictionary, as_of: date | None = None) -> pd.DataFrame:
    """Return the current revision of each included case, with ISO dates and integer types."""
    columns = _load_columns(db, dictionary, as_of, [])
    return pd.DataFrame(
        {name: _format_values(column, _is_fractional(column)) for name, column in columns.items()}
    )


def export_case_chunks(
    db: Db, dictionary: Dictionary, as_of: date | None = None
) -> Iterator[pd.DataFrame]:
    """Return the rows of `export_cases` as consecutive frames, in a fraction of the memory.

    A column's format depends on all of its values, so every chunk is read first, and kept with its
    numbers and dates as codes. The iterator does not use `db`.
    """
    chunks, fractional_names = [], set()
    for conditions in _partition_by_date(db):
        columns = _load_columns(db, dictionary, as_of, conditions)
        chunks.append({name: _EncodedColumn.encode(column) for name, column in columns.items()})
        fractional_names |= {name for name, c in chunks[-1].items() if _is_fractional(c.values)}
    return (
        pd.DataFrame(
            {name: column.format(name in fractional_names) for name, column in chunk.items()},
            copy=False,
        )
        for chunk in chunks
    )


class _EncodedColumn(NamedTuple):
    values: pd.Series
    codes: IntArray | None = None  # each row's index into `values`, or None for one value per row

    @classmethod
    def encode(cls, column: pd.Series) -> Self:
        if column.dtype.kind not in "fiM":
            return cls(column)
        codes, values = pd.factorize(column.to_numpy(), size_hint=INITIAL_HASH_TABLE_SIZE)
        return cls(pd.Series(values), codes.astype(np.min_scalar_type(-len(values) - 1)))

    def format(self, is_fractional: bool) -> pd.Series | pd.Categorical:
        if self.codes is None:
            return self.values
        levels = pd.Index(_format_values(self.values, is_fractional))
        return pd.Categorical.from_codes(self.codes, levels, validate=False)


def _partition_by_date(db: Db) -> Iterator[list[Condition]]:
    """Yield conditions for consecutive ranges of operation dates, of about CHUNK_ROWS revisions."""
    query = sa.select(_revision.operated, sa.func.count()).group_by(_revision.operated)
    lower_bound: list[Condition] = []
    row_count = 0
    for day, day_count in db.execute(query.order_by(_revision.operated)).all():
        if row_count >= CHUNK_ROWS:
            yield [*lower_bound, _revision.operated < day]
            lower_bound, row_count = [_revision.operated >= day], 0
        row_count += day_count
    yield lower_bound


def _load_columns(
    db: Db, dictionary: Dictionary, as_of: date | None, conditions: Collection[Condition]
) -> Columns:
    """Return the columns of the cases that meet `conditions`, with quarantined outcomes masked."""
    filters = [_revision.state.in_(INCLUDED_STATES), *build_current_filters(as_of), *conditions]
    cases = load_case_frame(db, dictionary, filters, get_current_codes(db, as_of=as_of))
    key_column_names = {dictionary.operation_id or "case": CASE} | get_key_columns(dictionary)
    columns = {name: cases[internal_name] for name, internal_name in key_column_names.items()}
    columns |= {
        name: cases[name] for name in dictionary.stored_fields if name not in key_column_names
    }
    for outcome in dictionary.outcomes.values():
        columns[outcome.field] = columns[outcome.field].mask(cases[QUARANTINED])
    flag_name = QUARANTINED if "quarantined" in columns else "quarantined"
    return columns | {flag_name: cases[QUARANTINED].astype(int)}


def _is_fractional(column: pd.Series) -> bool:
    """Return whether `column` has a time of day, or a number that is not an exact integer."""
    if column.dtype.kind not in "fM":
        return False
    values = column.to_numpy()
    if values.dtype.kind == "M":
        return bool((values > values.astype("datetime64[D]")).any())
    return bool(((values > np.floor(values)) | (np.abs(values) >= 2**53)).any())


def _format_values(values: pd.Series, is_fractional: bool) -> pd.Series:
    if values.dtype.kind == "M":
        dates = pa.array(values).cast(pa.timestamp("s") if is_fractional else pa.date32())
        return pd.Series(pc.replace_substring(dates.cast(pa.string()), " ", "T"), dtype="str")
    return values.astype("Int64") if values.dtype.kind == "f" and not is_fractional else values
