"""Tables of the monitoring runs and their report editions."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_id_column, metadata

runs = sa.Table(
    "runs",
    metadata,
    make_id_column(),
    sa.Column("as_of", sa.Date, nullable=False, index=True),
    sa.Column("monitor_from", sa.Date, nullable=False),
    sa.Column("last_batch", sa.Integer, nullable=False),
    sa.Column("last_model_event", sa.Integer, nullable=False),
    sa.Column("live", sa.Boolean, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("release", sa.Text, nullable=False),
)

editions = sa.Table(
    "editions",
    metadata,
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True, autoincrement=False),
    sa.Column("previous_run", sa.ForeignKey("runs.id")),
    sa.Column("smallest_public_count", sa.Integer, nullable=False),
)
