"""The analysts' views, one per file in sql/views, and the roles limited to reading them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.files import shipped
from monitoring.store.incident_states import select_incident_states
from monitoring.store.schema import load_all_tables
from monitoring.store.tables import Db

VIEW_PREFIX = "analyst_"

_GRANTS_QUERY = sa.text(
    "SELECT table_name, grantee FROM information_schema.table_privileges "
    "WHERE table_schema = current_schema() AND privilege_type = 'SELECT' AND grantee <> grantor"
)


def load_view_definitions() -> dict[str, str]:
    files = sorted((shipped("sql") / "views").glob(f"{VIEW_PREFIX}*.sql"))
    return {path.stem: path.read_text(encoding="utf-8") for path in files}


@contextmanager
def recreate_views(db: Db) -> Iterator[None]:
    """Drop the views on entry, and recreate them with their previous grants on exit."""
    grants = db.execute(_GRANTS_QUERY).all() if db.dialect.name == "postgresql" else []
    views = load_view_definitions()
    for name in views:
        db.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
    yield
    incident_states = select_incident_states().compile(db, compile_kwargs={"literal_binds": True})
    for name, definition in views.items():
        query = definition.replace("{incident_states}", str(incident_states))
        if db.dialect.name == "sqlite":
            query = query.replace("json_each_text(", "json_each(")
            # SQLite supports ->> only from version 3.38.
            query = re.sub(r"(\S+) ->> '(\w+)'", r"json_extract(\1, '$.\2')", query)
        db.execute(sa.text(f"CREATE VIEW {name} AS\n{query}"))
    for name, role in grants:
        if name in views:
            _grant_select(db, name, role)


def grant_view_access(db: Db, role: str) -> None:
    """Grant `role` read access to the views. Raise if it has rights on the underlying tables."""
    if db.dialect.name != "postgresql":
        raise ConfigurationError("SQLite has no roles: move to PostgreSQL with `riskwatch db move`")
    if not db.scalar(sa.text("SELECT 1 FROM pg_roles WHERE rolname = :role"), {"role": role}):
        raise InputError(f"there is no role {role!r}: make it first, with `createuser --pwprompt`")
    privileges_query = sa.text(
        "SELECT has_any_column_privilege(:role, :table, 'SELECT, INSERT, UPDATE') "
        "OR has_table_privilege(:role, :table, 'DELETE, TRUNCATE')"
    )
    for table in load_all_tables():
        if db.scalar(privileges_query, {"role": role, "table": table.name}):
            raise InputError(
                f"the role {role!r} has rights on the table {table.name}, so it would not be "
                "limited to the views: use a role with no other rights"
            )
    for name in load_view_definitions():
        _grant_select(db, name, role)


def _grant_select(db: Db, view: str, role: str) -> None:
    grantee = role if role == "PUBLIC" else db.dialect.identifier_preparer.quote_identifier(role)
    db.exec_driver_sql(f"GRANT SELECT ON {view} TO {grantee}")
