"""Bulk reads and writes that bypass SQLAlchemy's per-row overhead."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from monitoring.store.tables import Db

if TYPE_CHECKING:
    import pyarrow as pa

CHUNK_ROWS = 100_000
ROWS_PER_STATEMENT = 100


def insert_frame(db: Db, table: sa.Table, rows: pd.DataFrame) -> None:
    """Insert a frame. NaN and NaT become NULL; Date columns are given as datetime64."""
    insert_columns(db, table, dict(rows.items()))


def insert_columns(db: Db, table: sa.Table, rows: Mapping[str, np.ndarray | pd.Series]) -> None:
    """Insert equally long columns, as `insert_frame` does but without the cost of a frame."""
    row_count = len(next(iter(rows.values()), ()))
    if not row_count:
        return
    import pyarrow as pa

    column_names = list(rows)
    columns = [pa.array(rows[name], from_pandas=True) for name in column_names]
    for index, name in enumerate(column_names):
        if isinstance(table.c[name].type, sa.Date):
            columns[index] = columns[index].cast(pa.date32()).cast(pa.string())
        elif pa.types.is_dictionary(columns[index].type):
            columns[index] = columns[index].dictionary_decode()
    if db.dialect.name == "postgresql":
        _copy_to_postgres(db, table, pa.table(columns, column_names))
        return
    for start in range(0, row_count, CHUNK_ROWS):
        _insert_rows(
            db,
            table,
            column_names,
            (column.slice(start, CHUNK_ROWS).to_pylist() for column in columns),
        )


@contextmanager
def rebuild_indexes(db: Db, indexes: Collection[sa.Index]) -> Iterator[None]:
    """On SQLite, drop `indexes` on entry and create them on exit, within the transaction.

    Sorting once is many times faster than inserting unordered keys into an index that exceeds the
    page cache. PostgreSQL keeps its indexes, because dropping one would block every reader.
    """
    dropped_indexes = indexes if db.dialect.name == "sqlite" else ()
    for index in dropped_indexes:
        index.drop(db)
    yield
    for index in dropped_indexes:
        index.create(db)


def fetch_frame(db: Db, query: sa.Select[Any] | sa.CompoundSelect[Any]) -> pd.DataFrame:
    """Read a query into a frame, with the same types from either database."""
    with db.execute(query) as result:
        frame = pd.DataFrame(result.cursor.fetchall(), columns=list(result.keys()))
    for name, column in zip(frame.columns, query.selected_columns, strict=True):
        if isinstance(column.type, sa.Date):
            frame[name] = pd.to_datetime(frame[name]).astype("datetime64[s]")
        elif isinstance(column.type, sa.Float):
            frame[name] = frame[name].astype("float64")
        elif isinstance(column.type, sa.Boolean):
            frame[name] = frame[name].astype("bool")
    return frame


def copy_table(source: Db, target: Db, table: sa.Table) -> None:
    """Copy the rows of `table` from `source` to `target` unchanged, in chunks."""
    import pyarrow as pa

    # Cast JSON to text to preserve its formatting, and to keep JSON null distinct from SQL NULL.
    columns = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column
        for column in table.c
    ]
    column_names = table.c.keys()
    encoders = [_get_value_encoder(target, column.type) for column in columns]
    chunk_rows = 10 if table.name == "model_versions" else 20_000  # a model can take megabytes
    for rows in source.execute(
        sa.select(*columns).execution_options(yield_per=chunk_rows)
    ).partitions():
        values = [
            list(map(encode, column)) if encode else column
            for encode, column in zip(encoders, zip(*rows, strict=True), strict=True)
        ]
        if target.dialect.name == "postgresql":
            _copy_to_postgres(target, table, pa.table(values, column_names))
        else:
            _insert_rows(target, table, column_names, values)


def _get_value_encoder(
    db: Db, column_type: sa.types.TypeEngine[Any]
) -> Callable[[Any], Any] | None:
    if db.dialect.name == "sqlite":
        return column_type.dialect_impl(db.dialect).bind_processor(db.dialect)
    if isinstance(column_type, sa.LargeBinary):  # COPY takes bytes as text
        return lambda value: None if value is None else f"\\x{value.hex()}"
    return None


def _insert_rows(
    db: Db, table: sa.Table, column_names: list[str], columns: Iterable[Sequence[Any]]
) -> None:
    """Insert with multi-row statements, which halves the time on SQLite."""
    values = list(chain.from_iterable(zip(*columns, strict=True)))
    row_placeholders = f"({', '.join('?' * len(column_names))})"
    values_per_statement = ROWS_PER_STATEMENT * len(column_names)
    parameter_chunks = (
        tuple(values[start : start + values_per_statement])
        for start in range(0, len(values), values_per_statement)
    )
    for value_count, same_size_chunks in groupby(parameter_chunks, len):
        placeholders = ", ".join([row_placeholders] * (value_count // len(column_names)))
        db.exec_driver_sql(
            f"INSERT INTO {_format_insert_target(db, table, column_names)} VALUES {placeholders}",
            list(same_size_chunks),
        )


def _copy_to_postgres(db: Db, table: sa.Table, rows: pa.Table) -> None:
    import pyarrow.csv

    buffer = io.BytesIO()
    pyarrow.csv.write_csv(rows, buffer)
    buffer.seek(0)
    statement = (
        f"COPY {_format_insert_target(db, table, rows.column_names)} FROM STDIN (FORMAT csv, "
        "HEADER)"
    )
    with db.connection.cursor() as cursor:  # type: ignore[attr-defined]
        cursor.copy_expert(statement, buffer, 2**20)


def _format_insert_target(db: Db, table: sa.Table, column_names: list[str]) -> str:
    quote = db.dialect.identifier_preparer.quote
    return f"{quote(table.name)} ({', '.join(map(quote, column_names))})"
