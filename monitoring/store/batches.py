"""Batches: each file received, and each decision about stored cases, with its report."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import date

import sqlalchemy as sa

from monitoring.domain.batch_results import BatchResult, BatchState, IssueAction, ValidationIssue
from monitoring.store.configurations import get_current_codes
from monitoring.store.decisions import get_withdrawals
from monitoring.store.schema.batches import batch_issues, batches
from monitoring.store.tables import Db

_BATCH_RESULTS_QUERY = sa.select(
    batches.c.id, *(batches.c[field.name] for field in fields(BatchResult)[1:])
).order_by(batches.c.id)


def add_batch(
    db: Db,
    batch_result: BatchResult,
    issues: Sequence[ValidationIssue] = (),
    *,
    revision_count: int = 0,
    digest: str | None = None,
    dictionary_digest: str | None = None,
    target_batch_id: int | None = None,
) -> int:
    """Insert a batch, and return the first of the `revision_count` ids reserved for it."""
    last_revision_id = get_last_revision_id(db)
    values = asdict(batch_result) | {
        "digest": digest,
        "rules": dictionary_digest,
        "about": target_batch_id,
    }
    values |= {"id": values.pop("batch"), "last_revision": last_revision_id + revision_count}
    db.execute(batches.insert(), values)
    issues_by_severity = sorted(issues, key=lambda issue: list(IssueAction).index(issue.action))
    rows = [
        (
            batch_result.batch,
            position,
            str(issue.action),
            issue.column,
            issue.rule,
            issue.remedy,
            list(issue.rows),
        )
        for position, issue in enumerate(issues_by_severity)
    ]
    if rows:
        db.execute(
            batch_issues.insert(),
            [dict(zip(batch_issues.c.keys(), row, strict=True)) for row in rows],
        )
    return last_revision_id + 1


def get_last_revision_id(db: Db) -> int:
    return db.scalar(sa.select(sa.func.max(batches.c.last_revision))) or 0


def get_last_batch_id(db: Db) -> int:
    return db.scalar(sa.select(sa.func.max(batches.c.id))) or 0


def get_batch(db: Db, batch_id: int) -> BatchResult | None:
    matches = _query_batch_results(db, batches.c.id == batch_id) if 0 < batch_id < 2**31 else []
    return matches[0] if matches else None


def list_batches(db: Db, as_of: date | None = None) -> list[BatchResult]:
    """Return the batches received on or before `as_of`, oldest first."""
    return _query_batch_results(db, batches.c.received <= (as_of or date.max))


def find_batches_by_digest(
    db: Db, digest: str, dictionary_digest: str | None = None
) -> list[BatchResult]:
    """Return the batches, unless withdrawn, with `digest` and any given `dictionary_digest`."""
    matches = _query_batch_results(
        db,
        batches.c.digest == digest,
        *([batches.c.rules == dictionary_digest] if dictionary_digest else []),
    )
    withdrawals = get_withdrawals(db) if matches else {}
    return [batch_result for batch_result in matches if batch_result.batch not in withdrawals]


def list_batch_ids(db: Db, *states: BatchState) -> list[int]:
    return list(db.scalars(sa.select(batches.c.id).where(batches.c.state.in_(states))))


def list_validation_issues(db: Db, batch_id: int) -> list[ValidationIssue]:
    """Return the validation issues of `batch_id`, most severe first."""
    query = (
        batch_issues.select()
        .where(batch_issues.c.batch == batch_id)
        .order_by(batch_issues.c.position)
    )
    return [
        ValidationIssue(IssueAction(action), *other_values)
        for _, _, action, *other_values in db.execute(query)
    ]


def _query_batch_results(db: Db, *conditions: sa.ColumnElement[bool]) -> list[BatchResult]:
    rows = db.execute(_BATCH_RESULTS_QUERY.where(*conditions)).all()
    current_codes = get_current_codes(db) if rows else {}
    return [
        BatchResult(
            batch_id,
            name,
            BatchState(state),
            received,
            actor,
            summary,
            sorted({current_codes.get(code, code) for code in hospitals}),
            counts,
        )
        for batch_id, name, state, received, actor, summary, hospitals, counts in rows
    ]
