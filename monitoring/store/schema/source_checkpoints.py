"""The table of what has been read from each source."""

import sqlalchemy as sa

from monitoring.store.schema.base import metadata

# File names and rows appear only as keyed hashes.
source_checkpoints = sa.Table(
    "source_checkpoints",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("item", sa.Text, primary_key=True),
    sa.Column("state", sa.JSON, nullable=False),
)
