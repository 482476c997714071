"""Add surgeons' results, and the surgeon's portal role."""

import sqlalchemy as sa
from alembic import op

from monitoring.store.migration_operations import widen_enum_check

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "surgeon_standings",
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("standings", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f("fk_surgeon_standings_run")),
        sa.PrimaryKeyConstraint("run", name=op.f("pk_surgeon_standings")),
    )
    op.create_table(
        "surgeon_series",
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f("fk_surgeon_series_run")),
        sa.PrimaryKeyConstraint("run", "outcome", name=op.f("pk_surgeon_series")),
    )
    op.add_column("users", sa.Column("surgeon", sa.Text(), nullable=False, server_default=""))
    widen_enum_check("users", "role", "surgeon")
