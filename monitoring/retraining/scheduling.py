"""Selects the models that are due for retraining. It loads no cases, so it is cheap."""

from collections.abc import Sequence
from datetime import date, timedelta

from monitoring.domain.findings import Finding, Severity
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.registry.model_versions import ModelLineage
from monitoring.store import models
from monitoring.store.tables import Db

# An update is fitted as soon as drift is significant, which is too early to estimate the O/E
# precisely. It is therefore rechecked each quarter for three years.
RECHECK_INTERVAL, RECHECK_PERIOD = timedelta(days=85), timedelta(days=3 * 365)


def list_due_models(db: Db, as_of: date, findings: Sequence[Finding]) -> list[str]:
    """Return the models with a finding, a candidate or an update due for a recheck.

    Models that already have a decision on or after `as_of` are excluded.
    """
    due_names = []
    for name in sorted(models.list_live_model_names(db)):
        lineage = ModelLineage.from_database(db, name)
        live_version = lineage.live_version
        last_decision_date = max(
            (decision.as_of for decision in models.list_decisions(db, name)), default=date.min
        )
        is_recent_update = (
            lineage.is_retrained(live_version)
            and as_of - (live_version.trained_to or date.min) <= RECHECK_PERIOD
        )
        is_recheck_due = is_recent_update and as_of - last_decision_date >= RECHECK_INTERVAL
        if last_decision_date < as_of and (
            filter_model_findings(findings, name, live_version.version)
            or lineage.candidate
            or is_recheck_due
        ):
            due_names.append(name)
    return due_names


def is_relevant_to_retraining(finding: Finding) -> bool:
    """Return True for any alarm, and for a watch of a kind that retrains a model."""
    return finding.severity == Severity.ALARM or finding.spec.retrains_at == Severity.WATCH


def filter_model_findings(findings: Sequence[Finding], name: str, version: int) -> list[Finding]:
    """Return the findings of a kind that retrains a model, for this `name` and `version`.

    The version is checked because an incident stays open for some months after the version that
    raised it has been replaced.
    """
    return [
        finding
        for finding in findings
        if finding.spec.retrains_at
        and finding.model == name
        and finding.get_evidence(ModelEvidence).version in (None, version)
    ]
