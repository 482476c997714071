"""The table of the configurations that stored cases have been brought into line with."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_id_column, metadata

configurations = sa.Table(
    "configurations",
    metadata,
    make_id_column(),
    sa.Column("last_batch", sa.Integer, nullable=False),  # it applies from this data cut-off
    sa.Column("key_columns", sa.JSON, nullable=False),
    sa.Column("rules_digest", sa.Text, nullable=False),
    sa.Column("current_codes", sa.JSON, nullable=False),  # by former hospital code
)
