"""Add the yearly outlier review."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "outlier_reviews",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("first_day", sa.Date(), nullable=False),
        sa.Column("last_day", sa.Date(), nullable=False),
        sa.Column("policy", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outlier_reviews")),
    )
    op.create_table(
        "outlier_analyses",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("review", sa.Integer(), nullable=False),
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("context", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["review"], ["outlier_reviews.id"], name=op.f("fk_outlier_analyses_review")
        ),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f("fk_outlier_analyses_run")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outlier_analyses")),
    )
    op.create_table(
        "outlier_closures",
        sa.Column("review", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("is_signed_off", sa.Boolean(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["review"], ["outlier_reviews.id"], name=op.f("fk_outlier_closures_review")
        ),
        sa.PrimaryKeyConstraint("review", name=op.f("pk_outlier_closures")),
    )
    op.create_table(
        "outlier_events",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("review", sa.Integer(), nullable=False),
        sa.Column("hospital", sa.Text(), nullable=False),
        sa.Column("analysis", sa.Integer(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("due", sa.Date(), nullable=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("letter", sa.Text(), nullable=False),
        sa.CheckConstraint(
            "stage = 'notification' OR stage = 'data-check' OR stage = 're-analysis' OR stage = "
            "'response' OR stage = 'decision' OR stage = 'confirmed' OR stage = 'dismissed'",
            name=op.f("ck_outlier_events_stage"),
        ),
        sa.ForeignKeyConstraint(
            ["analysis"], ["outlier_analyses.id"], name=op.f("fk_outlier_events_analysis")
        ),
        sa.ForeignKeyConstraint(
            ["review"], ["outlier_reviews.id"], name=op.f("fk_outlier_events_review")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outlier_events")),
    )
    op.create_table(
        "outlier_results",
        sa.Column("analysis", sa.Integer(), nullable=False),
        sa.Column("hospital", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("missing", sa.Integer(), nullable=False),
        sa.Column("absent", sa.Integer(), nullable=False),
        sa.Column("observed", sa.Integer(), nullable=False),
        sa.Column("expected", sa.Double(), nullable=False),
        sa.Column("oe", sa.Double(), nullable=True),
        sa.Column("oe_low", sa.Double(), nullable=True),
        sa.Column("oe_high", sa.Double(), nullable=True),
        sa.Column("is_reliable", sa.Boolean(), nullable=False),
        sa.CheckConstraint(
            "result = 'alarm level' OR result = 'non-participation' OR result = 'repeat alert "
            "level' OR result = 'alert level' OR result = 'positive outlier' OR result = 'data "
            "incomplete' OR result = 'not an outlier' OR result = 'too few cases'",
            name=op.f("ck_outlier_results_result"),
        ),
        sa.ForeignKeyConstraint(
            ["analysis"], ["outlier_analyses.id"], name=op.f("fk_outlier_results_analysis")
        ),
        sa.PrimaryKeyConstraint("analysis", "hospital", name=op.f("pk_outlier_results")),
    )
    op.create_table(
        "outlier_reminders",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("event", sa.Integer(), nullable=False),
        sa.Column("scheduled", sa.Date(), nullable=False),
        sa.Column("route", sa.Text(), nullable=False),
        sa.Column("is_sent", sa.Boolean(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["event"], ["outlier_events.id"], name=op.f("fk_outlier_reminders_event")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_outlier_reminders")),
    )
    with op.batch_alter_table("outlier_reminders", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_outlier_reminders_event"), ["event"], unique=False)
