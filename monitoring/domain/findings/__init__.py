"""Findings, the output of the monitors, and the specification of each kind."""

from monitoring.domain.findings.classification import Audience, Cause, Severity, Verdict
from monitoring.domain.findings.finding import Finding, IncidentKey
from monitoring.domain.findings.kinds import FindingKind, get_kind_spec
from monitoring.domain.findings.scope import NATIONAL_SCOPE, Scope, ScopeLevel
from monitoring.domain.findings.spec import MONTHS_TO_CLEAR, FindingKindSpec, Impact

__all__ = [
    "MONTHS_TO_CLEAR",
    "NATIONAL_SCOPE",
    "Audience",
    "Cause",
    "Finding",
    "FindingKind",
    "FindingKindSpec",
    "Impact",
    "IncidentKey",
    "Scope",
    "ScopeLevel",
    "Severity",
    "Verdict",
    "get_kind_spec",
]
