"""Queries for the pending work of stored runs. They load no cases, so any task can call them."""

from dataclasses import replace
from datetime import date

from monitoring.domain.errors import InputError
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.reports import editions
from monitoring.retraining import scheduling
from monitoring.store import alerts, metrics, models, runs
from monitoring.store.database import Store
from monitoring.store.models import RetrainingDecision
from monitoring.store.runs import Run
from monitoring.store.tables import Db


def get_unmeasured_models(db: Db, run: Run) -> list[str]:
    """Return the deployed models whose metrics are not yet stored for `run`."""
    return [
        name
        for name in run.settings["deployed"]
        if metrics.get_last_measured_run_id(db, name) < run.id
    ]


def get_open_findings(db: Db) -> list[Finding]:
    """Return the latest finding of each open incident that is relevant to retraining."""
    findings = (
        replace(incident.finding, severity=Severity.ALARM) if incident.alarmed else incident.finding
        for incident in alerts.list_incidents(db, open_only=True)
    )
    return list(filter(scheduling.is_relevant_to_retraining, findings))


def get_undecided_models(db: Db) -> list[str]:
    """Return the models that are due for retraining and have no decision since the last run."""
    run = runs.get_latest_run(db)
    due_names = scheduling.list_due_models(db, run.as_of, get_open_findings(db)) if run else []
    failed_names = get_failed_models(db)
    return [name for name in due_names if name not in failed_names]


def get_failed_models(db: Db) -> set[str]:
    """Return the models with an open incident because they cannot score."""
    return {
        incident.subject
        for incident in alerts.list_incidents(db, open_only=True)
        if incident.kind == FindingKind.UNUSABLE_MODEL
    }


def is_promotion_pending(store: Store, db: Db) -> bool:
    """Return whether monitoring must wait for an automatic promotion decision.

    That decision determines which version scores the next month.
    """
    return store.workspace.settings.retraining.automatic_promotion and bool(
        get_undecided_models(db)
    )


def get_finished_run(db: Db) -> Run | None:
    """Return the latest run if all its metrics are stored, else None."""
    run = runs.get_latest_run(db)
    return run if run and not get_unmeasured_models(db, run) else None


def require_finished_run(store: Store, as_of: date | None = None) -> Run:
    """Return the latest run up to `as_of`. Raise InputError if it is absent or unfinished."""
    with store.begin_read() as db:
        run = runs.get_latest_run(db, as_of)
        if run is None:
            suffix = f" on or before {as_of}" if as_of else " yet: start with `riskwatch run`"
            raise InputError(f"there is no monitoring run{suffix}")
        if get_unmeasured_models(db, run):
            raise InputError(f"the run of {run.as_of} is not finished: `riskwatch run` finishes it")
    return run


def can_continue(store: Store) -> bool:
    """Return whether a catch-up is incomplete, or an undeployed model may now have enough cases."""
    with store.begin_read() as db:
        run = runs.get_latest_run(db)
        undeployed_models = store.workspace.settings.models.keys() - models.list_model_names(db)
        return bool(run and (undeployed_models or not run.live)) and not is_promotion_pending(
            store, db
        )


def get_models_to_retrain(store: Store) -> list[str]:
    """Return the models to retrain now.

    An operator can approve only the current candidate, so without automatic promotion retraining is
    deferred until the live run.
    """
    with store.begin_read() as db:
        run = get_finished_run(db)
        return (
            get_undecided_models(db)
            if run and (run.live or is_promotion_pending(store, db))
            else []
        )


def is_new_candidate(store: Store, decision: RetrainingDecision) -> bool:
    """Return whether `decision` is the first to leave its candidate pending approval."""
    with store.begin_read() as db:
        candidate_versions = [
            stored_decision.candidate
            for stored_decision in models.list_decisions(db, decision.name)
        ]
    return not decision.promoted and candidate_versions.count(decision.candidate) == 1


def needs_publishing(store: Store) -> bool:
    with store.begin_read() as db:
        run = get_finished_run(db)
    return bool(run and run.live and not editions.get_edition(store.workspace, run.id))
