"""Loads case revisions into data frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from monitoring.domain.categoricals import encode_texts, replace_levels
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED, REVISION
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import (
    AVAILABLE_ON,
    STATE,
    SUPERSEDED_ON,
    Rows,
    build_case_frame,
    derive_column,
    get_stored_columns,
    merge_columns,
    select_rows,
)
from monitoring.store.record_codec import RecordDecoder
from monitoring.store.schema.cases import revision_rows
from monitoring.store.tables import Db

_revision = revision_rows.c
Condition = sa.ColumnElement[bool]
METADATA_COLUMNS = {
    REVISION: _revision.id,
    CASE: _revision.case_key,
    HOSPITAL: _revision.hospital,
    STATE: _revision.state,
    AVAILABLE_ON: _revision.known,
}


def load_case_frame(
    db: Db,
    dictionary: Dictionary,
    conditions: Sequence[Condition],
    current_codes: Mapping[str, str],
    last_batch: int | None = None,
    columns: Iterable[str] | None = None,
) -> pd.DataFrame:
    requested_columns = [
        name for name in dictionary.stored_fields if columns is None or name in set(columns)
    ]
    required_columns = dictionary.get_source_fields(requested_columns) | {DATE}
    fields = {
        name: field
        for name, field in get_stored_columns(dictionary).items()
        if name in required_columns
    }
    batch_filters = [] if last_batch is None else [_revision.batch <= last_batch]
    rows = fetch_revision_rows(
        db, dictionary, fields, METADATA_COLUMNS, [*conditions, *batch_filters]
    )
    replacements_query = sa.select(
        _revision.replaces, sa.cast(_revision.replaced_on, sa.Text)
    ).where(_revision.replaces.is_not(None), *batch_filters)
    replaced_ids, replacement_dates = _fetch_columns(db, replacements_query)
    replacement_indices = pd.Index(replaced_ids, np.int64).get_indexer(rows[REVISION])
    rows[SUPERSEDED_ON] = np.array([*replacement_dates, "NaT"], "datetime64[s]")[
        replacement_indices
    ]
    if current_codes:
        rows[HOSPITAL] = replace_levels(rows[HOSPITAL], current_codes)
    rows[QUARANTINED] = np.asarray(rows.pop(STATE) == "quarantined")
    sort_order = np.lexsort((rows[REVISION], rows[DATE]))
    if (np.diff(sort_order) != 1).any():
        rows = select_rows(rows, sort_order)
    metadata_columns = [REVISION, CASE, HOSPITAL, DATE, QUARANTINED, AVAILABLE_ON, SUPERSEDED_ON]
    return build_case_frame(rows, dictionary, metadata_columns, requested_columns).astype(
        {CASE: "str"}
    )


def fetch_revision_rows(
    db: Db,
    dictionary: Dictionary,
    fields: Mapping[str, Field],
    table_columns: Mapping[str, sa.Column[Any]],
    conditions: Sequence[Condition],
) -> Rows:
    """Return `table_columns`, and `fields` decoded from each matching row's packed record."""
    selected_columns = [
        sa.cast(column, sa.Text) if isinstance(column.type, sa.Date) else column
        for column in table_columns.values()
    ]
    query = sa.select(*selected_columns, _revision.layout, _revision.packed, _revision.texts).where(
        *conditions
    )
    *values, layout_ids, packed_records, texts = _fetch_columns(db, query)
    rows = {
        name: _to_typed_array(column, column_values)
        for (name, column), column_values in zip(table_columns.items(), values, strict=True)
    }
    decoder = RecordDecoder(db, np.array(layout_ids, np.int64), packed_records, texts)
    rows |= {name: decoder.decode_column(name, field) for name, field in fields.items()}
    missing_masks = {
        name: missing_mask
        for name, field in fields.items()
        if field.derive and (missing_mask := decoder.get_missing_field_mask(name)).any()
    }
    for name in dictionary.get_derivation_order() if missing_masks else ():
        if name in missing_masks and (expression := dictionary.fields[name].derive):
            rows[name] = merge_columns(
                missing_masks[name], derive_column(name, expression, rows, dictionary), rows[name]
            )
    return rows


def _fetch_columns(db: Db, query: sa.Select[*tuple[Any, ...]]) -> list[list[Any]]:
    with db.execute(query) as result:
        rows = result.cursor.fetchall()
    return [[row[index] for row in rows] for index in range(len(query.selected_columns))]


def _to_typed_array(column: sa.Column[Any], values: list[Any]) -> Any:
    """Convert `values` to an array of the type of `column`. A NULL integer becomes 0."""
    if isinstance(column.type, sa.Integer):
        return pa.array(values, pa.int64()).fill_null(0).to_numpy()
    if isinstance(column.type, sa.Date):
        return pa.array(values, pa.string()).cast(pa.timestamp("s")).to_numpy(False)
    if column is _revision.hospital:
        return encode_texts(values)
    return np.array(values, object)
