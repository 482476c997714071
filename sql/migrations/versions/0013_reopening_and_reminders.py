"""Add reopening, the end of a silence, structured replies, and submission reminders."""

import sqlalchemy as sa
from alembic import op

from monitoring.store.migration_operations import widen_enum_check
from monitoring.store.schema.base import build_enum_condition

revision = "0013"
down_revision = "0012"

REPLY_STATUSES = ("investigating", "correcting", "corrected", "data confirmed", "help requested")


def upgrade() -> None:
    widen_enum_check("incident_events", "action", "unsilenced", "reopened")
    with op.batch_alter_table("incident_events") as table:
        table.add_column(sa.Column("reply_status", sa.Text()))
        table.add_column(
            sa.Column("is_note_shared", sa.Boolean(), nullable=False, server_default=sa.false())
        )
        table.create_check_constraint(
            op.f("ck_incident_events_reply_status"),
            build_enum_condition("reply_status", REPLY_STATUSES),
        )
    op.create_table(
        "submission_reminders",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("hospital", sa.Text(), nullable=False),
        sa.Column("month", sa.Date(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("is_sent", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_submission_reminders")),
    )
