"""After an upgrade, no stored remedy tells a hospital's staff to run a command."""

from datetime import date

from alembic import command

from monitoring.store import migrations
from monitoring.store.batches import list_validation_issues
from monitoring.store.database import Database
from monitoring.store.schema.batches import batch_issues, batches

RELEASED_REMEDIES = [
    "If the row is right, run `riskwatch batches confirm`; if not, `riskwatch batches discard`",
    "If it is the same operation, take out the wrong one with `riskwatch cases withdraw`",
    "If it corrects that case, run `riskwatch batches confirm`; if it is another operation, "
    "send both in one file",
    "Check that it did not happen",
]


def test_upgrade_rewords_only_the_remedies_that_name_a_command(database_url, tmp_path):
    database = Database(database_url or f"sqlite:///{tmp_path / 'old.db'}")
    with database.begin_write() as db:
        config = migrations.build_alembic_config(db)
        command.upgrade(config, "0001")
        batch = {"id": 1, "state": "accepted", "actor": "", "name": "", "summary": ""}
        batch |= {"hospitals": [], "counts": {}, "last_revision": 0, "received": date(2020, 6, 1)}
        db.execute(batches.insert(), batch)
        for position, remedy in enumerate(RELEASED_REMEDIES):
            issue = {"batch": 1, "position": position, "action": "noted", "field": "", "rule": ""}
            db.execute(batch_issues.insert(), issue | {"remedy": remedy, "lines": [2]})
        command.stamp(config, "0016")  # the revisions between leave these columns unchanged
        command.upgrade(config, "0017")
        *reworded_remedies, other_remedy = (issue.remedy for issue in list_validation_issues(db, 1))
    database.engine.dispose()
    assert all("operator" in remedy and "riskwatch" not in remedy for remedy in reworded_remedies)
    assert other_remedy == RELEASED_REMEDIES[-1]
