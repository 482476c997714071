"""Revision queries for intake: reads a case's history and appends new revisions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from monitoring.domain.batch_results import VOID_REASON, BatchState
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, REVISION, IntArray
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import (
    AVAILABLE_ON,
    BATCH,
    HELD_AGAINST,
    INVALID_COLUMNS,
    LINE,
    REASON,
    REPLACED_ON,
    REPLACES,
    STATE,
    Rows,
    get_stored_columns,
    select_rows,
)
from monitoring.store import bulk, cases, record_codec
from monitoring.store.case_frames import METADATA_COLUMNS, Condition, fetch_revision_rows
from monitoring.store.decisions import get_withdrawals
from monitoring.store.schema.batches import batches
from monitoring.store.schema.cases import case_key_index, hospitals, revision_rows
from monitoring.store.tables import Db

_revision = revision_rows.c
_HISTORY_COLUMNS = METADATA_COLUMNS | {
    BATCH: _revision.batch,
    LINE: _revision.line,
    REASON: _revision.reason,
    INVALID_COLUMNS: _revision.faults,
    REPLACES: _revision.replaces,
    HELD_AGAINST: _revision.held_against,
}
CHUNK_ROWS = 20_000
MIN_SHARE_TO_REINDEX = 0.2  # new revisions, as a share of the stored ones


def load_revisions_by_key(
    db: Db, dictionary: Dictionary, keys: Collection[str], hospital: str | None = None
) -> Rows:
    """Return all revisions and held rows with a case key in `keys`, at `hospital` or at any."""
    any_revision_id = db.scalar(sa.select(_revision.id).limit(1))
    return _load_history_rows(
        db,
        dictionary,
        _build_in_condition(db, _revision.case_key, list(keys) if any_revision_id else []),
        *([_revision.hospital == hospital] if hospital else []),
    )


def load_revisions_by_id(
    db: Db, dictionary: Dictionary, ids: np.ndarray, fields: Mapping[str, Field] | None = None
) -> Rows:
    """Return the revision of each of `ids`, with `fields` or else every stored column."""
    condition = _build_in_condition(db, _revision.id, ids.tolist())
    rows = _load_history_rows(db, dictionary, condition, fields=fields)
    return select_rows(rows, pd.Index(rows[REVISION]).get_indexer(ids))


def load_target_revisions(db: Db, dictionary: Dictionary, held_rows: Rows) -> Rows:
    """Return the revision that each row is held against, or the row itself if there is none."""
    target_ids = held_rows[HELD_AGAINST]
    return load_revisions_by_id(
        db, dictionary, np.where(target_ids > 0, target_ids, held_rows[REVISION])
    )


def list_batch_revision_ids(db: Db, batch_ids: Collection[int]) -> list[int]:
    return list(db.scalars(sa.select(_revision.id).where(_revision.batch.in_(batch_ids))))


def list_current_revision_ids(db: Db) -> list[int]:
    """Return the current revision of each case that is not withdrawn."""
    query = sa.select(_revision.id).where(
        _revision.state != "withdrawn", *cases.build_current_filters()
    )
    return list(db.scalars(query.order_by(_revision.id)))


def list_pending_revision_ids(db: Db, withdrawn_batches: Iterable[int]) -> list[int]:
    query = sa.select(_revision.id).where(*cases.build_held_filters(withdrawn_batches))
    return list(db.scalars(query))


def get_replaced_ids(db: Db, batch_ids: Collection[int]) -> dict[int, int]:
    """Return, for each revision of `batch_ids` that replaces one, the id that it replaces."""
    query = sa.select(_revision.id, _revision.replaces).where(
        _revision.batch.in_(batch_ids), _revision.replaces.is_not(None)
    )
    return dict(db.execute(query).all())


def find_related_ids(db: Db, ids: Collection[int]) -> set[int]:
    """Return the revisions with the same case key as one of `ids`, or a reference to or from it."""
    other = revision_rows.alias("other")
    id_list = list(ids)
    is_selected = _build_in_condition(db, _revision.id, id_list)
    same_case_query = sa.select(other.c.id).where(
        is_selected, other.c.case_key == _revision.case_key, other.c.hospital == _revision.hospital
    )
    related_ids = set(db.scalars(same_case_query))
    for reference in (_revision.replaces, _revision.held_against):
        referring_query = sa.select(_revision.id).where(_build_in_condition(db, reference, id_list))
        referred_query = sa.select(other.c.id).where(is_selected, other.c.id == reference)
        related_ids.update(db.scalars(referring_query), db.scalars(referred_query))
    return related_ids


def get_revision_dates(db: Db, ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the operation date and the availability date of each revision in `ids`."""
    query = sa.select(_revision.id, _revision.operated, _revision.known).where(
        _build_in_condition(db, _revision.id, ids)
    )
    dates = bulk.fetch_frame(db, query).set_index("id").loc[ids]
    return dates["operated"].to_numpy(), dates["known"].to_numpy()


