"""Copies a whole database between SQLite and PostgreSQL."""

from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from monitoring.domain.errors import ConfigurationError, DatabaseError, InputError
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.workspace import DATABASE_FILE, Workspace
from monitoring.store import bulk, migrations
from monitoring.store.database import Database, Store
from monitoring.store.schema import load_all_tables
from monitoring.store.tables import Db


def with_sqlite_url(workspace: Workspace) -> Workspace:
    """Return a copy of `workspace` that uses its own SQLite file, ignoring any database URL."""
    return replace(workspace, database_url=f"sqlite:///{workspace.root / DATABASE_FILE}")


def copy_database(
    source: Db, target: Database, progress: ProgressCallback = ignore_progress
) -> None:
    """Copy every table from `source` to the empty database `target`, atomically."""
    with target.begin_write() as db:
        require_unused_database(db)
        migrations.upgrade_schema(db)
        for table in progress(load_all_tables(), "Copying tables"):
            bulk.copy_table(source, db, table)
            count_query = sa.select(sa.func.count()).select_from(table)
            if db.scalar(count_query) != source.scalar(count_query):
                raise DatabaseError(f"rows of {table.name} went missing, so nothing was copied")
        if db.dialect.name == "postgresql":  # update the query planner's statistics
            db.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in load_all_tables())}")


def require_unused_database(db: Db) -> None:
    if migrations.get_schema_revision(db):
        raise DatabaseError(
            "the database already holds an audit, which is never overwritten: "
            "set RISKWATCH_DATABASE_URL to an empty one"
        )


def move_to_postgres(workspace: Workspace, progress: ProgressCallback = ignore_progress) -> Path:
    """Copy the workspace's SQLite file to its database URL. Return the archived file's path."""
    target, sqlite_path = Database(workspace.database_url), workspace.root / DATABASE_FILE
    if target.engine.dialect.name != "postgresql":
        raise ConfigurationError(
            "set RISKWATCH_DATABASE_URL to the empty PostgreSQL database to move to"
        )
    if not sqlite_path.is_file():
        raise InputError(f"there is no {sqlite_path}, so there is nothing to move")
    source = Store(with_sqlite_url(workspace))
    try:
        with source.engine.connect() as db:
            _acquire_exclusive_lock(db)
            copy_database(db, target, progress)
            return sqlite_path.replace(workspace.private_directory / f"moved-{DATABASE_FILE}")
    finally:
        source.engine.dispose()
        target.engine.dispose()


def _acquire_exclusive_lock(db: Db) -> None:
    """Lock the SQLite file, because other processes' writes during the move would be lost."""
    try:
        # Leaving write-ahead mode fails while anyone else has the file open.
        for pragma in ("busy_timeout=1000", "locking_mode=EXCLUSIVE", "journal_mode=DELETE"):
            db.exec_driver_sql(f"PRAGMA {pragma}")
        db.exec_driver_sql("BEGIN EXCLUSIVE")
    except sa.exc.OperationalError:
        raise DatabaseError(
            "another program has the SQLite file open: stop `riskwatch up` and the portal first"
        ) from None
