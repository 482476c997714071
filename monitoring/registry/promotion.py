"""Manual registry actions: approve or reject a candidate, roll back, and retire a model."""

from dataclasses import dataclass
from datetime import date

from monitoring.documents.blocks import Section
from monitoring.documents.markdown import render_markdown
from monitoring.domain.errors import InputError, Refusal
from monitoring.registry import model_versions
from monitoring.registry.model_summary import summarise_version
from monitoring.registry.model_versions import ModelLineage
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR, ModelAction, ModelVersion
from monitoring.store.tables import Db


@dataclass(frozen=True)
class CandidateSummary:
    name: str
    version: int
    sections: list[Section]  # the comparisons and model card for the approver

    @property
    def markdown(self) -> str:
        return render_markdown(self.sections)


@dataclass(frozen=True)
class LiveVersionChange:
    live_version: ModelVersion
    retired_version: ModelVersion
    effective_date: date | None

    @property
    def summary(self) -> str:
        start_text = (
            f"for operations from {self.effective_date}"
            if self.effective_date
            else "from the start"
        )
        return (
            f"Version {self.live_version.version} of {self.live_version.name} is live "
            f"{start_text}, "
            f"in place of version {self.retired_version.version}."
        )


def list_candidates(store: Store) -> list[CandidateSummary]:
    summaries = []
    with store.begin_read() as db:
        for name in models.list_candidate_names(db):
            version = models.list_versions(db, name)[-1]
            decisions = [
                decision
                for decision in models.list_decisions(db, name)
                if decision.candidate == version.version
            ]
            summaries.append(
                CandidateSummary(name, version.version, summarise_version(version, decisions))
            )
    return summaries


def get_candidate(store: Store, name: str, version: int | None = None) -> ModelVersion:
    """Return the candidate of model `name`. If `version` is given, it must match."""
    with store.begin_read() as db:
        lineage = ModelLineage.from_active_model(db, name)
    if version is not None:
        return _require_candidate(lineage, version)
    if lineage.candidate is None:
        raise Refusal(f"{name} has no candidate: `riskwatch models retrain {name}` looks for one")
    return lineage.candidate


def approve_candidate(
    store: Store, name: str, version: int, actor: str, reason: str = ""
) -> LiveVersionChange:
    actor = validate_actor(actor)
    with store.begin_write() as db:
        lineage = ModelLineage.from_database(db, name)
        return _promote_version(
            db, lineage, _require_candidate(lineage, version), actor, reason or "Approved."
        )


def reject_candidate(store: Store, name: str, version: int, actor: str, reason: str = "") -> None:
    actor = validate_actor(actor)
    with store.begin_write() as db:
        candidate = _require_candidate(ModelLineage.from_database(db, name), version)
        latest_run_date = model_versions.get_latest_run_date(db)
        models.add_event(
            db, candidate, ModelAction.REJECTED, latest_run_date, actor, reason or "Rejected."
        )


def roll_back_model(store: Store, name: str, actor: str, reason: str = "") -> LiveVersionChange:
    """Make the previous live version of model `name` live again."""
    actor = validate_actor(actor)
    with store.begin_write() as db:
        lineage = ModelLineage.from_active_model(db, name)
        if len(lineage.rollback_stack) < 2:
            raise Refusal(
                f"{name} has no version before {lineage.live_version.version} to roll back to"
            )
        _reject_outdated_candidate(db, lineage, actor, "rolled back")
        return _promote_version(
            db, lineage, lineage.rollback_stack[-2], actor, reason or "Rolled back."
        )


def reinstate_version(
    store: Store, name: str, version: int, actor: str, reason: str = ""
) -> LiveVersionChange:
    """Approve `version` of model `name` again, after it was rolled back."""
    actor = validate_actor(actor)
    with store.begin_write() as db:
        lineage = ModelLineage.from_active_model(db, name)
        model_version = lineage.get_version(version)
        if model_version not in lineage.rolled_back_versions:
            raise Refusal(f"version {version} of {name} is {model_version.state}, not rolled back")
        _reject_outdated_candidate(db, lineage, actor, "replaced")
        return _promote_version(db, lineage, model_version, actor, reason or "Approved again.")


