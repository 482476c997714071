import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import itemgetter

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic import command

from monitoring.domain.errors import Refusal
from monitoring.domain.files import shipped
from monitoring.domain.workspace import Workspace
from monitoring.store import bulk, migrations, runs, workspace_identity
from monitoring.store.database import Database, Store, build_postgres_url
from monitoring.store.schema.cases import labels
from tests.incident_factories import create_store, record_monthly_run

NEXT_REVISION_TEMPLATE = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{head}"


def upgrade():
    with op.batch_alter_table("runs", recreate="{recreate}") as table:
        table.add_column(sa.Column("remark", sa.Text))
    {then}
"""


@pytest.fixture
def add_next_revision(tmp_path, monkeypatch, database_url):
    """Return a function that adds a schema revision which alters a table used by a view."""

    def add_revision(extra_statement="pass"):
        sql_directory = shutil.copytree(shipped("sql"), tmp_path / "sql")
        recreate = "auto" if database_url else "always"
        text = NEXT_REVISION_TEMPLATE.format(
            head=migrations.HEAD, then=extra_statement, recreate=recreate
        )
        (sql_directory / "migrations" / "versions" / "9000.py").write_text(text)
        monkeypatch.setattr(migrations, "shipped", lambda _: sql_directory)
        monkeypatch.setattr(migrations, "HEAD", "9000")

    return add_revision


def reflect_schema(db):
    """Return each table's definition. It omits the column order, on which no query depends."""
    inspector = sa.inspect(db)
    return {
        name: {
            "columns": [
                column | {"type": repr(column["type"])}
                for column in sort_by_name(inspector.get_columns(name))
            ],
            "options": inspector.get_table_options(name),
            "primary key": inspector.get_pk_constraint(name),
            "foreign keys": sort_by_name(inspector.get_foreign_keys(name)),
            "unique constraints": sort_by_name(inspector.get_unique_constraints(name)),
            "checks": {
                check["name"]: set(check["sqltext"].split(" OR "))
                for check in inspector.get_check_constraints(name)
            },
            "indexes": [
                index | {"dialect_options": [*map(str, index.get("dialect_options", {}).values())]}
                for index in sort_by_name(inspector.get_indexes(name))
            ],
        }
        for name in inspector.get_table_names()
    }


def sort_by_name(definitions):
    return sorted(definitions, key=itemgetter("name"))


def test_migrated_schema_equals_created_schema(tmp_path, database_url):
    database = Database(database_url or f"sqlite:///{tmp_path / 'empty.db'}")
    with database.begin_write() as db:
        with db.begin_nested() as savepoint:
            migrations.upgrade_schema(db)
            created_schema = reflect_schema(db)
            savepoint.rollback()
        command.upgrade(migrations.build_alembic_config(db), "head")
        assert migrations.get_schema_revision(db) == migrations.HEAD
        migrated_schema = reflect_schema(db)
    assert migrated_schema.keys() == created_schema.keys()
    for name, definition in created_schema.items():
        for part, expected in definition.items():
            assert migrated_schema[name][part] == expected, (name, part)


def test_creating_and_opening_a_database_does_not_import_alembic(tmp_path):
    Workspace.from_profile(tmp_path, "nacsa")
    code = (
        "import pathlib, sys; from monitoring.cli.common import open_store;"
        "open_store(pathlib.Path()); open_store(pathlib.Path()); sys.exit('alembic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_concurrent_workers_migrate_once(tmp_path, database_url):
    workspace = Workspace.from_profile(tmp_path, "nacsa")
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(Store, [workspace] * 4))
    with stores[0].begin_read() as db:
        assert len(db.execute(workspace_identity.identity_table.select()).all()) == 1


def add_referenced_run(store):
    run = record_monthly_run(store, 1)
    with store.begin_write() as db:
        db.exec_driver_sql("INSERT INTO editions VALUES (1, NULL, 10)")
    return run


def test_an_upgrade_keeps_rows_and_views(tmp_path, add_next_revision):
    store = create_store(tmp_path / "audit")
    run = add_referenced_run(store)
    add_next_revision()
    with Store(store.workspace).begin_read() as db:
        assert (migrations.get_schema_revision(db), runs.list_runs(db)) == ("9000", [run])
        assert db.exec_driver_sql("SELECT run FROM analyst_runs").all() == [(1,)]
    with pytest.raises(Refusal, match=r"(?i)foreign key"), store.begin_write() as db:
        db.exec_driver_sql("DELETE FROM runs")


@pytest.mark.parametrize("fault", ["SELECT * FROM absent", "DELETE FROM runs"])
def test_failed_upgrade_is_rolled_back(tmp_path, add_next_revision, fault):
    store, head = create_store(tmp_path / "audit"), migrations.HEAD
    add_referenced_run(store)
    add_next_revision(extra_statement=f"op.execute({fault!r})")
    with pytest.raises(Refusal):
        Store(store.workspace)
    with store.begin_read() as db:
        assert migrations.get_schema_revision(db) == head
        assert "remark" not in [column["name"] for column in sa.inspect(db).get_columns("runs")]
        assert db.exec_driver_sql("SELECT run FROM analyst_runs").all() == [(1,)]


def test_newer_schema_is_rejected(tmp_path, database_url):
    store = create_store(tmp_path)
    with store.begin_write() as db:
        db.exec_driver_sql("UPDATE riskwatch_version SET version_num = '9000'")
    with pytest.raises(Refusal, match=r"newer Riskwatch.*upgrade Riskwatch"):
        Store(store.workspace)


def test_database_with_conflicting_table_is_rejected(tmp_path, postgres_url):
    with Database(postgres_url).begin_write() as db:
        db.exec_driver_sql("CREATE TABLE users (name text)")
    with pytest.raises(Refusal, match="already has a table called users"):
        Store(replace(Workspace.from_profile(tmp_path, "nacsa"), database_url=postgres_url))


def test_missing_database_url_does_not_create_empty_database(tmp_path, postgres_url):
    workspace = Workspace.from_profile(tmp_path, "nacsa")
    Store(replace(workspace, database_url=postgres_url))
    with pytest.raises(Refusal, match="already has one: check RISKWATCH_DATABASE_URL"):
        Store(workspace)


def test_database_of_another_workspace_is_rejected(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    create_store(tmp_path / "real")
    with pytest.raises(Refusal, match="belongs to another workspace"):
        create_store(tmp_path / "trial")


def test_corrupt_database_file_raises_user_error(tmp_path):
    workspace = Workspace.from_profile(tmp_path, "nacsa")
    (tmp_path / "riskwatch.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Refusal, match="file is not a database"):
        Store(workspace)


@pytest.mark.parametrize("rows", [{"id": [1, 1], "label": "secret"}, {"id": ["secret"]}])
def test_database_errors_omit_row_values(tmp_path, database_url, rows):
    with pytest.raises(Refusal) as error_info, create_store(tmp_path).begin_write() as db:
        bulk.insert_frame(db, labels, pd.DataFrame(rows))
    assert "secret" not in str(error_info.value)
    assert error_info.value.__suppress_context__


def test_postgres_url_escapes_special_characters():
    url = sa.make_url(
        build_postgres_url("db", 5433, "audit", "a@b", "p/@:%#? w", {"sslmode": "require"})
    )
    assert (url.host, url.port, url.database) == ("db", 5433, "audit")
    assert (url.username, url.password, url.query) == ("a@b", "p/@:%#? w", {"sslmode": "require"})
