"""Tables of surgeons' results. They are confidential, so no analysts' view reads them."""

import sqlalchemy as sa

from monitoring.store.schema.base import metadata

surgeon_standings = sa.Table(
    "surgeon_standings",
    metadata,
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("standings", sa.LargeBinary, nullable=False),  # a Parquet file
)

# Holds the latest run only: earlier series are large, and nothing displays them.
surgeon_series = sa.Table(
    "surgeon_series",
    metadata,
    sa.Column("run", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("arrays", sa.LargeBinary, nullable=False),  # an `OutcomeSeries` as a .npz archive
)