def is_rolled_back(store: Store, name: str, version: int | None) -> bool:
    with store.begin_read() as db:
        lineage = ModelLineage.from_active_model(db, name)
    return any(other.version == version for other in lineage.rolled_back_versions)


def retire_model(store: Store, name: str, actor: str, reason: str = "") -> None:
    """Stop scoring and monitoring a model. Its versions and results are kept."""
    actor = validate_actor(actor)
    with store.begin_write() as db:
        lineage = ModelLineage.from_active_model(db, name)
        latest_run_date = model_versions.get_latest_run_date(db)
        outcome = store.workspace.dictionary.outcomes.get(lineage.live_version.outcome)
        if (
            outcome
            and outcome.family.is_event
            and name in model_versions.list_current_benchmarks(db)
        ):
            raise Refusal(
                f"hospitals are compared with {name}: first choose another model with "
                "`riskwatch models benchmark`"
            )
        if lineage.candidate:
            event_reason = "The model was retired."
            models.add_event(
                db, lineage.candidate, ModelAction.REJECTED, latest_run_date, actor, event_reason
            )
        event_reason = reason or "No longer monitored."
        models.add_event(
            db,
            lineage.live_version,
            ModelAction.RETIRED,
            model_versions.get_next_day(latest_run_date),
            actor,
            event_reason,
        )


def validate_actor(actor: str) -> str:
    """Return `actor` with whitespace normalised. It must not be blank or `AUTOMATIC`."""
    name = " ".join(actor.split())
    if not name or name.casefold() == SYSTEM_ACTOR:
        raise InputError(
            "a change of model is recorded under a person's name: give yours with --by"
        )
    return name


def _reject_outdated_candidate(db: Db, lineage: ModelLineage, actor: str, change: str) -> None:
    if lineage.candidate:
        reason = f"It was compared with version {lineage.live_version.version}, which was {change}."
        latest_run_date = model_versions.get_latest_run_date(db)
        models.add_event(
            db, lineage.candidate, ModelAction.REJECTED, latest_run_date, actor, reason
        )


def _require_candidate(lineage: ModelLineage, version_number: int) -> ModelVersion:
    version = lineage.get_version(version_number)
    if version != lineage.candidate:
        current_candidate = lineage.candidate
        candidate_hint = (
            f"version {current_candidate.version} is: read its comparison first"
            if current_candidate
            else "none is"
        )
        raise Refusal(
            f"version {version_number} of {lineage.name} is {version.state}, not the candidate; "
            f"{candidate_hint}"
        )
    return version


def _promote_version(
    db: Db, lineage: ModelLineage, version: ModelVersion, actor: str, reason: str
) -> LiveVersionChange:
    model_versions.read_verified_artefact(db, version)
    if not version.card[
        "can_be_benchmark"
    ] and lineage.name in model_versions.list_current_benchmarks(db):
        raise Refusal(
            f"hospitals are compared with {lineage.name}, and version {version.version} knows "
            "the hospital or what happened in theatre: first choose another model with "
            "`riskwatch models benchmark`"
        )
    latest_run_date = model_versions.get_latest_run_date(db)
    if latest_run_date and version.trained_to and version.trained_to > latest_run_date:
        raise Refusal(
            f"version {version.version} was trained on cases to {version.trained_to}, so those "
            f"after {latest_run_date} would have no risk: "
            f"first `riskwatch run --as-of {version.trained_to}`"
        )
    model_versions.replace_live_version(
        db, lineage.live_version, version, latest_run_date, actor, reason
    )
    return LiveVersionChange(
        version, lineage.live_version, model_versions.get_next_day(latest_run_date)
    )
