"""The table of comparisons between hospitals' outcomes and an independent register."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_minimum_check, metadata

COUNT_COLUMNS = ("matched", "unreported", "blank", "unconfirmed")

register_comparisons = sa.Table(
    "register_comparisons",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),  # of the register file's bytes
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("hospital", sa.Text, primary_key=True),
    sa.Column("loaded", sa.Date, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in COUNT_COLUMNS),
    *(make_minimum_check(name, 0) for name in COUNT_COLUMNS),
)
