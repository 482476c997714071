"""Assigns a run's findings to the open incidents, for the pipeline and for simulations."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from monitoring.domain.findings.classification import Severity
from monitoring.domain.findings.finding import Finding, IncidentKey
from monitoring.domain.findings.kinds import FindingKind


def is_same_incident(finding: Finding, other: Finding) -> bool:
    """Return whether the findings have one key, or share a variable of a kind that merges."""
    return finding.incident_key == other.incident_key or _share_merged_variable(finding, other)


def match_findings(
    findings: Iterable[Finding],
    open_findings: Collection[Finding],
    notes: Mapping[IncidentKey, str],
) -> dict[IncidentKey, Finding]:
    """Return the first alarm for each incident key, or else its first watch.

    Variables that changed together stay in one incident, even if later runs group them differently.
    `notes` say, by incident key, how the data behind an open incident have changed.
    """
    # A watch would keep these alarms open, still asking for outcomes that have arrived.
    completed_keys = {
        finding.incident_key
        for finding in open_findings
        if finding.kind == FindingKind.UNCONFIRMED_EXCESS and notes.get(finding.incident_key)
    }
    findings_by_key: dict[IncidentKey, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity != Severity.ALARM):
        if finding.severity == Severity.ALARM or finding.incident_key not in completed_keys:
            findings_by_key.setdefault(*_match_open_finding(finding, open_findings))
    return dict(sorted(findings_by_key.items()))


def _share_merged_variable(finding: Finding, other: Finding) -> bool:
    return bool(
        finding.spec.merged_subject
        and (finding.scope, finding.kind) == (other.scope, other.kind)
        and {finding.subject, *finding.variables} & {other.subject, *other.variables}
    )


def _match_open_finding(
    finding: Finding, open_findings: Collection[Finding]
) -> tuple[IncidentKey, Finding]:
    """Return the incident key for `finding`, and the finding merged with that incident's."""
    related_findings = [other for other in open_findings if _share_merged_variable(finding, other)]
    if not related_findings:
        return finding.incident_key, finding
    existing = max(
        related_findings,
        key=lambda other: (
            other.incident_key == finding.incident_key,
            other.severity == Severity.ALARM,
        ),
    )
    variable_names = dict.fromkeys([*finding.variables, *existing.variables])
    if len(variable_names) > 1:
        finding = replace(finding, subject=finding.spec.merged_subject).with_evidence(
            variables=tuple(variable_names)
        )
    return existing.incident_key, finding
