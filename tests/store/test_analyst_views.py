import re
import uuid
from datetime import date, timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.errors import Refusal
from monitoring.domain.files import shipped
from monitoring.domain.workspace import Workspace
from monitoring.intake.restatement import apply_configuration
from monitoring.store import views
from monitoring.store.alerts import IncidentAction
from monitoring.store.database import Store
from monitoring.store.schema import load_all_tables
from tests.commands import read_export, run_cli
from tests.incident_factories import create_store, list_incidents
from tests.renames import rename_hospitals
from tests.simulated_audit import SENTINEL_TEXT


@pytest.fixture
def store(monitored_workspace, database_url):
    if database_url:
        run_cli("db", "move", "-w", monitored_workspace)
    return Store(Workspace.open(monitored_workspace))


@pytest.fixture
def analyst_engine(postgres_url):
    """Yield an engine for a new role whose name needs quoting."""
    admin_engine, role_name = sa.create_engine(postgres_url), f"Analyst 100% {uuid.uuid4().hex}"
    with admin_engine.begin() as db:
        db.execute(sa.text(f"CREATE ROLE \"{role_name}\" LOGIN PASSWORD 'test'"))
    yield sa.create_engine(
        admin_engine.url.set(username=role_name, password="test"), poolclass=sa.NullPool
    )
    with admin_engine.begin() as db:
        db.execute(sa.text(f'DROP OWNED BY "{role_name}"; DROP ROLE "{role_name}"'))


def format_sorted_rows(frame, columns):
    def format_cell(value):
        if pd.isna(value):
            return ""
        return f"{value:.8g}" if isinstance(value, int | float) else str(value)

    return sorted(map(tuple, frame[columns].astype(object).map(format_cell).to_numpy()))


def test_views_match_exports_and_documentation(store):
    first, second, third, *_ = list_incidents(store, open_only=True)
    apply_incident_action(store, first.id, IncidentAction.ACKNOWLEDGED, "operator", SENTINEL_TEXT)
    apply_incident_action(
        store,
        second.id,
        IncidentAction.SILENCED,
        "operator",
        SENTINEL_TEXT,
        date.today() + timedelta(9),
    )
    apply_incident_action(store, third.id, IncidentAction.RESOLVED, "operator", SENTINEL_TEXT)
    with store.begin_read() as db:
        view_frames = {
            name: pd.read_sql(f"SELECT * FROM {name}", db) for name in views.load_view_definitions()
        }
        documentation = (shipped("docs") / "sql.md").read_text()
        for query in re.findall(r"```sql\n(SELECT.*?)```", documentation, re.DOTALL):
            assert db.execute(sa.text(query)).all(), query

    for name, view in view_frames.items():
        assert SENTINEL_TEXT not in view.to_csv()
        [row] = [line for line in documentation.splitlines() if line.startswith(f"| `{name}`")]
        assert row.split("|")[3].strip(" `").split(", ") == list(view.columns)
        if name != "analyst_runs":
            export = read_export(store.workspace.root, name.removeprefix(views.VIEW_PREFIX))
            if name == "analyst_batches":
                assert all(export["summary"] == export["name"] + ": " + view["summary"])
                export = export.drop(columns="summary")
            shared_columns = [column for column in view if column in export]
            assert len(export) > 0
            assert len(shared_columns) >= len(view.columns) - 1
            assert format_sorted_rows(view, shared_columns) == format_sorted_rows(
                export, shared_columns
            ), name


def test_alerts_view_follows_a_rename_like_the_export(store):
    code = next(incident.hospital for incident in list_incidents(store) if incident.hospital)
    apply_configuration(rename_hospitals(store, "NEW", [code]), date.today())
    with store.begin_read() as db:
        view = pd.read_sql("SELECT id, hospital FROM analyst_alerts", db)
    export = read_export(store.workspace.root, "alerts")
    assert "NEW" in set(view["hospital"])
    assert format_sorted_rows(view, list(view)) == format_sorted_rows(export, list(view))


def test_analyst_role_can_read_only_views(tmp_path, analyst_engine, postgres_url, monkeypatch):
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    store = create_store(tmp_path)
    run_cli("db", "grant", analyst_engine.url.username, "-w", tmp_path)
    with store.begin_write() as db, views.recreate_views(db):
        pass  # as in an upgrade

    with analyst_engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        for name in views.load_view_definitions():
            db.exec_driver_sql(f"SELECT * FROM {name}")
        select_statements = [f"SELECT count(*) FROM {table.name}" for table in load_all_tables()]
        for statement in [*select_statements, "DELETE FROM analyst_runs"]:
            with pytest.raises(sa.exc.ProgrammingError, match="permission denied"):
                db.exec_driver_sql(statement)


def test_grant_rejects_role_with_table_privileges(
    tmp_path, analyst_engine, postgres_url, monkeypatch
):
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    with create_store(tmp_path).begin_write() as db:
        db.execute(sa.text(f'GRANT pg_read_all_data TO "{analyst_engine.url.username}"'))
    with pytest.raises(Refusal, match="would not be limited to the views"):
        run_cli("db", "grant", analyst_engine.url.username, "-w", tmp_path)
    with pytest.raises(Refusal, match="there is no role"):
        run_cli("db", "grant", "nobody-at-all", "-w", tmp_path)
