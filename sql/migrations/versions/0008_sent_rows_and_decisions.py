"""Record what each file sent, each decision about a held row, and the applied configuration."""

import sqlalchemy as sa
from alembic import op

from monitoring.store.migration_operations import widen_enum_check

revision = "0008"
down_revision = "0007"

# A confirmation stored a revision with the line number of each row that it confirmed.
COPY_CONFIRMATIONS = """
INSERT INTO row_decisions (batch, line)
SELECT DISTINCT batches.id, revisions.line
FROM batches JOIN revisions ON revisions.batch = batches.id
WHERE batches.state = 'confirmation' AND revisions.state <> 'withdrawn'
"""
# A discard covered every held row that had not been confirmed.
COPY_DISCARDS = """
INSERT INTO row_decisions (batch, line)
SELECT DISTINCT batches.id, revisions.line
FROM batches JOIN revisions ON revisions.batch = batches.about
WHERE batches.state = 'discard' AND revisions.held_against IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM row_decisions JOIN batches AS decisions ON decisions.id = row_decisions.batch
    WHERE decisions.about = revisions.batch AND row_decisions.line = revisions.line
)
"""


def upgrade() -> None:
    widen_enum_check("batches", "state", "restatement")
    op.create_table(
        "sent_rows",
        sa.Column("batch", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["batch"], ["batches.id"], name=op.f("fk_sent_rows_batch")),
        sa.PrimaryKeyConstraint("batch", name=op.f("pk_sent_rows")),
    )
    op.create_table(
        "row_decisions",
        sa.Column("batch", sa.Integer(), nullable=False),
        sa.Column("line", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["batch"], ["batches.id"], name=op.f("fk_row_decisions_batch")),
        sa.PrimaryKeyConstraint("batch", "line", name=op.f("pk_row_decisions")),
    )
    op.create_table(
        "configurations",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("last_batch", sa.Integer(), nullable=False),
        sa.Column("key_columns", sa.JSON(), nullable=False),
        sa.Column("rules_digest", sa.Text(), nullable=False),
        sa.Column("current_codes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_configurations")),
    )
    op.execute(COPY_CONFIRMATIONS)
    op.execute(COPY_DISCARDS)
