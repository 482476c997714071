"""Tables of the model registry and its predictions."""

from enum import StrEnum

import sqlalchemy as sa

from monitoring.store.schema.base import (
    make_enum_check,
    make_id_column,
    make_minimum_check,
    metadata,
)


class ModelAction(StrEnum):
    REGISTERED = "registered"
    MADE_LIVE = "made live"
    RETIRED = "retired"
    REJECTED = "rejected"
    MADE_BENCHMARK = "made benchmark"  # applies to the model, whichever version is live


model_versions = sa.Table(
    "model_versions",
    metadata,
    make_id_column(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("trained_from", sa.Date),
    sa.Column("trained_to", sa.Date),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("card", sa.JSON, nullable=False),
    sa.Column("artefact", sa.LargeBinary, nullable=False),
    sa.UniqueConstraint("name", "version"),
    make_minimum_check("version", 1),
)

model_events = sa.Table(
    "model_events",
    metadata,
    make_id_column(),
    sa.Column("model_version", sa.ForeignKey("model_versions.id"), nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("effective", sa.Date),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("at", sa.DateTime),
    make_enum_check("action", ModelAction),
)

retraining_decisions = sa.Table(
    "retraining_decisions",
    metadata,
    make_id_column(),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("as_of", sa.Date, nullable=False),
    sa.Column("inputs", sa.Text, nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("candidate", sa.Integer),
    sa.Column("promoted", sa.Boolean, nullable=False),
    sa.Column("comparison", sa.JSON(none_as_null=True)),
    sa.ForeignKeyConstraint(
        ["name", "candidate"], ["model_versions.name", "model_versions.version"]
    ),
)

predictions = sa.Table(
    "predictions",
    metadata,
    sa.Column("revision", sa.ForeignKey("revisions.id", ondelete="CASCADE")),
    sa.Column("model_version", sa.ForeignKey("model_versions.id")),
    sa.Column("risk", sa.Float),  # null if the model could not score the case
    sa.PrimaryKeyConstraint("revision", "model_version"),
    sqlite_with_rowid=False,
)