def load_held_rows(db: Db, dictionary: Dictionary, batch_id: int | None = None) -> Rows:
    """Return the rows awaiting confirmation, limited to `batch_id` if it is given."""
    return _load_history_rows(
        db,
        dictionary,
        *cases.build_held_filters(get_withdrawals(db)),
        *([_revision.batch == batch_id] if batch_id else []),
    )


def list_corrected_keys(db: Db) -> list[set[tuple[str, str]]]:
    """Return the old and new (hospital, key) of each case that a confirmation moved.

    Withdrawn confirmations are ignored.
    """
    original, closing_revision, opening_revision = (
        revision_rows.alias(name) for name in ("old", "ended", "begun")
    )
    confirmation_batch_ids = sa.select(batches.c.id).where(
        batches.c.state == BatchState.CONFIRMATION
    )
    query = sa.select(
        original.c.hospital, original.c.case_key, _revision.hospital, _revision.case_key
    ).where(
        _revision.held_against == original.c.id,
        (_revision.case_key != original.c.case_key) | (_revision.hospital != original.c.hospital),
        closing_revision.c.replaces == original.c.id,
        closing_revision.c.batch.in_(confirmation_batch_ids),
        closing_revision.c.batch.not_in(list(get_withdrawals(db))),
        opening_revision.c.batch == closing_revision.c.batch,
        opening_revision.c.hospital == _revision.hospital,
        opening_revision.c.case_key == _revision.case_key,
    )
    return [{(row[0], row[1]), (row[2], row[3])} for row in db.execute(query)]


def list_placeholder_revision_ids(db: Db, prefix: str) -> list[int]:
    """Return the current revisions whose key starts with `prefix`, which ends in a hyphen."""
    query = sa.select(_revision.id).where(
        # The range allows an index scan. Omitting the hyphen makes it valid in any collation.
        _revision.case_key.between(prefix[:-1], prefix[:-1] + "z"),
        _revision.case_key.startswith(prefix),
        _revision.reason.is_distinct_from(VOID_REASON),
        *cases.build_current_filters(),
    )
    return sorted(db.scalars(query))


def list_keys_in_date_range(
    db: Db, hospitals: Collection[str], start_date: date, end_date: date
) -> Sequence[tuple[str, str, date]]:
    """Return (hospital, key, operation date) of each revision at `hospitals` in the range."""
    query = sa.select(_revision.hospital, _revision.case_key, _revision.operated).where(
        _revision.operated.between(start_date, end_date),
        _build_in_condition(db, _revision.hospital, list(hospitals)),
    )
    return db.execute(query).all()


def list_current_revisions_on_dates(
    db: Db, operation_dates: Collection[date], hospitals: Collection[str], keys: Collection[str]
) -> Sequence[tuple[int, str, str, date]]:
    """Return (revision id, hospital, key, date) of the current cases on `operation_dates`.

    A case is included if its hospital is in `hospitals` or its key is in `keys`.
    """
    query = sa.select(
        _revision.id, _revision.hospital, _revision.case_key, _revision.operated
    ).where(
        _build_in_condition(db, _revision.operated, list(map(str, operation_dates))),
        _build_in_condition(db, _revision.hospital, list(hospitals))
        | _build_in_condition(db, _revision.case_key, list(keys)),
        _revision.state != "withdrawn",
        *cases.build_current_filters(),
    )
    return db.execute(query).all()


