"""Plans a model's retraining, applies the plan to the registry and records the decision."""

import hashlib
from collections.abc import Sequence
from datetime import date

from monitoring.domain.cohort import Cohort
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding
from monitoring.registry import model_versions
from monitoring.registry.comparison_results import ModelComparison
from monitoring.registry.model_cards import ModelCard
from monitoring.registry.model_versions import ModelLineage
from monitoring.retraining.policy import RetrainingPlan, RetrainingState, plan_retraining
from monitoring.retraining.update_selection import LoadedVersion
from monitoring.retraining.update_strategies import REFIT
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR, ModelAction, ModelVersion, RetrainingDecision
from monitoring.store.tables import Db


def retrain_model(
    store: Store,
    cohort: Cohort,
    name: str,
    findings: Sequence[Finding],
    *,
    is_manual: bool = False,
    since: date | None = None,
) -> RetrainingDecision:
    """Run retraining for model `name`. The same inputs return the same stored decision.

    `findings` come from the open incidents that are relevant to retraining. With `is_manual`,
    refreshing a candidate or trying a full refit does not wait for the data to grow.
    """
    settings = store.workspace.settings
    while True:
        with store.begin_read() as db:
            lineage = ModelLineage.from_database(db, name)
            input_digest = _compute_input_digest(
                cohort, lineage, findings, settings.retraining, is_manual, since
            )
            if lineage.is_retired:  # after this task was scheduled
                return RetrainingDecision(
                    name, cohort.as_of, input_digest, f"{name} has been retired."
                )
            previous_decisions = models.list_decisions(db, name)
            if existing_decision := next(
                (decision for decision in previous_decisions if decision.inputs == input_digest),
                None,
            ):
                return existing_decision
            retraining_state = _load_retraining_state(
                db, lineage, previous_decisions, cohort.dictionary
            )
        plan = plan_retraining(
            cohort, retraining_state, findings, settings.retraining,
            seed=settings.seed, is_manual=is_manual, since=since,
        )  # fmt: skip
        with store.begin_write() as db:
            # Retry if a user or another worker changed the registry in the meantime.
            if (
                ModelLineage.from_database(db, name) == lineage
                and models.list_decisions(db, name) == previous_decisions
            ):
                return _apply_plan(db, cohort, lineage, plan, input_digest)


def _load_retraining_state(
    db: Db, lineage: ModelLineage, decisions: Sequence[RetrainingDecision], dictionary: Dictionary
) -> RetrainingState:
    def load_version(version: ModelVersion) -> LoadedVersion:
        card = ModelCard.model_validate(version.card)
        window = (version.trained_from, version.trained_to)
        model = model_versions.load_model(db, version, dictionary)
        return LoadedVersion(version.version, model, card, *window, lineage.is_retrained(version))

    newest_version = lineage.versions[-1]
    last_event = [event for event in lineage.events if event.version == newest_version.version][-1]
    is_declined = (
        newest_version.state in ("rejected", "retired") and last_event.actor != SYSTEM_ACTOR
    )
    stored_comparisons = ((decision.comparison or {}).get("ladder") for decision in decisions)
    comparisons = [
        ModelComparison.model_validate(document) for document in stored_comparisons if document
    ]
    comparisons = [
        comparison
        for comparison in comparisons
        if comparison.last_day > (lineage.live_version.trained_to or date.min)
    ]
    refit_case_counts = [
        comparison.cases for comparison in comparisons if comparison.contenders[-1].name == REFIT
    ]
    return RetrainingState(
        lineage.name,
        lineage.live_version.outcome,
        load_version(lineage.live_version),
        load_version(lineage.candidate) if lineage.candidate else None,
        load_version(newest_version)
        if is_declined and lineage.is_retrained(newest_version)
        else None,
        lineage.is_rolled_back,
        refit_case_counts[-1] if refit_case_counts else 0,
        comparisons[-1].last_day if comparisons else None,
    )


def _apply_plan(
    db: Db, cohort: Cohort, lineage: ModelLineage, plan: RetrainingPlan, input_digest: str
) -> RetrainingDecision:
    candidate, live_version, summary = lineage.candidate, lineage.live_version, plan.summary
    # Later runs may have been stored already, and their predictions must not change.
    as_of = max(cohort.as_of, model_versions.get_latest_run_date(db) or date.min)
    if plan.draft:
        candidate = model_versions.register_version(
            db,
            live_version.name,
            live_version.outcome,
            plan.draft,
            cohort,
            as_of,
            SYSTEM_ACTOR,
            summary,
        )
        if not plan.should_promote:
            summary += f" It runs in shadow as version {candidate.version}."
    if candidate and plan.should_withdraw:
        models.add_event(db, candidate, ModelAction.REJECTED, as_of, SYSTEM_ACTOR, summary)
        candidate = None
    if candidate and plan.should_promote:
        model_versions.replace_live_version(
            db, live_version, candidate, as_of, SYSTEM_ACTOR, "Automatic promotion."
        )
        summary += (
            f" It is live from {model_versions.get_next_day(as_of)}, "
            f"as version {candidate.version}."
        )
    comparisons = {
        "ladder": plan.update_comparison,
        "predecessor" if plan.draft else "shadow": plan.shadow_comparison,
    }
    decision = RetrainingDecision(
        live_version.name,
        cohort.as_of,
        input_digest,
        summary,
        candidate.version if candidate else None,
        plan.should_promote,
        {
            key: comparison.model_dump(mode="json")
            for key, comparison in comparisons.items()
            if comparison
        }
        or None,
    )
    models.add_decision(db, decision)
    return decision


def _compute_input_digest(
    cohort: Cohort, lineage: ModelLineage, findings: Sequence[Finding], *options: object
) -> str:
    last_month = cohort.get_latest_month(lineage.live_version.outcome)
    month_fingerprints = [
        cohort.get_month_fingerprint(month) for month in range(last_month - 11, last_month + 1)
    ]
    finding_keys = sorted(f"{finding.incident_key} {finding.since}" for finding in findings)
    manual_event_ids = [event.id for event in lineage.events if event.actor != SYSTEM_ACTOR]
    return hashlib.sha256(
        repr((cohort.as_of, month_fingerprints, finding_keys, manual_event_ids, options)).encode()
    ).hexdigest()
