"""Upgrades a populated PostgreSQL database. A restore does not: it upgrades a SQLite copy."""

import zipfile

import pytest
import sqlalchemy as sa
from alembic import command

from monitoring.domain.workspace import DATABASE_FILE, Workspace
from monitoring.store import bulk, migrations
from monitoring.store.database import Database, Store
from tests.store.stored_workspaces import STORED_DIRECTORY

SUCCESSOR_TABLES = {"drift": "drift_distances"}


def copy_without_upgrading(source, target):
    """Copy the database `source` to `target` at its own schema revision, and return its tables."""
    metadata = sa.MetaData()
    with source.begin_read() as source_db, target.begin_write() as target_db:
        revision = migrations.get_schema_revision(source_db)
        command.upgrade(migrations.build_alembic_config(target_db), revision)
        metadata.reflect(source_db, only=lambda name, _: name != migrations.VERSION_TABLE)
        for table in metadata.sorted_tables:
            bulk.copy_table(source_db, target_db, table)
    return metadata.sorted_tables


def count_rows(database, table_names):
    with database.begin_read() as db:
        return [db.exec_driver_sql(f"SELECT count(*) FROM {name}").scalar() for name in table_names]


@pytest.mark.parametrize(
    "directory", sorted(STORED_DIRECTORY.iterdir()), ids=lambda path: path.name
)
def test_postgres_upgrade_keeps_every_row(directory, tmp_path, postgres_url):
    with zipfile.ZipFile(directory / "backup.zip") as archive:
        archive.extractall(tmp_path)
    source = Database(f"sqlite:///{tmp_path / DATABASE_FILE}")
    tables = copy_without_upgrading(source, Database(postgres_url))

    store = Store(Workspace.open(tmp_path, postgres_url))

    old_names = [table.name for table in tables]
    new_names = [SUCCESSOR_TABLES.get(name, name) for name in old_names]
    assert count_rows(store, new_names) == count_rows(source, old_names)
    with store.begin_read() as db:
        assert migrations.get_schema_revision(db) == migrations.HEAD