def append_revisions(
    db: Db, dictionary: Dictionary, rows: Rows, batch_id: int, first_id: int
) -> IntArray:
    """Store `rows` and return their ids. Ids follow dates, so a range is contiguous on disk."""
    sort_order = np.argsort(rows[DATE], kind="stable")
    is_large_batch = len(sort_order) > max(CHUNK_ROWS, first_id * MIN_SHARE_TO_REINDEX)
    with bulk.rebuild_indexes(db, [case_key_index] if is_large_batch else []):
        for start in range(0, len(sort_order), CHUNK_ROWS):
            chunk = select_rows(rows, sort_order[start : start + CHUNK_ROWS])
            _insert_revision_chunk(db, dictionary, chunk, batch_id, first_id + start)
    hospital_codes = rows[HOSPITAL][rows[HELD_AGAINST] == 0].unique().tolist()
    new_hospital_codes = set(hospital_codes) - {"", *cases.list_hospital_codes(db)}
    if new_hospital_codes:
        db.execute(hospitals.insert(), [{"code": code} for code in sorted(new_hospital_codes)])
    revision_ids = np.empty_like(sort_order)
    revision_ids[sort_order] = np.arange(first_id, first_id + len(sort_order))
    return revision_ids


def _insert_revision_chunk(
    db: Db, dictionary: Dictionary, rows: Rows, batch_id: int, first_id: int
) -> None:
    layout_id, records, texts = record_codec.encode_records(
        db, rows, get_stored_columns(dictionary)
    )
    columns = {
        "id": np.arange(len(records)) + first_id,
        "batch": batch_id,
        "line": rows[LINE],
        "hospital": rows[HOSPITAL],
        "case_key": rows[CASE],
        "operated": rows[DATE].astype("datetime64[D]"),
        "state": rows[STATE],
        "known": rows[AVAILABLE_ON],
        "layout": layout_id,
        "packed": pd.arrays.ArrowExtensionArray(_to_binary_array(db, records)),
    }
    optional_columns = {
        "texts": np.array(texts, object),
        "reason": rows[REASON],
        "faults": np.where(rows[INVALID_COLUMNS] == "", None, rows[INVALID_COLUMNS]),
        "replaces": pd.arrays.IntegerArray(rows[REPLACES], rows[REPLACES] == 0),
        "replaced_on": rows[REPLACED_ON],
        "held_against": pd.arrays.IntegerArray(rows[HELD_AGAINST], rows[HELD_AGAINST] == 0),
    }
    columns |= {
        name: values for name, values in optional_columns.items() if not pd.isna(values).all()
    }
    bulk.insert_frame(db, revision_rows, pd.DataFrame(columns, copy=False))


def _to_binary_array(db: Db, records: np.ndarray) -> pa.Array:
    content, record_size = records.tobytes(), records.itemsize
    offsets = range(0, len(content), record_size)
    if db.dialect.name == "postgresql":  # COPY takes bytes as text
        return pa.array([f"\\x{content[start : start + record_size].hex()}" for start in offsets])
    return pa.Array.from_buffers(
        pa.binary(record_size), len(records), [None, pa.py_buffer(content)]
    )


def _load_history_rows(
    db: Db,
    dictionary: Dictionary,
    *conditions: Condition,
    fields: Mapping[str, Field] | None = None,
) -> Rows:
    rows = fetch_revision_rows(
        db, dictionary, fields or get_stored_columns(dictionary), _HISTORY_COLUMNS, conditions
    )
    rows[INVALID_COLUMNS] = np.where(pd.isna(rows[INVALID_COLUMNS]), "", rows[INVALID_COLUMNS])
    return rows


def _build_in_condition(db: Db, column: sa.Column[Any], values: list[Any]) -> Condition:
    """Return an IN condition that binds all `values` as a single parameter."""
    if db.dialect.name == "postgresql":
        return column == sa.any_(sa.literal(values, sa.ARRAY(column.type)))
    json_values = sa.func.json_each(sa.literal(values, sa.JSON)).table_valued("value")
    return column.in_(sa.select(json_values.c.value))
