"""Registers and loads model versions, and reads their history."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TYPE_CHECKING, Self

from monitoring.domain.errors import DatabaseError, InputError, Refusal
from monitoring.store import models, runs
from monitoring.store.models import ModelAction, ModelEvent, ModelVersion
from monitoring.store.tables import Db

if TYPE_CHECKING:
    from monitoring.domain.cohort import Cohort
    from monitoring.domain.dictionary import Dictionary
    from monitoring.models.base import Model
    from monitoring.registry.model_cards import ModelDraft


class UnusableModelError(Refusal):
    """A stored version cannot be loaded, or cannot score cases."""


@dataclass(frozen=True)
class ModelLineage:
    """One model's versions and events, oldest first."""

    name: str
    versions: Sequence[ModelVersion]
    events: Sequence[ModelEvent]

    @classmethod
    def from_database(cls, db: Db, name: str, last_event: int | None = None) -> Self:
        events = models.list_model_events(db, name, last_event)
        if not events:
            live_names = ", ".join(models.list_live_model_names(db))
            advice = (
                f"choose from {live_names}"
                if live_names
                else "`riskwatch run` deploys the declared ones"
            )
            raise InputError(f"there is no model {name!r} in the registry: {advice}")
        return cls(name, models.list_versions(db, name, last_event=last_event), events)

    @classmethod
    def from_active_model(cls, db: Db, name: str) -> Self:
        """Load the lineage of model `name`, raising an error if the model is retired."""
        lineage = cls.from_database(db, name)
        if lineage.is_retired:
            raise Refusal(f"{name} has been retired: add it again under another name")
        return lineage

    def get_version(self, version_number: int) -> ModelVersion:
        if not 1 <= version_number <= len(self.versions):
            raise InputError(
                f"{self.name} has no version {version_number}: see `riskwatch models list`"
            )
        return self.versions[version_number - 1]

    @property
    def live_version(self) -> ModelVersion:
        return self.rollback_stack[-1]

    @property
    def is_retired(self) -> bool:
        return self.live_version.state != "live"

    @property
    def candidate(self) -> ModelVersion | None:
        return next((version for version in self.versions if version.state == "candidate"), None)

    @property
    def live_periods(self) -> list[tuple[date, ModelVersion]]:
        """(start date, version) for each promotion. The first period starts at `date.min`."""
        return [
            ((event.effective if index else None) or date.min, self.get_version(event.version))
            for index, event in enumerate(
                e for e in self.events if e.action == ModelAction.MADE_LIVE
            )
        ]

    @property
    def rollback_stack(self) -> list[ModelVersion]:
        """The live version, preceded by the versions that successive rollbacks would restore."""
        stack: list[ModelVersion] = []
        for _, version in self.live_periods:
            stack = [*(stack[: stack.index(version)] if version in stack else stack), version]
        return stack

    @property
    def is_rolled_back(self) -> bool:
        """Whether the live version is live because a later one was rolled back."""
        return any(version.version > self.live_version.version for _, version in self.live_periods)

    @property
    def rolled_back_versions(self) -> list[ModelVersion]:
        """The versions that were live until a rollback, and can be approved again."""
        once_live = {version.version: version for _, version in self.live_periods}
        return [version for version in once_live.values() if version not in self.rollback_stack]

    def is_retrained(self, version: ModelVersion) -> bool:
        """Return whether `version` came from retraining, not from the settings or a user."""
        return (
            version.version > 1
            and self.get_registration_event(version).actor == models.SYSTEM_ACTOR
        )

    def get_registration_event(self, version: ModelVersion) -> ModelEvent:
        return next(event for event in self.events if event.version == version.version)

    def get_live_version_on(self, day: date) -> ModelVersion:
        return [version for start, version in self.live_periods if start <= day][-1]

    def describe_scoring_version(self, day: date) -> str:
        version = self.get_live_version_on(day)
        version_label = f"version {version.version}"
        if self.is_retired and day >= (self.events[-1].effective or date.min):
            return f"{self.name}: no version scored operations on {day}: it had been retired."
        if version.trained_to and (version.trained_from or date.min) <= day <= version.trained_to:
            return (
                f"{self.name}: no version scored operations on {day}: "
                f"{version_label} trained on them."
            )
        return f"{self.name}: {version_label} scores operations on {day}."


