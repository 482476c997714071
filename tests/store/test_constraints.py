"""The keys and CHECK constraints, on SQLite and PostgreSQL."""

import re

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from monitoring.domain.errors import DatabaseError
from monitoring.store import views
from monitoring.store.migration_operations import widen_enum_check
from monitoring.store.schema import load_all_tables
from tests.incident_factories import create_store, make_finding, record_monthly_run

MODEL_VERSION_SQL = (
    "INSERT INTO model_versions (id, name, version, outcome, kind, checksum, card, artefact) "
    "VALUES (1, 'm', 1, 'death', 'score', '', '{}', '')"
)
MEASUREMENT_SQL = "INSERT INTO measurements (model, run, version, outcome) VALUES ('%s', 1, 1, 'd')"
METRIC_SQL = (
    'INSERT INTO metrics (run, model, "window", month, hospital, metric, n, events, note) '
    "VALUES (1, 'm', '12m', '2017-01-01', '', 'any name', 10, 1, '')"
)
USER_SQL = "INSERT INTO users (name, role, hospital, password_hash) VALUES ('ann', '%s', '', '')"
# Each statement, with the constraint that it violates.
INVALID_STATEMENTS = {
    METRIC_SQL: "unique",
    "UPDATE metrics SET model = 'other'": "foreign key",
    "UPDATE metrics SET events = 11": "ck_metrics_n",
    MEASUREMENT_SQL % "other": "foreign key",
    "INSERT INTO live_runs (id, finished) VALUES (2, '2017-01-01')": "foreign key",
    "UPDATE incident_events SET action = 'other'": "ck_incident_events_action",
    "UPDATE incident_events SET severity = NULL": "ck_incident_events_finding",
    USER_SQL % "other": "ck_users_role",
    USER_SQL % "lead": "ck_users_hospital",
}


def extract_literals(condition):
    return set(re.findall(r"'([^']*)'", condition))


def get_database_checks(db, table_name):
    checks = sa.inspect(db).get_check_constraints(table_name)
    return {check["name"]: extract_literals(check["sqltext"]) for check in checks}


def test_migrated_checks_and_primary_keys_match_table_definitions(tmp_path, database_url):
    """Alembic compares neither. If an enum has a new member, call `widen_enum_check` for it."""
    with create_store(tmp_path).begin_read() as db:
        for table in load_all_tables():
            expected_checks = {
                check.name: extract_literals(
                    str(check.sqltext.compile(compile_kwargs={"literal_binds": True}))
                )
                for check in table.constraints
                if isinstance(check, sa.CheckConstraint)
            }
            assert get_database_checks(db, table.name) == expected_checks, table.name
            key_columns = sa.inspect(db).get_pk_constraint(table.name)["constrained_columns"]
            assert key_columns == table.primary_key.columns.keys() != [], table.name


def test_invalid_rows_are_rejected(tmp_path, database_url):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding())
    with store.begin_write() as db:
        for statement in (MODEL_VERSION_SQL, MEASUREMENT_SQL % "m", METRIC_SQL):
            db.exec_driver_sql(statement)
    for statement, constraint in INVALID_STATEMENTS.items():
        with pytest.raises(DatabaseError, match=f"(?i){constraint}"), store.begin_write() as db:
            db.exec_driver_sql(statement)


def test_widening_a_check_keeps_its_values_and_the_other_checks(tmp_path, database_url):
    store = create_store(tmp_path)
    with store.begin_write() as db:
        expected_checks = get_database_checks(db, "users")
        expected_checks["ck_users_role"] |= {"first", "second"}
        with views.recreate_views(db), Operations.context(MigrationContext.configure(db)):
            widen_enum_check("users", "role", "first")
            widen_enum_check("users", "role", "second")
        assert get_database_checks(db, "users") == expected_checks
        db.exec_driver_sql(USER_SQL % "second")


def test_migrations_keep_sqlite_storage_options(tmp_path):
    """SQLite alters a table by rebuilding it, which could drop these options."""
    with create_store(tmp_path).begin_read() as db:
        definitions = dict(db.exec_driver_sql("SELECT name, sql FROM sqlite_master").all())
    assert "WHERE replaces IS NOT NULL" in definitions["ix_revisions_replaces"]
    assert "WITHOUT ROWID" in definitions["metrics"]
    assert "WITHOUT ROWID" in definitions["predictions"]
