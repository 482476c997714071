"""Creates this release's schema, or migrates to it. The revisions are in sql/migrations."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from monitoring.domain.errors import DatabaseError
from monitoring.domain.files import shipped
from monitoring.store import views
from monitoring.store.schema import load_all_tables
from monitoring.store.schema.base import metadata
from monitoring.store.tables import Db

if TYPE_CHECKING:
    from alembic.config import Config

HEAD = "0017"  # repeated here, so that opening a current database need not import Alembic
VERSION_TABLE = "riskwatch_version"  # Airflow uses Alembic's default table name

_version_table = sa.Table(  # as Alembic defines it
    VERSION_TABLE,
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
)


def get_schema_revision(db: Db) -> str | None:
    """Return the schema revision, or None if Riskwatch has never used this database."""
    if not sa.inspect(db).has_table(VERSION_TABLE):
        return None
    return db.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def upgrade_schema(db: Db) -> None:
    """Create or migrate the schema. Call in a write transaction, so that it runs only once."""
    current_revision = get_schema_revision(db)
    if current_revision == HEAD:
        return
    if current_revision is None:
        _create_schema(db)
        return
    if current_revision > HEAD:
        raise DatabaseError(
            f"the database was written by a newer Riskwatch (schema {current_revision}; "
            "this release knows "
            f"{HEAD}): upgrade Riskwatch, or restore a backup made by this release"
        )
    from alembic import command

    with views.recreate_views(db):
        command.upgrade(build_alembic_config(db), HEAD)
    if db.dialect.name == "sqlite" and db.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise DatabaseError(
            "the upgrade would leave rows without those they refer to, so it was undone"
        )


def draft(message: str) -> None:
    """Generate the next Alembic revision from the changes to the table definitions."""
    from alembic import command
    from alembic.script import ScriptDirectory

    load_all_tables()
    with sa.create_engine("sqlite://").begin() as db:
        config = build_alembic_config(db)
        command.upgrade(config, "head")
        revision_number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
        command.revision(config, message, autogenerate=True, rev_id=f"{revision_number:04}")


def build_alembic_config(db: Db) -> Config:
    from alembic.config import Config

    attributes = {"connection": db, "version_table": VERSION_TABLE, "target_metadata": metadata}
    config = Config(attributes=attributes)
    config.set_main_option("script_location", str(shipped("sql") / "migrations").replace("%", "%%"))
    return config


def _create_schema(db: Db) -> None:
    """Create the schema of `HEAD` from the table definitions, which is faster than migrating."""
    _require_no_table_conflicts(db)
    with views.recreate_views(db):
        metadata.create_all(db, load_all_tables(), checkfirst=False)
    _version_table.create(db, checkfirst=True)
    db.execute(_version_table.insert().values(version_num=HEAD))


def _require_no_table_conflicts(db: Db) -> None:
    table_names = {table.name for table in load_all_tables()}
    if conflicting_names := table_names.intersection(sa.inspect(db).get_table_names()):
        raise DatabaseError(
            f"the database already has a table called {min(conflicting_names)}: "
            "give Riskwatch an empty database of its own"
        )
