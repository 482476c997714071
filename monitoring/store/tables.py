"""The connection type and the id allocation that all query modules share."""

import sqlalchemy as sa

# Other packages hold a connection only to pass it back to this one.
Db = sa.Connection


def get_next_id(db: Db, table: sa.Table) -> int:
    """Return the next id of `table`. Ids have no gaps, so a retried step gets the same ids.

    Call it inside a write transaction, which admits one writer at a time.
    """
    return (db.scalar(sa.select(sa.func.max(table.c.id))) or 0) + 1
