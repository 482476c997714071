"""The events that files took back without an operator's decision."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import sqlalchemy as sa

from monitoring.store.schema.batches import retractions
from monitoring.store.tables import Db


class Retraction(NamedTuple):
    batch: int
    line: int
    field: str  # of the outcome
    hospital: str
    received: date


def add_retractions(db: Db, entries: Sequence[Retraction]) -> None:
    if entries:
        db.execute(retractions.insert(), [entry._asdict() for entry in entries])


def list_retractions(db: Db) -> list[Retraction]:
    return [Retraction(*row) for row in db.execute(sa.select(*retractions.c[Retraction._fields]))]


def replace_retractions(db: Db, entries: Sequence[Retraction]) -> None:
    db.execute(retractions.delete())
    add_retractions(db, entries)
