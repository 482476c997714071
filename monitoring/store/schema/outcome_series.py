"""The table of each run's chart series."""

import sqlalchemy as sa

from monitoring.store.schema.base import metadata

outcome_series = sa.Table(
    "outcome_series",
    metadata,
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("arrays", sa.LargeBinary, nullable=False),  # an `OutcomeSeries` as a .npz archive
)
