"""Tables of the queued messages and their delivery attempts."""

from enum import StrEnum

import sqlalchemy as sa

from monitoring.store.schema.base import (
    make_enum_check,
    make_id_column,
    metadata,
)


class DeliveryResult(StrEnum):
    # Results of one attempt on one route:
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    # Later updates to the alert that the message opened on a pager route:
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"
    # Terminal results for the whole message:
    DELIVERED = "delivered"
    OVERTAKEN = "overtaken"  # the incident was closed or acknowledged before delivery


messages = sa.Table(
    "messages",
    metadata,
    make_id_column(),
    sa.Column("incident", sa.ForeignKey("incidents.id"), nullable=False),
    sa.Column("audience", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("queued", sa.DateTime, nullable=False),
    sa.UniqueConstraint("incident", "audience", "reason"),
)

message_attempts = sa.Table(
    "message_attempts",
    metadata,
    make_id_column(),
    sa.Column("message", sa.ForeignKey("messages.id"), nullable=False, index=True),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("result", sa.Text, nullable=False),
    sa.Column("at", sa.DateTime, nullable=False),
    make_enum_check("result", DeliveryResult),
)

live_runs = sa.Table(
    "live_runs",
    metadata,
    sa.Column("id", sa.ForeignKey("runs.id"), primary_key=True, autoincrement=False),
    sa.Column("finished", sa.DateTime, nullable=False),
)
