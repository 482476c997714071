"""Selects the audiences that are notified of a finding."""

from monitoring.domain.findings import Audience, Finding


def get_audiences(finding: Finding) -> list[Audience]:
    """Return the audiences to notify of `finding`, with its owner first."""
    return [
        audience
        for audience in finding.spec.audiences
        if finding.hospital or audience != Audience.LEAD
    ]


def describe_audience(audience: Audience, hospital: str) -> str:
    return f"the lead of {hospital}" if audience == Audience.LEAD else audience.value
