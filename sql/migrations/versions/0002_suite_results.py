"""Add the expectation suites and their results."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "expectation_suites",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("expectations", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_expectation_suites")),
    )
    op.create_table(
        "suite_results",
        sa.Column("batch", sa.Integer(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("parameters", sa.JSON(), nullable=False),
        sa.Column("results", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["batch"], ["batches.id"], name=op.f("fk_suite_results_batch")),
        sa.ForeignKeyConstraint(
            ["suite"], ["expectation_suites.digest"], name=op.f("fk_suite_results_suite")
        ),
        sa.PrimaryKeyConstraint("batch", name=op.f("pk_suite_results")),
    )
