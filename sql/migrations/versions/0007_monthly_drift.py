"""Store drift for every hospital and month end, and estimates for pending cases."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "drift_variables",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_drift_variables")),
    )
    _create_run_table(
        "drift_summaries",
        sa.Column("cases", sa.Integer()),
        sa.Column("reference", sa.Text()),
        *_make_float_columns("overall_distance", "overall_low", "overall_high"),
    )
    _create_run_table(
        "drift_distances",
        sa.Column("variable", sa.Integer(), nullable=False),
        sa.Column("n", sa.Integer()),
        *_make_float_columns("distance", "low", "high", "sampling_error", "effect"),
        sa.Column("note", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["variable"], ["drift_variables.id"], name=op.f("fk_drift_distances_variable")
        ),
        key=("variable",),
        sqlite_with_rowid=False,
    )
    _create_run_table(
        "drift_importance",
        sa.Column("variable", sa.Text(), nullable=False),
        *_make_float_columns("importance", "reference_importance"),
        key=("variable",),
    )
    _create_run_table(
        "pending_estimates",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("expected", sa.Float(), nullable=False),
        *_make_float_columns("estimated_auc", "estimated_cem"),
        key=("model",),
    )
    op.execute(
        "INSERT INTO drift_variables (id, name, method) "
        "SELECT row_number() OVER (ORDER BY variable, method), variable, method "
        "FROM (SELECT DISTINCT variable, method FROM drift) AS names"
    )
    op.execute(
        "INSERT INTO drift_summaries (run, hospital) SELECT DISTINCT run, hospital FROM drift"
    )
    op.execute(
        "INSERT INTO drift_distances (run, hospital, variable, distance, effect, note) "
        "SELECT d.run, d.hospital, v.id, d.distance, d.effect, d.note FROM drift d "
        "JOIN drift_variables v ON v.name = d.variable AND v.method = d.method"
    )
    op.execute(
        "INSERT INTO drift_importance (run, hospital, variable, importance, reference_importance) "
        "SELECT run, hospital, variable, importance, reference_importance FROM drift"
    )
    op.drop_table("drift")


def _make_float_columns(*names: str) -> list[sa.Column[float]]:
    return [sa.Column(name, sa.Float()) for name in names]


def _create_run_table(
    name: str, *items: sa.schema.SchemaItem, key: tuple[str, ...] = (), **options: bool
) -> None:
    """Create a table whose primary key is `run`, `hospital` and the columns in `key`."""
    op.create_table(
        name,
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("hospital", sa.Text(), nullable=False),
        *items,
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f(f"fk_{name}_run")),
        sa.PrimaryKeyConstraint("run", "hospital", *key, name=op.f(f"pk_{name}")),
        **options,
    )
