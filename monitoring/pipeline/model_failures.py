"""Turns a stored model that cannot score into a `system` alarm, so that other models continue."""

from collections.abc import Collection
from contextlib import suppress
from datetime import date

import pandas as pd

from monitoring.alerts import incidents
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.pipeline import backlog
from monitoring.registry import model_versions, scoring
from monitoring.registry.model_versions import ModelLineage, UnusableModelError
from monitoring.store import models
from monitoring.store.database import Store


def score_or_report_failure(store: Store, name: str, revisions: pd.DataFrame, as_of: date) -> None:
    """Score `revisions` with model `name`, and open or clear the incident for its failure."""
    try:
        _score_model(store, name, revisions)
    except UnusableModelError as error:
        summary = f"New cases are not scored: {error}."
        incidents.report_finding(store, _make_finding(name, summary), as_of)
    else:
        incidents.clear_reported_incident(store, _make_finding(name).incident_key, as_of)


def clear_retired_models(store: Store, as_of: date) -> list[str]:
    """Clear the failure incidents of retired models, and return the names of the others."""
    with store.begin_read() as db:
        failed_names, live_names = backlog.get_failed_models(db), models.list_live_model_names(db)
    for name in failed_names.difference(live_names):
        incidents.clear_reported_incident(store, _make_finding(name).incident_key, as_of)
    return [name for name in live_names if name in failed_names]


def has_any_recovered(store: Store, failed_names: Collection[str], revisions: pd.DataFrame) -> bool:
    """Return whether one of `failed_names` now scores `revisions`, which calls for a new run."""
    for name in failed_names:
        with suppress(UnusableModelError):
            _score_model(store, name, revisions)
            return True
    return False


def _score_model(store: Store, name: str, revisions: pd.DataFrame) -> None:
    scoring.score_revisions(store, name, revisions)
    # With no new case, scoring loads nothing.
    with store.begin_read() as db:
        lineage = ModelLineage.from_database(db, name)
        for version in filter(None, [lineage.live_version, lineage.candidate]):
            model_versions.load_model(db, version, store.workspace.dictionary)


def _make_finding(name: str, summary: str = "") -> Finding:
    return Finding(FindingKind.UNUSABLE_MODEL, Severity.ALARM, summary, subject=name)
