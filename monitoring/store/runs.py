"""Monitoring runs. Each records its inputs, so that its results can be reproduced."""

import json
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import sqlalchemy as sa

from monitoring.domain.settings import Settings
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db


@dataclass(frozen=True)
class Run:
    id: int
    as_of: date
    monitor_from: date
    last_batch: int  # the data cut-off
    last_model_event: int
    live: bool  # false for a historical run, which sends no messages
    settings: dict[str, Any]  # those that affect results, including the seed
    release: str

    def restore_settings(self, current_settings: Settings) -> Settings:
        """Return `current_settings`, overridden by this run's result-affecting settings."""
        overrides = {
            name: value for name, value in self.settings.items() if name in Settings.model_fields
        }
        return Settings.model_validate(current_settings.model_dump() | overrides)


def add_run(db: Db, run: Run) -> None:
    db.execute(runs.insert().values(asdict(run)))


def get_run(db: Db, run_id: int) -> Run | None:
    row = db.execute(runs.select().where(runs.c.id == run_id)).first()
    return Run(*row) if row else None


def get_latest_run(db: Db, as_of: date | None = None) -> Run | None:
    """Return the latest run, or the latest on or before `as_of`."""
    query = sa.select(sa.func.max(runs.c.id)).where(runs.c.as_of <= (as_of or date.max))
    return get_run(db, db.scalar(query) or 0)


def list_runs(db: Db, after_id: int = 0) -> list[Run]:
    query = runs.select().where(runs.c.id > after_id).order_by(runs.c.id)
    return [Run(*row) for row in db.execute(query)]


def list_declared_model_names(db: Db) -> set[str]:
    """Return the models that the settings of any run declared."""
    declarations = db.scalars(sa.select(sa.cast(runs.c.settings["models"], sa.Text)).distinct())
    return {name for text in declarations for name in json.loads(text or "null") or ()}