def register_version(
    db: Db,
    name: str,
    outcome: str,
    draft: ModelDraft,
    cohort: Cohort,
    as_of: date | None,
    actor: str,
    reason: str,
) -> ModelVersion:
    """Add a candidate that supersedes any other. A first version goes live immediately."""
    from monitoring.models import serialisation

    existing_versions = models.list_versions(db, name)
    artefact = serialisation.serialise_model(draft.model)
    version = models.add_version(
        db,
        artefact,
        name=name,
        outcome=outcome,
        kind=draft.kind,
        trained_from=draft.trained_from,
        trained_to=draft.trained_to,
        checksum=hashlib.sha256(artefact).hexdigest(),
        card=draft.build_card(cohort).model_dump(mode="json"),
    )
    for existing_version in existing_versions:
        if existing_version.state == "candidate":
            rejection_reason = f"Superseded by version {version.version}."
            models.add_event(
                db,
                existing_version,
                ModelAction.REJECTED,
                as_of,
                models.SYSTEM_ACTOR,
                rejection_reason,
            )
    models.add_event(db, version, ModelAction.REGISTERED, as_of, actor, reason)
    if not existing_versions:
        models.add_event(
            db, version, ModelAction.MADE_LIVE, get_next_day(as_of), actor, "First version."
        )
    return version


def replace_live_version(
    db: Db,
    live_version: ModelVersion,
    successor: ModelVersion,
    as_of: date | None,
    actor: str,
    reason: str,
) -> None:
    """Make `successor` live from the day after `as_of`, so reported predictions stay fixed."""
    retirement_reason = f"Replaced by version {successor.version}."
    models.add_event(
        db, live_version, ModelAction.RETIRED, get_next_day(as_of), actor, retirement_reason
    )
    models.add_event(db, successor, ModelAction.MADE_LIVE, get_next_day(as_of), actor, reason)


def load_model(db: Db, version: ModelVersion, dictionary: Dictionary) -> Model:
    """Return the model of `version`, for cases that follow `dictionary`."""
    from monitoring.models import serialisation
    from monitoring.registry import model_inputs
    from monitoring.registry.model_cards import ModelCard

    try:
        artefact = read_verified_artefact(db, version)
    except DatabaseError as error:
        raise UnusableModelError(str(error)) from None
    with report_model_errors(version):
        model = serialisation.deserialise_model(artefact)
        definitions = ModelCard.model_validate(version.card).inputs or (
            model_inputs.get_input_definitions(model.variables, dictionary)
        )
        return model_inputs.adapt_model(model, definitions, dictionary)


@contextmanager
def report_model_errors(version: ModelVersion) -> Iterator[None]:
    """Convert any exception to an `UnusableModelError` that names `version`."""
    prefix = f"version {version.version} of {version.name} cannot be used"
    try:
        yield
    except Refusal as error:
        raise UnusableModelError(f"{prefix}: {error}") from None
    except Exception as error:  # its message may hold a patient's value
        raise UnusableModelError(
            f"{prefix}: it fails with {type(error).__name__} under the installed libraries; "
            "install the versions on its card, or add the model again"
        ) from None


def read_verified_artefact(db: Db, version: ModelVersion) -> bytes:
    """Return the serialised model of `version`, after verifying its checksum."""
    artefact = models.read_artefact(db, version)
    if hashlib.sha256(artefact).hexdigest() != version.checksum:
        raise DatabaseError(
            f"version {version.version} of {version.name} has been altered since it was "
            "registered (its checksum does not match): restore the database from a backup"
        )
    return artefact


def load_benchmarks(db: Db, outcomes: Iterable[str]) -> list[str]:
    """Return the names of the current benchmarks of `outcomes`, in that order."""
    live_versions = [version for version in models.list_versions(db) if version.state == "live"]
    benchmarks = resolve_benchmarks(models.list_model_events(db), live_versions)
    return [benchmarks[outcome] for outcome in outcomes if outcome in benchmarks]


def resolve_benchmarks(
    events: Sequence[ModelEvent], live_versions: Sequence[ModelVersion]
) -> dict[str, str]:
    """Return {outcome: model name}: the last model marked, or else the first eligible."""
    eligible_outcomes = {
        version.name: version.outcome
        for version in live_versions
        if version.card["can_be_benchmark"]
    }
    marked_names = [event.name for event in events if event.action == ModelAction.MADE_BENCHMARK]
    return {
        eligible_outcomes[name]: name
        for name in [*reversed(eligible_outcomes), *marked_names]
        if name in eligible_outcomes
    }


def list_current_benchmarks(db: Db) -> list[str]:
    live_versions = [
        ModelLineage.from_database(db, name).live_version
        for name in models.list_live_model_names(db)
    ]
    return list(resolve_benchmarks(models.list_model_events(db), live_versions).values())


def get_latest_run_date(db: Db) -> date | None:
    run = runs.get_latest_run(db)
    return run.as_of if run else None


def get_next_day(day: date | None) -> date | None:
    return day + timedelta(days=1) if day else None
