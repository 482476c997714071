"""Binds a workspace to its database, with a marker file and a stored fingerprint.

Otherwise a missing or stale database URL would silently start an empty audit, or write one audit's
cases to another's database.
"""

import hmac
from pathlib import Path

from monitoring.domain.errors import DatabaseError
from monitoring.domain.files import write_atomically
from monitoring.domain.workspace import Workspace
from monitoring.store.schema.workspace import identity_table
from monitoring.store.tables import Db


def get_marker_path(workspace: Workspace) -> Path:
    """Return the path of the file that exists once `workspace` has a database."""
    return workspace.private_directory / "paired"


def require_no_existing_database(workspace: Workspace) -> None:
    if get_marker_path(workspace).exists():
        raise DatabaseError(
            "this database is missing or empty, but the workspace already has one: check "
            "RISKWATCH_DATABASE_URL, or use `riskwatch db move` or `riskwatch restore` "
            f"(to start again with no cases, delete {get_marker_path(workspace)})"
        )


def store_fingerprint(db: Db, workspace: Workspace) -> None:
    db.execute(identity_table.insert().values(workspace=_compute_fingerprint(workspace)))


def verify_fingerprint(db: Db, workspace: Workspace) -> None:
    """Raise if the database belongs to another workspace; otherwise ensure the marker exists."""
    if db.scalar(identity_table.select()) != _compute_fingerprint(workspace):
        raise DatabaseError(
            "the database belongs to another workspace: check RISKWATCH_DATABASE_URL, or restore "
            "the private/secret.key that it was made with"
        )
    if not get_marker_path(workspace).exists():
        write_atomically(get_marker_path(workspace), b"This workspace has a database.\n")


def _compute_fingerprint(workspace: Workspace) -> str:
    return hmac.new(workspace.secret_key, b"database pairing", "sha256").hexdigest()
