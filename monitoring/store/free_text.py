"""The text that people typed, which may mention a patient: notes, replies, letters, file names."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitoring.store.schema.batches import batches
from monitoring.store.schema.incidents import incident_events, incident_rows
from monitoring.store.schema.models import model_events
from monitoring.store.schema.outliers import outlier_events
from monitoring.store.tables import Db

ERASED_TEXT = "[erased on request]"


class FreeText(NamedTuple):
    column: sa.Column[Any]
    row_id: int
    text: str
    hospitals: list[str]  # empty if it may be about any

    @property
    def is_file_name(self) -> bool:
        return self.column is batches.c.name


def iter_free_texts(db: Db) -> Iterator[FreeText]:
    incident_hospital = (
        sa.select(incident_rows.c.hospital)
        .where(incident_rows.c.id == incident_events.c.incident)
        .scalar_subquery()
    )
    hospitals_by_column: dict[sa.Column[Any], sa.ColumnElement[Any]] = {
        incident_events.c.note: incident_hospital,
        outlier_events.c.note: outlier_events.c.hospital,
        outlier_events.c.letter: outlier_events.c.hospital,
        batches.c.name: batches.c.hospitals,
        model_events.c.reason: sa.literal(""),
    }
    for column, hospitals in hospitals_by_column.items():
        query = sa.select(column.table.c.id, column, hospitals).where(column != "")
        for row_id, text, codes in db.execute(query):
            code_list = [codes] if isinstance(codes, str) else codes
            yield FreeText(column, row_id, text, list(filter(None, code_list)))


def erase_texts(db: Db, texts: Iterable[FreeText]) -> None:
    for entry in texts:
        values: dict[str, Any] = {entry.column.name: ERASED_TEXT}
        if entry.is_file_name:
            values["summary"] = sa.func.replace(batches.c.summary, entry.text, ERASED_TEXT)
        table = entry.column.table
        db.execute(table.update().where(table.c.id == entry.row_id).values(values))


def list_review_ids(db: Db, texts: Iterable[FreeText]) -> set[int]:
    """Return the yearly reviews that have any of `texts`."""
    event_ids = [entry.row_id for entry in texts if entry.column.table is outlier_events]
    query = sa.select(outlier_events.c.review).where(outlier_events.c.id.in_(event_ids))
    return set(db.scalars(query))
