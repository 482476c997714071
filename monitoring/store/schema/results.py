"""Tables of each run's standings and metrics."""

import sqlalchemy as sa

from monitoring.domain.findings import Verdict
from monitoring.store.schema.base import make_enum_check, make_minimum_check, metadata

_FLOAT_COLUMNS = (
    "observed",
    "expected",
    "oe",
    "oe_low",
    "oe_high",
    "oe_missing_as_none",
    "oe_missing_as_events",
    "cusum",
    "cusum_limit",
    "cusum_better",
    "effect",
    "effect_low",
    "effect_high",
    "detectable_odds_ratio",
)

hospital_standings = sa.Table(
    "standings",
    metadata,
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("hospital", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("verdict", "reason", "funnel_band")),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("n", "missing", "pending")),
    *(sa.Column(name, sa.Float) for name in _FLOAT_COLUMNS),
    sa.Column("since", sa.Date),
    # Whether the hospital's data set the national level, and whether its result can be published.
    sa.Column("is_reference", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("is_reliable", sa.Boolean, nullable=False, server_default=sa.true()),
    make_enum_check("verdict", Verdict),
    *(make_minimum_check(name, 0) for name in ("n", "missing", "pending")),
)

metrics = sa.Table(
    "metrics",
    metadata,
    sa.Column("run", sa.Integer, nullable=False),
    sa.Column("month", sa.Date, nullable=False),  # the first day of the window's last month
    sa.Column("window", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("value", sa.Float),
    sa.Column("low", sa.Float),
    sa.Column("high", sa.Float),
    sa.Column("n", sa.Integer, nullable=False),
    sa.Column("events", sa.Integer),
    sa.Column("note", sa.Text, nullable=False),
    sa.PrimaryKeyConstraint("run", "model", "window", "month", "hospital", "metric"),
    sa.ForeignKeyConstraint(["model", "run"], ["measurements.model", "measurements.run"]),
    sa.CheckConstraint("n >= 0 AND events BETWEEN 0 AND n", name="n"),
    sqlite_with_rowid=False,
)

# A row is appended whenever a hospital-month's counts change.
monthly_counts = sa.Table(
    "tallies",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("month", sa.Date, primary_key=True),
    sa.Column("hospital", sa.Text, primary_key=True),
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("n", sa.Integer, nullable=False),
    sa.Column("observed", sa.Float, nullable=False),
    sa.Column("expected", sa.Float, nullable=False),
    sa.Column("missing", sa.Integer, nullable=False),
    sa.Column("pending", sa.Integer, nullable=False),
    sa.ForeignKeyConstraint(["model", "run"], ["measurements.model", "measurements.run"]),
    *(make_minimum_check(name, 0) for name in ("n", "missing", "pending")),
)

measurements = sa.Table(
    "measurements",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.ForeignKeyConstraint(
        ["model", "version"], ["model_versions.name", "model_versions.version"]
    ),
)
