"""The table of attempts to remind a hospital's lead to send a month's cases."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_id_column, metadata

submission_reminders = sa.Table(
    "submission_reminders",
    metadata,
    make_id_column(),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("month", sa.Date, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("is_sent", sa.Boolean, nullable=False),
)
