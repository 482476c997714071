"""Connections and transactions with the same semantics on SQLite and PostgreSQL."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from monitoring.domain.errors import ConfigurationError, DatabaseError
from monitoring.domain.workspace import Workspace
from monitoring.store import checkpoints, migrations, workspace_identity
from monitoring.store.tables import Db

WRITER_LOCK_KEY = 0x5249534B
LOCK_TIMEOUT_SECONDS = 1800
POSTGRES_DRIVER = "postgresql+psycopg2"
# Without these timeouts, an unreachable server blocks a task for hours.
POSTGRES_TIMEOUT_OPTIONS = {
    "connect_timeout": "20",
    "keepalives_idle": "60",
    "keepalives_interval": "10",
}

_POSTGRES_WRITE_LOCK_SQL = f"SELECT pg_advisory_xact_lock({WRITER_LOCK_KEY})"
# With the default cache of 2 MB, a large batch writes each page of an index many times.
_SQLITE_PRAGMAS = ("journal_mode=WAL", "foreign_keys=ON", "secure_delete=ON", "cache_size=-32000")
# SQLite alters a table by dropping it, which would cascade to the rows that refer to it.
_SQLITE_MIGRATION_STATEMENTS = ["PRAGMA foreign_keys=OFF", "BEGIN IMMEDIATE"]


class Database:
    """A database connection pool that neither checks nor migrates the schema."""

    def __init__(self, url: str) -> None:
        self.engine = _create_engine(url)

    def begin_read(self) -> AbstractContextManager[Db]:
        """Open a read transaction on a consistent snapshot."""
        return self._begin_transaction(["BEGIN"], "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @contextmanager
    def begin_write(self) -> Iterator[Db]:
        """Open an atomic, exclusive write transaction.

        For idempotence, check inside it that the work has not been done already.
        """
        with self._begin_transaction(["BEGIN IMMEDIATE"], _POSTGRES_WRITE_LOCK_SQL) as db:
            yield db
        checkpoints.checkpoint_database(self.engine)

    @contextmanager
    def _begin_transaction(
        self, sqlite_statements: list[str], postgres_statement: str
    ) -> Iterator[Db]:
        driver = self.engine.dialect.loaded_dbapi
        try:
            with self.engine.begin() as db:
                # SQLite's lock timeout is an argument of its connection.
                postgres_sql = (
                    f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; {postgres_statement}"
                )
                for statement in (
                    sqlite_statements if db.dialect.name == "sqlite" else [postgres_sql]
                ):
                    db.exec_driver_sql(statement)
                yield db
        # Bulk operations use the driver directly.
        except (sa.exc.DBAPIError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            # PostgreSQL quotes the offending row after the first line, and a bad value within it.
            reason = str(cause).strip().partition("\n")[0]
            if isinstance(cause, driver.DataError):
                reason = f"it rejected a value ({type(cause).__name__})"
            raise DatabaseError(f"the database cannot be used: {reason}") from None


class Store(Database):
    """A workspace and its database, migrated to this release's schema."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.database_url)
        self.workspace = workspace
        url = self.engine.url
        if url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
            # Before connecting creates an empty file.
            workspace_identity.require_no_existing_database(workspace)
        with self.begin_read() as db:
            is_current = migrations.get_schema_revision(db) == migrations.HEAD
        if not is_current:
            self._migrate_schema()
        with self.begin_read() as db:
            workspace_identity.verify_fingerprint(db, workspace)

    def _migrate_schema(self) -> None:
        with self._begin_transaction(_SQLITE_MIGRATION_STATEMENTS, _POSTGRES_WRITE_LOCK_SQL) as db:
            if migrations.get_schema_revision(db) is None:
                workspace_identity.require_no_existing_database(self.workspace)
                migrations.upgrade_schema(db)
                workspace_identity.store_fingerprint(db, self.workspace)
            else:
                migrations.upgrade_schema(db)
                # Rolls back if it is another workspace's.
                workspace_identity.verify_fingerprint(db, self.workspace)
        self.engine.dispose()  # new connections enforce foreign keys again


def build_postgres_url(
    host: str | None,
    port: int | None,
    database: str | None,
    login: str | None,
    password: str | None,
    options: Mapping[str, str],
) -> str:
    """Return a URL with each component escaped. `options` are libpq parameters."""
    if host and host.startswith("/"):  # a Unix socket directory
        options = {"host": host, **options}
        host = None
    url = sa.URL.create(POSTGRES_DRIVER, login, password, host, port, database, options)
    return url.render_as_string(hide_password=False)


def _create_engine(database_url: str) -> sa.Engine:
    try:
        url = sa.make_url(database_url)
    except sa.exc.ArgumentError, ValueError:
        raise ConfigurationError(
            "the database URL should look like postgresql://user@host/name"
        ) from None
    # hide_parameters keeps patient data out of exception messages.
    if url.get_backend_name() in ("postgresql", "postgres"):
        url = url.set(drivername=POSTGRES_DRIVER, query={**POSTGRES_TIMEOUT_OPTIONS, **url.query})
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True)
    if url.get_backend_name() != "sqlite":
        raise ConfigurationError("the database must be PostgreSQL or SQLite")
    engine = sa.create_engine(
        url, hide_parameters=True, connect_args={"timeout": LOCK_TIMEOUT_SECONDS}
    )
    sa.event.listen(engine, "connect", _configure_sqlite_connection)
    checkpoints.register_exit_checkpoint(engine)
    return engine


def _configure_sqlite_connection(connection: Any, _: object) -> None:
    connection.isolation_level = None  # the driver would begin transactions too late
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
