"""What has been read from each source. It is restored together with the cases that it describes."""

from typing import Any

import sqlalchemy as sa

from monitoring.store.schema.source_checkpoints import source_checkpoints
from monitoring.store.tables import Db

type Checkpoint = dict[str, Any]

_checkpoint = source_checkpoints.c


def load_checkpoints(db: Db, source_name: str) -> dict[str, Checkpoint]:
    """Return the checkpoint of each file or query of `source_name`, by its key."""
    query = sa.select(_checkpoint.item, _checkpoint.state).where(_checkpoint.source == source_name)
    return {row.item: row.state for row in db.execute(query)}


def save_checkpoint(db: Db, source_name: str, key: str, checkpoint: Checkpoint) -> None:
    db.execute(
        source_checkpoints.delete().where(
            _checkpoint.source == source_name, _checkpoint.item == key
        )
    )
    db.execute(
        source_checkpoints.insert(), {"source": source_name, "item": key, "state": checkpoint}
    )
