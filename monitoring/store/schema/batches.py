"""Tables of the batches and their validation issues."""

import sqlalchemy as sa

from monitoring.domain.batch_results import BatchState, IssueAction
from monitoring.store.schema.base import make_enum_check, make_id_column, metadata

batches = sa.Table(
    "batches",
    metadata,
    make_id_column(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("received", sa.Date, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("hospitals", sa.JSON, nullable=False),
    sa.Column("counts", sa.JSON, nullable=False),
    sa.Column("digest", sa.Text, index=True),  # of the file's bytes
    sa.Column("rules", sa.Text),  # a digest of the dictionary used to parse the file
    sa.Column("about", sa.ForeignKey("batches.id")),  # the batch whose held rows this one decides
    # The highest revision id allocated so far, so that an erased id is never reused.
    sa.Column("last_revision", sa.Integer, nullable=False),
    make_enum_check("state", BatchState),
)

batch_issues = sa.Table(
    "batch_remarks",
    metadata,
    sa.Column("batch", sa.ForeignKey("batches.id"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("field", sa.Text, nullable=False),
    sa.Column("rule", sa.Text, nullable=False),
    sa.Column("remedy", sa.Text, nullable=False),
    sa.Column("lines", sa.JSON, nullable=False),
    make_enum_check("action", IssueAction),
)

sent_rows = sa.Table(
    "sent_rows",
    metadata,
    sa.Column("batch", sa.ForeignKey("batches.id"), primary_key=True, autoincrement=False),
    sa.Column("fields", sa.JSON, nullable=False),
    sa.Column("arrays", sa.LargeBinary, nullable=False),  # see store.sent_rows
)

# The lines of `batches.about` that a confirmation or a discard decided.
row_decisions = sa.Table(
    "row_decisions",
    metadata,
    sa.Column("batch", sa.ForeignKey("batches.id"), primary_key=True),
    sa.Column("line", sa.Integer, primary_key=True),
)

# The events that a file took back without a decision. A withdrawal recomputes every row.
retractions = sa.Table(
    "retractions",
    metadata,
    sa.Column("batch", sa.ForeignKey("batches.id"), primary_key=True),
    sa.Column("line", sa.Integer, primary_key=True),
    sa.Column("field", sa.Text, primary_key=True),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("received", sa.Date, nullable=False),
)
