"""The model registry: immutable versions, and the events that determine their states."""

from dataclasses import dataclass, fields
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from monitoring.domain.clock import get_utc_now
from monitoring.store.schema.models import (
    ModelAction,
    model_events,
    model_versions,
    retraining_decisions,
)
from monitoring.store.tables import Db, get_next_id

if TYPE_CHECKING:
    import pandas as pd

SYSTEM_ACTOR = "riskwatch"  # the actor of automatic events


STATE_BY_ACTION = {
    ModelAction.REGISTERED: "candidate",
    ModelAction.MADE_LIVE: "live",
    ModelAction.RETIRED: "retired",
    ModelAction.REJECTED: "rejected",
}


@dataclass(frozen=True)
class ModelVersion:
    id: int
    name: str
    version: int
    outcome: str
    kind: str  # how the version was produced
    trained_from: date | None
    trained_to: date | None
    checksum: str
    card: dict[str, Any]  # a serialised model card
    state: str = "candidate"


@dataclass(frozen=True)
class ModelEvent:
    id: int
    name: str
    version: int
    action: ModelAction
    effective: date | None  # None before the first run: effective from the start
    actor: str
    reason: str
    at: datetime | None  # in UTC; None for an automatic event stored by release 0.1.0


@dataclass(frozen=True)
class RetrainingDecision:
    """The result of one retraining evaluation."""

    name: str
    as_of: date
    inputs: str  # a digest of the evaluation's inputs
    summary: str
    candidate: int | None = None  # the version left awaiting approval, or promoted
    promoted: bool = False
    comparison: dict[str, Any] | None = None  # a serialised model comparison


def add_version(db: Db, artefact: bytes, *, name: str, **columns: Any) -> ModelVersion:
    version_columns = model_versions.c
    version_number = (
        db.scalar(
            sa.select(sa.func.max(version_columns.version)).where(version_columns.name == name)
        )
        or 0
    ) + 1
    values = {
        "id": get_next_id(db, model_versions),
        "name": name,
        "version": version_number,
        **columns,
    }
    db.execute(model_versions.insert().values(artefact=artefact, **values))
    return ModelVersion(**values)


def extend_card(db: Db, version: ModelVersion, **entries: Any) -> None:
    """Add `entries`, which the release that registered `version` did not record, to its card."""
    update = model_versions.update().where(model_versions.c.id == version.id)
    db.execute(update.values(card=entries | version.card))


def add_event(
    db: Db,
    version: ModelVersion,
    action: ModelAction,
    effective: date | None,
    actor: str,
    reason: str,
) -> None:
    values = {"action": action.value, "effective": effective, "actor": actor, "reason": reason}
    event = {
        "id": get_next_id(db, model_events),
        "model_version": version.id,
        "at": get_utc_now(),
        **values,
    }
    db.execute(model_events.insert().values(event))


def read_artefact(db: Db, version: ModelVersion) -> bytes:
    """Return the stored bytes of `version`, unverified. The registry verifies them on load."""
    # Cast, because a manually edited SQLite column may no longer hold bytes.
    query = sa.select(sa.cast(model_versions.c.artefact, sa.LargeBinary))
    return bytes(db.execute(query.where(model_versions.c.id == version.id)).scalar_one())


def get_last_event_id(db: Db) -> int:
    return get_next_id(db, model_events) - 1


def list_model_events(
    db: Db, name: str | None = None, last_event: int | None = None
) -> list[ModelEvent]:
    """Return the model events up to `last_event`, oldest first."""
    event, version_columns = model_events.c, model_versions.c
    query = sa.select(
        *(event.id, version_columns.name, version_columns.version, event.action),
        *(event.effective, event.actor, event.reason, event.at),
    ).join_from(model_events, model_versions)
    if name is not None:
        query = query.where(version_columns.name == name)
    if last_event is not None:
        query = query.where(event.id <= last_event)
    rows = db.execute(query.order_by(event.id)).mappings()
    return [
        ModelEvent(**{**event_row, "action": ModelAction(event_row["action"])})
        for event_row in rows
    ]


def list_versions(
    db: Db, name: str | None = None, as_of: date | None = None, last_event: int | None = None
) -> list[ModelVersion]:
    """Return model versions, oldest first, in their latest state or their state on `as_of`."""
    states = {
        (event.name, event.version): STATE_BY_ACTION[event.action]
        for event in list_model_events(db, name, last_event)
        if event.action in STATE_BY_ACTION and (event.effective or date.min) <= (as_of or date.max)
    }
    columns = [column for column in model_versions.c if column.name != "artefact"]
    return [
        ModelVersion(**row, state=states[row["name"], row["version"]])
        for row in db.execute(sa.select(*columns).order_by(model_versions.c.id)).mappings()
        if (row["name"], row["version"]) in states
    ]


def list_model_names(db: Db) -> list[str]:
    """Return all model names, including retired ones, in registration order."""
    return list(dict.fromkeys(version.name for version in list_versions(db)))


def list_live_model_names(db: Db, last_event: int | None = None) -> list[str]:
    """Return the names of the models with a live version, in registration order."""
    all_versions = list_versions(db, last_event=last_event)
    live_model_names = {version.name for version in all_versions if version.state == "live"}
    return list(
        dict.fromkeys(version.name for version in all_versions if version.name in live_model_names)
    )


def list_candidate_names(db: Db) -> list[str]:
    return [version.name for version in list_versions(db) if version.state == "candidate"]


def export_versions(db: Db, as_of: date | None = None) -> pd.DataFrame:
    import pandas as pd

    columns = ["name", "version", "outcome", "kind", "state", "trained_to", "trained_from"]
    return pd.DataFrame(map(vars, list_versions(db, as_of=as_of)), columns=[*columns, "checksum"])


def add_decision(db: Db, decision: RetrainingDecision) -> None:
    decision_id = get_next_id(db, retraining_decisions)
    db.execute(retraining_decisions.insert().values(id=decision_id, **vars(decision)))


def list_decisions(db: Db, name: str | None = None) -> list[RetrainingDecision]:
    """Return the retraining decisions, oldest first."""
    columns = retraining_decisions.c
    query = sa.select(*(columns[field.name] for field in fields(RetrainingDecision))).order_by(
        columns.id
    )
    rows = db.execute(query if name is None else query.where(columns.name == name))
    return [RetrainingDecision(*decision_row) for decision_row in rows]
