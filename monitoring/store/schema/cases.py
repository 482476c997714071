"""Tables of the case revisions, their record layouts, and erasures."""

import sqlalchemy as sa

from monitoring.store.schema.base import make_enum_check, make_id_column, metadata

# The hospital of an "unplaced" revision is unknown.
REVISION_STATES = ("accepted", "quarantined", "excluded", "withdrawn", "unplaced")

revision_rows = sa.Table(
    "revisions",
    metadata,
    make_id_column(),
    sa.Column("batch", sa.ForeignKey("batches.id"), nullable=False),
    sa.Column("line", sa.Integer, nullable=False),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("case_key", sa.Text, nullable=False),
    sa.Column("operated", sa.Date, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("known", sa.Date, nullable=False),
    sa.Column("layout", sa.ForeignKey("layouts.id"), nullable=False),
    sa.Column("packed", sa.LargeBinary, nullable=False),  # see store.record_codec
    sa.Column("texts", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("faults", sa.Text),
    # Neither `replaces` nor `held_against` is a foreign key, since erasure deletes revisions.
    sa.Column("replaces", sa.Integer),
    sa.Column("replaced_on", sa.Date),
    # Set on a held row, which awaits confirmation while the revision with this id is current.
    # It is -1 if the row would be a new case.
    sa.Column("held_against", sa.Integer),
    make_enum_check("state", REVISION_STATES),
)

case_key_index = sa.Index("ix_revisions_case_key", revision_rows.c.case_key)

for _column in revision_rows.c["replaces", "held_against"]:
    _is_not_null = _column.is_not(None)
    sa.Index(
        f"ix_revisions_{_column.name}",
        _column,
        sqlite_where=_is_not_null,
        postgresql_where=_is_not_null,
    )

layouts = sa.Table(
    "layouts", metadata, make_id_column(), sa.Column("definition", sa.Text, nullable=False)
)

labels = sa.Table("labels", metadata, make_id_column(), sa.Column("label", sa.Text, nullable=False))

hospitals = sa.Table("hospitals", metadata, sa.Column("code", sa.Text, primary_key=True))

erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("tombstone", sa.Text, primary_key=True),
    sa.Column("batch", sa.ForeignKey("batches.id"), nullable=False),
)
