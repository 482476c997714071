"""Tables of the Great Expectations suites, and each file's result against one."""

import sqlalchemy as sa

from monitoring.store.schema.base import metadata

suites = sa.Table(
    "expectation_suites",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),  # of `expectations`
    sa.Column("expectations", sa.JSON, nullable=False),
)

suite_results = sa.Table(
    "suite_results",
    metadata,
    sa.Column("batch", sa.ForeignKey("batches.id"), primary_key=True),
    sa.Column("suite", sa.ForeignKey("expectation_suites.digest"), nullable=False),
    sa.Column("parameters", sa.JSON, nullable=False),
    sa.Column("results", sa.JSON, nullable=False),  # the fields of each ExpectationResult, as lists
)
