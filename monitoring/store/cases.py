"""Case revisions. A case's current revision is the one that no other replaces."""

from collections.abc import Collection, Iterable
from datetime import date
from typing import TYPE_CHECKING

import sqlalchemy as sa

from monitoring.domain.batch_results import VOID_REASON, BatchState
from monitoring.domain.dictionary import Dictionary
from monitoring.store.configurations import get_current_codes, list_equivalent_codes
from monitoring.store.decisions import get_withdrawals
from monitoring.store.schema.batches import batches, row_decisions
from monitoring.store.schema.cases import erasures, hospitals, revision_rows
from monitoring.store.tables import Db

if TYPE_CHECKING:
    import pandas as pd

INCLUDED_STATES = ("accepted", "quarantined")

_revision = revision_rows.c
_later_revision = revision_rows.alias("later").c
_REPLACED_IDS_QUERY = sa.select(_later_revision.replaces).where(
    _later_revision.replaces.is_not(None)
)


def load_revisions(
    db: Db,
    dictionary: Dictionary,
    *,
    since: date | None = None,
    until: date | None = None,
    last_batch: int | None = None,
    columns: Iterable[str] | None = None,
    hospital: str | None = None,
) -> pd.DataFrame:
    """Return the accepted and quarantined revisions in a date range, by operation date.

    The cases as of a date are those with `_known <= date` and not `_superseded <= date`.
    """
    from monitoring.store import case_frames

    conditions: list[sa.ColumnElement[bool]] = [
        _revision.state.in_(INCLUDED_STATES),
        _revision.held_against.is_(None),
    ]
    conditions += [_revision.operated >= since] if since else []
    conditions += [_revision.operated <= until] if until else []
    current_codes = get_current_codes(db, last_batch)
    if hospital is not None:
        conditions.append(_revision.hospital.in_(list_equivalent_codes(hospital, current_codes)))
    return case_frames.load_case_frame(
        db, dictionary, conditions, current_codes, last_batch, columns
    )


def get_operation_date_range(db: Db) -> tuple[date, date] | None:
    """Return the first and last operation dates among current cases, or None."""
    query = (
        sa.select(_revision.operated)
        .where(_revision.state.in_(INCLUDED_STATES), *build_current_filters())
        .limit(1)
    )
    first_date, last_date = (
        db.scalar(query.order_by(ordering))
        for ordering in (_revision.operated, _revision.operated.desc())
    )
    return (first_date, last_date) if first_date and last_date else None


def build_current_filters(
    as_of: date | None = None, last_batch: int | None = None
) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions that select current revisions."""
    replaced_ids = _REPLACED_IDS_QUERY
    conditions: list[sa.ColumnElement[bool]] = [_revision.held_against.is_(None)]
    if as_of:
        replaced_ids = replaced_ids.where(_later_revision.replaced_on <= as_of)
        conditions.append(_revision.known <= as_of)
    if last_batch is not None:
        replaced_ids = replaced_ids.where(_later_revision.batch <= last_batch)
        conditions.append(_revision.batch <= last_batch)
    return [*conditions, _revision.id.not_in(replaced_ids)]


def build_held_filters(withdrawn_batches: Iterable[int]) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions that select undecided held rows whose case is unchanged."""
    withdrawn_batch_ids = list(withdrawn_batches)
    is_discarded = sa.exists().where(
        batches.c.about == _revision.batch,
        batches.c.state == BatchState.DISCARD,
        batches.c.id.not_in(withdrawn_batch_ids),
        row_decisions.c.batch == batches.c.id,
        row_decisions.c.line == _revision.line,
    )
    # A row held against another key is obsolete once a later revision exists under its own key.
    is_superseded = sa.exists().where(
        _later_revision.case_key == _revision.case_key,
        _later_revision.hospital == _revision.hospital,
        _later_revision.held_against.is_(None),
        _later_revision.id > _revision.id,
    )
    return [
        _revision.held_against.is_not(None),
        _revision.held_against.not_in(_REPLACED_IDS_QUERY),
        _revision.batch.not_in(withdrawn_batch_ids),
        ~is_discarded,
        ~is_superseded,
    ]


def get_held_line_numbers(db: Db) -> dict[int, list[int]]:
    """Return the line numbers of the rows awaiting confirmation, by batch id."""
    lines_by_batch: dict[int, list[int]] = {}
    for batch_id, line in sorted(
        db.execute(
            sa.select(_revision.batch, _revision.line).where(
                *build_held_filters(get_withdrawals(db))
            )
        )
    ):
        lines_by_batch.setdefault(batch_id, []).append(line)
    return lines_by_batch


def list_hospital_codes(db: Db) -> list[str]:
    return sorted(db.scalars(sa.select(hospitals.c.code)).all())


def delete_unused_hospital_codes(db: Db, codes: Collection[str]) -> None:
    """Forget those of `codes` that have no case left, so that they are unknown if sent again."""
    used_codes = sa.select(_revision.hospital).where(
        _revision.hospital.in_(codes),
        _revision.reason.is_distinct_from(VOID_REASON),
        *build_current_filters(),
    )
    unused_codes = set(codes).difference(db.scalars(used_codes.distinct()))
    db.execute(hospitals.delete().where(hospitals.c.code.in_(unused_codes)))


def list_case_keys(db: Db) -> list[tuple[str, str]]:
    """Return the (hospital, key) of every stored case and held row."""
    query = sa.select(_revision.hospital, _revision.case_key).distinct()
    return [(hospital, key) for hospital, key in db.execute(query)]


def get_tombstones(db: Db) -> set[str]:
    return set(db.scalars(sa.select(erasures.c.tombstone)))


def erase_revisions(
    db: Db, batch_id: int, ids: Collection[int], new_tombstones: Collection[str]
) -> None:
    """Delete the revisions in `ids`, their predictions, and any placeholders they replaced."""
    ids_to_delete = set(ids)
    replaced, same_case = revision_rows.alias("replaced"), revision_rows.alias("same_case")
    replaced_cases = sa.select(same_case.c.id).where(
        replaced.c.id == _revision.replaces,
        same_case.c.case_key == replaced.c.case_key,
        same_case.c.hospital == replaced.c.hospital,
    )
    while (
        replaced_ids := set(db.scalars(replaced_cases.where(_revision.id.in_(ids_to_delete))))
        - ids_to_delete
    ):
        ids_to_delete |= replaced_ids
    db.execute(
        revision_rows.delete().where(
            _revision.id.in_(ids_to_delete) | _revision.held_against.in_(ids_to_delete)
        )
    )
    for tombstone in set(new_tombstones) - get_tombstones(db):
        db.execute(erasures.insert().values(tombstone=tombstone, batch=batch_id))


def purge_deleted_rows(engine: sa.Engine) -> None:
    """Remove the copies of deleted rows that the database keeps in its own files."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        is_sqlite = db.dialect.name == "sqlite"
        db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)" if is_sqlite else "VACUUM")
