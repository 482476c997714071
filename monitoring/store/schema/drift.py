"""Tables of each run's drift, and of its estimates for cases with pending outcomes."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_id_column, metadata


def _make_scope_columns() -> list[sa.Column[int] | sa.Column[str]]:
    return [
        sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("hospital", sa.Text, primary_key=True),  # empty for the country
    ]


# Names are stored once, because a national run has thousands of distances.
drift_variables = sa.Table(
    "drift_variables",
    metadata,
    make_id_column(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("method", sa.Text, nullable=False),
)

# A column that allows NULL without a stated reason is NULL for runs by release 0.1.0.
drift_summaries = sa.Table(
    "drift_summaries",
    metadata,
    *_make_scope_columns(),
    sa.Column("cases", sa.Integer),
    sa.Column("reference", sa.Text),  # "hospital" or "country"
    # NULL if there are too few cases.
    sa.Column("overall_distance", sa.Float),
    sa.Column("overall_low", sa.Float),
    sa.Column("overall_high", sa.Float),
)

drift_distances = sa.Table(
    "drift_distances",
    metadata,
    *_make_scope_columns(),
    sa.Column("variable", sa.ForeignKey("drift_variables.id"), primary_key=True),
    sa.Column("n", sa.Integer),
    *(
        sa.Column(name, sa.Float)
        for name in ("distance", "low", "high", "sampling_error", "effect")
    ),
    sa.Column("note", sa.Text, nullable=False),  # why `distance` is NULL
    sqlite_with_rowid=False,
)

# Written after a live run. The values are NULL where the model has no SHAP value.
drift_importance = sa.Table(
    "drift_importance",
    metadata,
    *_make_scope_columns(),
    sa.Column("variable", sa.Text, primary_key=True),
    sa.Column("importance", sa.Float),
    sa.Column("reference_importance", sa.Float),
)

pending_estimates = sa.Table(
    "pending_estimates",
    metadata,
    *_make_scope_columns(),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("n", sa.Integer, nullable=False),
    sa.Column("expected", sa.Float, nullable=False),
    sa.Column("estimated_auc", sa.Float),
    sa.Column("estimated_cem", sa.Float),
)
