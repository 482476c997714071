"""Settings for the databases and directories that are polled for cases."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from monitoring.domain.config_files import StrictModel

ENVIRONMENT_PREFIX = "env:"

SourceName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,59}$")]
SourceKind = Literal["sql", "local", "sftp", "s3"]

_KINDS_BY_SCHEME: dict[str, SourceKind] = {"": "local", "sftp": "sftp", "s3": "s3"}
_REMOTE_OPTIONS = {"login", "password", "connection", "timeout_seconds"}
_QUERY_OPTIONS = {"updated_column", "overlap_days", "full_read_days", "hold_deleted"}
_OPTIONS_BY_KIND = {
    "sql": {"database", "query", *_QUERY_OPTIONS, *_REMOTE_OPTIONS},
    "local": {"directory", "pattern"},
    "sftp": {"directory", "pattern", "key_file", "known_hosts", *_REMOTE_OPTIONS},
    "s3": {"directory", "pattern", "endpoint_url", "region", *_REMOTE_OPTIONS},
}


class SourceSettings(StrictModel):
    """One `[sources.NAME]` table. It holds no secret, because backups include it."""

    poll_minutes: int = Field(default=15, ge=1, le=44640)
    """How often Airflow polls it; `riskwatch run` always does."""
    timeout_seconds: int = Field(default=300, ge=1, le=3600)
    """How long to wait for each response from PostgreSQL, SFTP or S3."""
    login: str | None = None
    """The user name or S3 access key, or `env:NAME`."""
    password: str | None = None
    """`env:NAME`, for the password, the passphrase of `key_file` or the S3 secret key."""
    connection: str | None = None
    """The Airflow connection that gives the login and password, and any host, port and database."""

    database: str | None = None
    """A SQLAlchemy URL without a password, or `env:NAME` for a whole URL."""
    query: str | None = Field(default=None, min_length=1)
    """The query, with one row for each operation."""
    updated_column: str | None = None
    """The query's column for when a row last changed; without it, each poll reads every row."""
    overlap_days: int = Field(default=7, ge=2, le=3660)
    """How far before the newest update to read again, for transactions that commit late."""
    full_read_days: int = Field(default=1, ge=1, le=3660)
    """How often to read every row, to find deleted rows and changes with old timestamps."""
    hold_deleted: bool = True
    """Holds the withdrawal of a case that the query no longer returns."""

    directory: str | None = Field(default=None, min_length=1)
    """A local path, `sftp://user@host/path` or `s3://bucket/prefix`."""
    pattern: str = "*"
    """A glob that file names must match, in any case."""
    key_file: str | None = None
    """The SSH private key."""
    known_hosts: str = "~/.ssh/known_hosts"
    """The file that must list the SFTP server's host key."""
    endpoint_url: str | None = Field(default=None, pattern=r"^https?://[^@]+$")
    """The address of an S3-compatible server."""
    region: str | None = None
    """The S3 region."""

    @property
    def kind(self) -> SourceKind:
        if self.directory is None:
            return "sql"
        return _KINDS_BY_SCHEME[_get_scheme(self.directory)]

    @field_validator("password")
    @classmethod
    def _validate_password(cls, password: str | None) -> str | None:
        if password is not None and not password.startswith(ENVIRONMENT_PREFIX):
            raise ValueError('put it in an environment variable, and write "env:NAME"')
        return password

    @field_validator("database", "directory")
    @classmethod
    def _reject_embedded_password(cls, url: str | None) -> str | None:
        # Not urlsplit, which misses a password that contains "/" or "#".
        location = (url or "").partition("://")[2].lower()
        if ":" in location.rpartition("@")[0] or "password=" in location or "pwd=" in location:
            raise ValueError('remove the password from the URL, and set password = "env:NAME"')
        return url

    @field_validator("directory")
    @classmethod
    def _validate_directory(cls, directory: str | None) -> str | None:
        if directory is None:
            return None
        scheme = _get_scheme(directory)
        if scheme not in _KINDS_BY_SCHEME or directory.startswith(ENVIRONMENT_PREFIX):
            raise ValueError("must be a path, sftp://host/path or s3://bucket/prefix")
        if scheme == "s3" and not urlsplit(directory).netloc:
            raise ValueError("has no bucket: write s3://bucket/prefix")
        return directory

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if (self.database is None) == (self.directory is None):
            raise ValueError("give either `directory`, or `database` and `query`")
        if self.database is not None and self.query is None:
            raise ValueError("`database` needs a `query`")
        options = self.model_dump(exclude_defaults=True).keys() - {"poll_minutes"}
        if unused_options := options - _OPTIONS_BY_KIND[self.kind]:
            raise ValueError(
                f"`{min(unused_options)}` does not apply to {self.kind} sources: remove it"
            )
        return self


def _get_scheme(directory: str) -> str:
    scheme, separator, _ = directory.partition("://")
    return scheme if separator else ""
