"""Decisions about batches and their held rows. A decision can be withdrawn like any batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import sqlalchemy as sa

from monitoring.domain.batch_results import BatchState
from monitoring.store.schema.batches import batches, row_decisions
from monitoring.store.tables import Db

_batch = batches.c


@dataclass(frozen=True)
class RowDecision:
    batch: int  # of the held row
    line: int
    is_confirmed: bool
    actor: str
    decided_on: date
    decision_batch: int


def add_row_decisions(db: Db, decision_batch: int, lines: Iterable[int]) -> None:
    db.execute(row_decisions.insert(), [{"batch": decision_batch, "line": line} for line in lines])


def list_row_decisions(
    db: Db, batch_id: int | None = None, *, withdrawn_batches: Iterable[int] | None = None
) -> list[RowDecision]:
    """Return the decisions in force about the held rows of `batch_id`, or of every batch."""
    if withdrawn_batches is None:
        withdrawn_batches = get_withdrawals(db)
    query = (
        sa.select(row_decisions.c.line, *_batch["about", "state", "actor", "received", "id"])
        .join_from(row_decisions, batches)
        .where(_batch.id.not_in(list(withdrawn_batches)))
        .order_by(_batch.about, row_decisions.c.line, _batch.id)
    )
    if batch_id is not None:
        query = query.where(_batch.about == batch_id)
    return [
        RowDecision(target, line, state == BatchState.CONFIRMATION, actor, received, decision_batch)
        for line, target, state, actor, received, decision_batch in db.execute(query)
    ]


def get_target_batches(db: Db) -> dict[int, int]:
    """Return, for each decision about another batch, that batch's id."""
    query = sa.select(_batch.id, _batch.about).where(_batch.about.is_not(None))
    return dict(db.execute(query).all())


def get_withdrawals(db: Db, planned: tuple[int, int] | None = None) -> dict[int, int]:
    """Return the withdrawal in force for each withdrawn batch, by the withdrawn batch's id.

    `planned` is the id and the target of a withdrawal that is not stored yet.
    """
    query = sa.select(_batch.id, _batch.about).where(
        _batch.state == BatchState.WITHDRAWAL, _batch.about.is_not(None)
    )
    withdrawals = {planned[1]: planned[0]} if planned else {}
    for withdrawal, target in db.execute(query.order_by(_batch.id.desc())):
        if withdrawal not in withdrawals:
            withdrawals[target] = withdrawal
    return withdrawals
