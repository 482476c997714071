"""Resolves a task's workspace, database and as-of date from the Airflow configuration."""

import os
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from airflow.sdk import Connection, Variable
from airflow.sdk.exceptions import AirflowNotFoundException

from monitoring.domain.credentials import Credentials
from monitoring.domain.errors import ConfigurationError

if TYPE_CHECKING:
    from monitoring.domain.workspace import Workspace
    from monitoring.store.database import Store

CONNECTION_ID = "riskwatch"


def open_task_workspace() -> Workspace:
    from monitoring.domain.workspace import Workspace

    workspace_directory = os.environ.get("RISKWATCH_WORKSPACE") or Variable.get(
        "riskwatch_workspace", None
    )
    if not workspace_directory:
        raise ConfigurationError(
            "set the Airflow variable riskwatch_workspace to the workspace's directory"
        )
    os.umask(0o077)
    return Workspace.open(Path(workspace_directory), _get_database_url())


def open_task_store() -> Store:
    from monitoring.store.database import Store

    return Store(open_task_workspace())


def get_as_of_date() -> date | None:
    """Return the Airflow variable riskwatch_as_of, the DAGs' equivalent of `--as-of`."""
    text = Variable.get("riskwatch_as_of", None)
    return date.fromisoformat(text) if text else None


def get_source_credentials(connection_id: str) -> Credentials:
    try:
        connection = Connection.get(connection_id)
    except AirflowNotFoundException:
        raise ConfigurationError(
            f"Airflow has no connection {connection_id}: add it, or correct `connection`"
        ) from None
    return Credentials(
        login=connection.login or None,
        password=connection.password or None,
        host=connection.host or None,
        port=connection.port,
        database=connection.schema or None,
    )


def _get_database_url() -> str | None:
    from monitoring.store.database import build_postgres_url

    try:
        connection = Connection.get(CONNECTION_ID)
    except AirflowNotFoundException:
        return None
    # Extras are libpq's own options, such as sslmode.
    options = {name: str(value) for name, value in connection.extra_dejson.items()}
    return build_postgres_url(
        connection.host,
        connection.port,
        connection.schema,
        connection.login,
        connection.password,
        options,
    )
