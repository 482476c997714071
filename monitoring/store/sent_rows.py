"""What each file said about stored cases, so that it can be replayed after a withdrawal.

A revision mixes sent values with inherited ones, and an unchanged row adds no revision. This record
distinguishes them. It holds revision ids and masks, never a patient's value.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.store.schema.batches import sent_rows
from monitoring.store.tables import Db

_MASK_NAMES = ("is_new", "must_hold", "is_contested")


@dataclass(frozen=True)
class SentRows:
    """The rows of one file that relate to an earlier revision, or were held."""

    columns: set[str]  # the fields and keys that the file had
    lines: IntArray
    revisions: IntArray  # for each row, a revision with its values
    is_new: BoolArray  # it was accepted as a new case
    must_hold: BoolArray  # for a reason that a replay cannot derive
    is_contested: BoolArray  # it may count towards a rule about the whole file
    empty_masks: dict[str, BoolArray]  # by outcome field


def add_sent_rows(db: Db, batch_id: int, record: SentRows) -> None:
    masks = [*(getattr(record, name) for name in _MASK_NAMES), *record.empty_masks.values()]
    buffer = io.BytesIO()
    # Consecutive ids differ little, so their differences compress well.
    id_differences = np.diff([record.lines, record.revisions], prepend=0)
    np.savez_compressed(buffer, id_differences=id_differences, masks=np.array(masks))
    fields = {"columns": sorted(record.columns), "outcomes": list(record.empty_masks)}
    db.execute(
        sent_rows.insert(), {"batch": batch_id, "fields": fields, "arrays": buffer.getvalue()}
    )


def get_sent_rows(db: Db, batch_id: int) -> SentRows | None:
    """Return None if every row of `batch_id` was new, or if release 0.1.0 stored it."""
    row = db.execute(sent_rows.select().where(sent_rows.c.batch == batch_id)).first()
    return _decode_record(row.fields, row.arrays) if row else None


def list_recorded_batches(db: Db) -> list[int]:
    return list(db.scalars(sa.select(sent_rows.c.batch)))


def iter_sent_rows(db: Db) -> Iterator[tuple[int, SentRows]]:
    """Yield (batch id, record), decoding one record at a time."""
    for batch_id, fields, arrays in db.execute(sent_rows.select()).all():
        yield batch_id, _decode_record(fields, arrays)


def _decode_record(fields: dict[str, list[str]], content: bytes) -> SentRows:
    with np.load(io.BytesIO(content)) as arrays:
        lines, revisions = arrays["id_differences"].cumsum(axis=1)
        is_new, must_hold, is_contested, *outcome_masks = arrays["masks"]
    empty_masks = dict(zip(fields["outcomes"], outcome_masks, strict=True))
    return SentRows(
        set(fields["columns"]), lines, revisions, is_new, must_hold, is_contested, empty_masks
    )
