"""Tables of the portal's users, their credentials and the access log."""

from enum import StrEnum
from typing import Literal, get_args

import sqlalchemy as sa

from monitoring.store.schema.base import (
    make_enum_check,
    make_id_column,
    metadata,
)

# A pending credential shows that the password was right, and that a one-time code is still due.
CredentialKind = Literal["session", "token", "pending"]


class Role(StrEnum):
    OPERATOR = "operator"
    LEAD = "lead"
    ON_CALL = "on-call"
    SURGEON = "surgeon"


users = sa.Table(
    "users",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("hospital", sa.Text, nullable=False),
    sa.Column("password_hash", sa.Text, nullable=False),
    sa.Column("surgeon", sa.Text, nullable=False, server_default=""),
    # The issuer and subject of a single sign-on account, which has no password hash.
    sa.Column("identity", sa.Text, nullable=False, server_default=""),
    sa.Column("code_salt", sa.Text, nullable=False, server_default=""),  # empty if codes are off
    sa.Column("code_step", sa.Integer, nullable=False, server_default="0"),  # of the last code used
    make_enum_check("role", Role),
    sa.CheckConstraint("role <> 'lead' OR hospital <> ''", name="hospital"),
)

credentials = sa.Table(
    "credentials",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("holder", sa.ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("expires", sa.DateTime, nullable=False),
    make_enum_check("kind", get_args(CredentialKind)),
)

sign_in_attempts = sa.Table(
    "sign_in_attempts",
    metadata,
    make_id_column(),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("account_digest", sa.Text, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
)

access_log_table = sa.Table(
    "access_log",
    metadata,
    make_id_column(),
    sa.Column("at", sa.DateTime, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
)
