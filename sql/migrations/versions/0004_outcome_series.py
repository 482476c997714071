"""Add each run's chart series."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "outcome_series",
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f("fk_outcome_series_run")),
        sa.PrimaryKeyConstraint("run", "outcome", name=op.f("pk_outcome_series")),
    )
