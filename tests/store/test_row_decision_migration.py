"""Decisions that were stored for whole batches become decisions about rows."""

from datetime import date

from alembic import command

from monitoring.store import cases, migrations
from monitoring.store.database import Database
from monitoring.store.decisions import list_row_decisions
from monitoring.store.schema.batches import batches
from monitoring.store.schema.cases import layouts, revision_rows

DAY = date(2020, 6, 1)
BATCHES = [("accepted", None), ("accepted", None), ("confirmation", 2), ("discard", 2)]
# (batch, line, replaces, held_against): line 2 is confirmed, and then the rest are discarded.
REVISIONS = [
    (1, 2, None, None),
    (1, 3, None, None),
    (2, 2, None, 1),
    (2, 3, None, 2),
    (3, 2, 1, None),
]


def test_upgrade_keeps_decided_rows_decided(database_url, tmp_path):
    database = Database(database_url or f"sqlite:///{tmp_path / 'old.db'}")
    with database.begin_write() as db:
        command.upgrade(migrations.build_alembic_config(db), "0007")
        db.execute(layouts.insert(), {"id": 1, "definition": "[]"})
        for batch, (state, target) in enumerate(BATCHES, 1):
            row = {"id": batch, "state": state, "about": target, "actor": f"operator {batch}"}
            row |= {"name": "", "summary": "", "hospitals": [], "counts": {}, "last_revision": 5}
            db.execute(batches.insert(), row | {"received": DAY})
        for revision, (batch, line, replaces, held_against) in enumerate(REVISIONS, 1):
            row = {"id": revision, "batch": batch, "line": line, "case_key": str(line)}
            row |= {"hospital": "A", "state": "accepted", "layout": 1, "packed": b""}
            row |= {"replaces": replaces, "held_against": held_against}
            db.execute(revision_rows.insert(), row | {"operated": DAY, "known": DAY})
    with database.engine.connect() as db:  # SQLite alters a table with foreign keys off
        if db.dialect.name == "sqlite":
            db.exec_driver_sql("PRAGMA foreign_keys=OFF")
        command.upgrade(migrations.build_alembic_config(db), "0008")
        assert not cases.get_held_line_numbers(db)
        assert [
            (decision.line, decision.is_confirmed, decision.actor)
            for decision in list_row_decisions(db, 2)
        ] == [(2, True, "operator 3"), (3, False, "operator 4")]
    database.engine.dispose()
