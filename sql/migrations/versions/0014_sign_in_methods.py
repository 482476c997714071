"""Add single sign-on identities, one-time codes and shared sign-in limits."""

import sqlalchemy as sa
from alembic import op

from monitoring.store.migration_operations import widen_enum_check

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("users", sa.Column("identity", sa.Text(), nullable=False, server_default=""))
    op.add_column("users", sa.Column("code_salt", sa.Text(), nullable=False, server_default=""))
    op.add_column("users", sa.Column("code_step", sa.Integer(), nullable=False, server_default="0"))
    widen_enum_check("credentials", "kind", "pending")
    op.create_table(
        "sign_in_attempts",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("account_digest", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_sign_in_attempts")),
    )
