"""A revision's values as one short string of bytes, so that many load in one step.

`packed` is a record of little-endian numbers with no padding. Its layout lists each column's name,
kind and NumPy type code:

    boolean   int8: 1, 0, or -1 if missing
    number    float64: NaN if missing
    date      int64: seconds since 1970 on the registry's clock; the lowest value if missing
    category  unsigned integer: an id in `labels`, or 0 if missing

Text fields are in `texts`, as a JSON object, so that they go when their row is erased.
A category may hold typed text too, so erasure also blanks the labels that no row is left with.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from monitoring.domain.categoricals import make_categorical
from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.domain.dictionary import Field
from monitoring.domain.rows import Column, Rows, count_rows, make_null_column
from monitoring.store.schema.cases import labels, layouts, revision_rows
from monitoring.store.tables import Db, get_next_id

_DTYPE_CODES = {"boolean": "i1", "number": "<f8", "date": "<M8[s]"}
_LABELS_QUERY = sa.select(labels.c.label).order_by(labels.c.id)


def encode_records(
    db: Db, rows: Rows, fields: Mapping[str, Field]
) -> tuple[int, np.ndarray, list[str | None]]:
    """Return the layout id, and each row's packed record and JSON text fields."""
    kinds = {name: _get_storage_kind(field) for name, field in fields.items()}
    used_levels = {
        name: _get_used_levels(rows[name]) for name, kind in kinds.items() if kind == "category"
    }
    label_ids = _get_or_create_label_ids(
        db,
        {
            level
            for column_levels in used_levels.values()
            for level in column_levels
            if level is not None
        },
    )
    dtype_codes = _DTYPE_CODES | {
        "category": "<u2" if max(label_ids.values(), default=0) < 2**16 else "<u4"
    }
    layout = [[name, kind, dtype_codes[kind]] for name, kind in kinds.items() if kind != "text"]
    records = np.empty(count_rows(rows), _build_record_dtype(layout))
    for name, kind, dtype_code in layout:
        if kind == "category":
            level_ids = [0 if level is None else label_ids[level] for level in used_levels[name]]
            records[name] = np.array([*level_ids, 0], dtype_code).take(rows[name].codes)
        elif kind == "boolean":
            records[name] = np.where(np.isnan(rows[name]), -1, rows[name])
        else:
            records[name] = rows[name]
    text_columns = {name: rows[name].tolist() for name, kind in kinds.items() if kind == "text"}
    text_objects = (
        {name: text for name, text in zip(text_columns, row, strict=True) if isinstance(text, str)}
        for row in zip(*text_columns.values(), strict=True)
    )
    return (
        _get_or_create_layout_id(db, json.dumps(layout)),
        records,
        [json.dumps(text_object) if text_object else None for text_object in text_objects],
    )


def clear_unused_labels(db: Db) -> None:
    """Set unused labels to "". Their rows remain, because labels are looked up by index."""
    unused_ids = set(db.scalars(sa.select(labels.c.id).where(labels.c.label != "")))
    for layout_id, definition in db.execute(layouts.select()).all():
        columns = json.loads(definition)
        query = sa.select(revision_rows.c.packed).where(revision_rows.c.layout == layout_id)
        for packed_records in db.scalars(query.execution_options(yield_per=50_000)).partitions():
            records = np.frombuffer(b"".join(packed_records), _build_record_dtype(columns))
            for name in (name for name, kind, _ in columns if kind == "category"):
                unused_ids.difference_update(np.unique(records[name]).tolist())
    if unused_ids:
        clear_statement = (
            labels.update().where(labels.c.id == sa.bindparam("unused")).values(label="")
        )
        db.execute(clear_statement, [{"unused": label_id} for label_id in unused_ids])


