"""Tables of the incidents and their events."""

from enum import StrEnum

import sqlalchemy as sa

from monitoring.domain.findings import Cause, ScopeLevel, Severity
from monitoring.store.schema.base import (
    make_enum_check,
    make_id_column,
    metadata,
)


class IncidentAction(StrEnum):
    FOUND = "found"
    CLEARED = "cleared"
    REVISED = "revised"  # the data behind its finding changed
    ACKNOWLEDGED = "acknowledged"
    SILENCED = "silenced"
    UNSILENCED = "unsilenced"
    RESOLVED = "resolved"
    REOPENED = "reopened"
    REPLIED = "replied"


class ReplyStatus(StrEnum):
    """The part of a reply that cannot contain patient data, so that on-call staff may read it."""

    INVESTIGATING = "investigating"
    CORRECTING = "correcting"
    CORRECTED = "corrected"
    DATA_CONFIRMED = "data confirmed"
    HELP_REQUESTED = "help requested"


incident_rows = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("topic", sa.Text, nullable=False),
    sa.Column("monitored", sa.Boolean, nullable=False),
    sa.Column("scope_level", sa.Text, nullable=False),
    sa.Column("scope_code", sa.Text, nullable=False),
    make_enum_check("cause", Cause),
    make_enum_check("scope_level", ScopeLevel),
)

incident_events = sa.Table(
    "incident_events",
    metadata,
    make_id_column(),
    sa.Column("incident", sa.ForeignKey("incidents.id"), nullable=False, index=True),
    sa.Column("action", sa.Text, nullable=False, index=True),
    sa.Column("as_of", sa.Date, nullable=False),
    sa.Column("run", sa.Integer, nullable=False),  # no foreign key: it may be the next run
    sa.Column("severity", sa.Text),
    sa.Column("finding", sa.JSON(none_as_null=True)),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("until", sa.Date),
    sa.Column("at", sa.DateTime),
    sa.Column("reply_status", sa.Text),
    sa.Column("is_note_shared", sa.Boolean, nullable=False, server_default=sa.false()),
    make_enum_check("reply_status", ReplyStatus),
    make_enum_check("action", IncidentAction),
    make_enum_check("severity", Severity),
    sa.CheckConstraint("(severity IS NULL) = (finding IS NULL)", name="finding"),
)
