"""The source batch and line of each case, so that a hospital can find it in its records."""

from collections.abc import Collection

import sqlalchemy as sa

from monitoring.store.configurations import get_current_codes, list_equivalent_codes
from monitoring.store.schema.cases import revision_rows
from monitoring.store.tables import Db


def get_source_lines(
    db: Db, hospital: str, revision_ids: Collection[int]
) -> dict[int, tuple[int, int]]:
    """Return (batch id, line) by revision id. Erased revisions are omitted."""
    columns, requested_ids = revision_rows.c, set(revision_ids)
    in_id_range = columns.id.between(min(requested_ids, default=0), max(requested_ids, default=0))
    codes = list_equivalent_codes(hospital, get_current_codes(db))
    query = sa.select(columns.id, columns.batch, columns.line).where(
        columns.hospital.in_(codes), in_id_range
    )
    return {
        revision_id: (batch_id, line)
        for revision_id, batch_id, line in db.execute(query)
        if revision_id in requested_ids
    }
