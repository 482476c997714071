"""The credentials of a source, from the environment or from an Airflow connection."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from monitoring.domain.errors import ConfigurationError
from monitoring.domain.settings.sources import ENVIRONMENT_PREFIX, SourceSettings


@dataclass(frozen=True, repr=False)
class Credentials:
    """Each value that is set overrides the same part of the source's URL."""

    login: str | None = None
    password: str | None = None
    host: str | None = None
    port: int | None = None
    database: str | None = None


type ConnectionLookup = Callable[[str], Credentials]  # by the id of an Airflow connection


def resolve_credentials(
    source: SourceSettings, get_connection: ConnectionLookup | None
) -> Credentials | None:
    """Return the credentials of `source`, or None if only Airflow could supply them."""
    if source.connection and get_connection:
        return get_connection(source.connection)
    if source.connection and not (source.password or source.key_file):
        return None
    return Credentials(
        source.login and expand_variable(source.login),
        source.password and expand_variable(source.password),
    )


def expand_variable(setting: str) -> str:
    """Return the environment variable that "env:NAME" names, or any other `setting` unchanged."""
    if not setting.startswith(ENVIRONMENT_PREFIX):
        return setting
    name = setting.removeprefix(ENVIRONMENT_PREFIX)
    if not (value := os.environ.get(name)):
        raise ConfigurationError(f"the environment variable {name} is empty: set it")
    return value