class RecordDecoder:
    """Decodes columns from packed records, which may have been stored in different layouts."""

    def __init__(
        self,
        db: Db,
        layout_ids: IntArray,
        packed_records: Sequence[bytes],
        texts: Sequence[str | None],
    ) -> None:
        self.row_count = len(layout_ids)
        self.texts = texts
        self.layout_groups: list[tuple[Any, dict[str, str], np.ndarray]] = []
        if not self.row_count:
            return
        self.labels = np.array([None, *db.scalars(_LABELS_QUERY).all()], object)
        layouts_query = sa.select(layouts).where(layouts.c.id.in_(np.unique(layout_ids).tolist()))
        for layout_id, definition in db.execute(layouts_query).all():
            columns, row_indices = json.loads(definition), np.flatnonzero(layout_ids == layout_id)
            covers_all_rows = len(row_indices) == self.row_count
            buffer = b"".join(
                packed_records
                if covers_all_rows
                else [packed_records[row] for row in row_indices.tolist()]
            )
            kinds = {name: kind for name, kind, _ in columns}
            self.layout_groups.append(
                (
                    slice(None) if covers_all_rows else row_indices,
                    kinds,
                    np.frombuffer(buffer, _build_record_dtype(columns)),
                )
            )

    def get_missing_field_mask(self, name: str) -> BoolArray:
        """Return a mask of the rows stored before the dictionary had the field `name`."""
        missing_mask = np.zeros(self.row_count, bool)
        for row_indices, kinds, _ in self.layout_groups:
            missing_mask[row_indices] = name not in kinds
        return missing_mask

    def decode_column(self, name: str, field: Field) -> Column:
        if field.type == "text":
            return pd.Categorical(
                [json.loads(text).get(name) if text else None for text in self.texts]
            )
        # Rows stored before the field had a back-fill hold the submitted value under the plain
        # name.
        candidate_names = (name, name.removeprefix("_sent:"))
        segments = [
            (row_indices, kinds[stored_name], records[stored_name])
            for row_indices, kinds, records in self.layout_groups
            if (
                stored_name := next(
                    (candidate for candidate in candidate_names if candidate in kinds), None
                )
            )
        ]
        if field.type == "category":
            return self._decode_categorical(segments, field)
        column = make_null_column(field, self.row_count)
        for row_indices, kind, values in segments:
            if (kind == "date") == (field.type == "date"):
                column[row_indices] = self._decode_numbers(kind, values)
        return column

    def _decode_numbers(self, kind: str, values: Any) -> Any:
        if kind == "category":
            return pd.to_numeric(self.labels, errors="coerce")[values]
        return np.array([0, 1, np.nan]).take(values) if kind == "boolean" else values

    def _decode_categorical(
        self, segments: list[tuple[Any, str, Any]], field: Field
    ) -> pd.Categorical:
        """Decode a categorical column, matching renamed or numeric levels by their aliases."""
        level_by_alias = {
            alias: level for level, aliases in field.levels.items() for alias in (*aliases, level)
        }
        code_by_level = {level: code for code, level in enumerate(field.levels)}
        codes = np.full(self.row_count, -1, np.int32)
        for row_indices, kind, values in segments:
            if kind == "category":
                ids, texts = values.astype(np.intp), self.labels
            elif kind != "date":
                value_codes, unique_values = pd.factorize(self._decode_numbers(kind, values))
                ids = value_codes + 1
                texts = np.array([None, *map("{:.15g}".format, unique_values)])
            else:
                continue
            code_by_label_id = np.full(len(texts), -1, np.int32)
            for label_id in np.flatnonzero(np.bincount(ids)[1:]) + 1:
                code_by_label_id[label_id] = code_by_level.setdefault(
                    level_by_alias.get(texts[label_id], texts[label_id]), len(code_by_level)
                )
            codes[row_indices] = code_by_label_id.take(ids)
        return make_categorical(codes, code_by_level)


def _get_storage_kind(field: Field) -> str:
    return "number" if field.type == "risk" else field.type


def _build_record_dtype(layout: list[list[str]]) -> np.dtype[Any]:
    return np.dtype([(name, code) for name, _, code in layout])


def _get_used_levels(column: pd.Categorical) -> list[str | None]:
    """Return the levels of `column`, with None for unused ones.

    An unused level may come from a rejected row.
    """
    counts = np.bincount(column.codes.astype(np.intp) + 1, minlength=len(column.categories) + 1)
    levels = column.categories.tolist()
    return [
        level if row_count else None for level, row_count in zip(levels, counts[1:], strict=True)
    ]


def _get_or_create_label_ids(db: Db, required_labels: set[str]) -> dict[str, int]:
    existing_ids = {label: label_id for label_id, label in db.execute(labels.select()).all()}
    if not (missing_labels := sorted(required_labels - set(existing_ids))):
        return existing_ids
    new_labels = dict(enumerate(missing_labels, start=get_next_id(db, labels)))
    db.execute(
        labels.insert(),
        [{"id": label_id, "label": label} for label_id, label in new_labels.items()],
    )
    return existing_ids | {label: label_id for label_id, label in new_labels.items()}


def _get_or_create_layout_id(db: Db, definition: str) -> int:
    layout_id = db.scalar(sa.select(layouts.c.id).where(layouts.c.definition == definition))
    if layout_id is None:
        layout_id = get_next_id(db, layouts)
        db.execute(layouts.insert().values(id=layout_id, definition=definition))
    return int(layout_id)
