"""Stores a batch that is a decision about stored cases, and the revisions that follow from it."""

from datetime import date

import numpy as np

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.cohort import IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.rows import BATCH, HELD_AGAINST, REPLACES, Rows, count_rows, select_rows
from monitoring.intake.matching.revision_planner import set_revision_dates
from monitoring.intake.validation.keys import list_hospitals
from monitoring.store import batches, case_history
from monitoring.store.tables import Db


def build_decision_result(
    db: Db, state: BatchState, summary: str, rows: Rows, decision_date: date, actor: str
) -> BatchResult:
    batch_id = batches.get_last_batch_id(db) + 1
    counts = {"rows": count_rows(rows)}
    return BatchResult(
        batch_id, str(state), state, decision_date, actor, summary, list_hospitals(rows), counts
    )


class RevisionWriter:
    """Adds the batch `result`, and then up to `max_revision_count` revisions."""

    def __init__(
        self,
        db: Db,
        dictionary: Dictionary,
        result: BatchResult,
        max_revision_count: int,
        target_batch: int | None = None,
    ) -> None:
        self.db, self.dictionary, self.result = db, dictionary, result
        self.next_id = batches.add_batch(
            db, result, revision_count=max_revision_count, target_batch_id=target_batch
        )

    def append_revisions(self, rows: Rows, replaced_ids: IntArray) -> IntArray:
        """Store `rows` as replacing `replaced_ids`, where those are not 0. Return their ids."""
        rows = rows | {REPLACES: replaced_ids, HELD_AGAINST: np.zeros_like(replaced_ids)}
        set_revision_dates(self.db, rows, self.result.received)
        return self.append_dated_rows(rows, self.result.batch)

    def append_held_rows(self, rows: Rows, target_ids: IntArray) -> None:
        """Hold `rows` against `target_ids`. Each stays a row of the file that it came in."""
        rows = rows | {REPLACES: np.zeros_like(target_ids), HELD_AGAINST: target_ids}
        set_revision_dates(self.db, rows, self.result.received)
        for batch in np.unique(rows[BATCH]).tolist():
            self.append_dated_rows(select_rows(rows, rows[BATCH] == batch), batch)

    def append_dated_rows(self, rows: Rows, batch: int) -> IntArray:
        ids = case_history.append_revisions(self.db, self.dictionary, rows, batch, self.next_id)
        self.next_id += len(ids)
        return ids
