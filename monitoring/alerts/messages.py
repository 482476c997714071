"""Formats alert text: short enough for a phone, with counts but no patient-level values."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from monitoring.alerts.incidents import ALARM_REASON
from monitoring.alerts.notifications import Notification, make_dedup_key
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import Cause, Finding
from monitoring.domain.findings.spec import Topic
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import Workspace
from monitoring.store.alerts import Incident, IncidentEvent
from monitoring.store.schema.incidents import ReplyStatus

# Patients may be at risk, or nothing is being monitored.
CRITICAL_CAUSES = (Cause.HOSPITAL, Cause.SYSTEM)

REPLY_STATUS_LABELS = {
    ReplyStatus.INVESTIGATING: "We are looking into it",
    ReplyStatus.CORRECTING: "We found the cause, and will send corrections",
    ReplyStatus.CORRECTED: "We have sent corrections",
    ReplyStatus.DATA_CONFIRMED: "The data are right as sent",
    ReplyStatus.HELP_REQUESTED: "We need help",
}


def format_headline(incident: Incident, workspace: Workspace) -> str:
    names = filter(
        None,
        [
            incident.surgeon,
            format_hospital_name(incident.hospital, workspace),
            _format_topic(incident, workspace),
        ],
    )
    text = ": ".join(filter(None, [incident.finding.spec.guidance.title, ", ".join(names)]))
    return " ".join(text.split())  # a line break would inject another mail header


def format_hospital_name(code: str, workspace: Workspace) -> str:
    """Return the hospital's name, labelled if numeric so that it is not read as a count."""
    name = workspace.settings.get_hospital_name(code)
    if name.isdigit():
        with suppress(Refusal):
            return f"{workspace.dictionary.get_label(workspace.dictionary.hospital)} {name}"
    return name


def _format_topic(incident: Incident, workspace: Workspace) -> str:
    """Return the incident's topic as the dictionary labels it, or "" if the title implies it."""
    topic = incident.finding.spec.headline_topic
    if topic is None:
        return ""
    if topic == Topic.MODEL:
        return incident.model
    try:
        dictionary = workspace.dictionary
    except Refusal:  # an invalid dictionary must not block the alarm
        return incident.key.topic
    if topic == Topic.OUTCOME:
        outcome = dictionary.outcomes.get(incident.outcome)
        return (outcome and outcome.label) or incident.outcome
    return dictionary.get_label(incident.subject)


def format_evidence(finding: Finding) -> dict[str, str]:
    formatted_evidence = {
        label[:1].upper() + label[1:]: _format_evidence_value(value)
        for label, value in finding.evidence.get_labelled_values().items()
    }
    if finding.since:
        formatted_evidence["Estimated start"] = f"{finding.since:%B %Y}"
    if finding.until:
        formatted_evidence["Estimated end"] = f"{finding.until:%B %Y}"
    return formatted_evidence


def _format_evidence_value(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def select_key_events(history: Sequence[IncidentEvent]) -> list[IncidentEvent]:
    """Return `history` without findings that repeat the previous severity and kind.

    User actions and the latest finding are always included.
    """
    finding_events = [(event, event.finding) for event in history if event.finding]
    repeated_event_ids = {
        id(event)
        for (_, previous), (event, current) in pairwise(finding_events[:-1])
        if current.severity == previous.severity and current.kind == previous.kind
    }
    return [event for event in history if id(event) not in repeated_event_ids]


def describe_event(event: IncidentEvent) -> str:
    if event.finding:
        return f"{event.finding.severity.capitalize()}: {event.finding.summary}"
    if event.reply_status:
        return f"{event.action.capitalize()}: {REPLY_STATUS_LABELS[event.reply_status]}"
    return event.action.capitalize() + (f" until {event.until}" if event.until else "")


def build_notification(
    incident: Incident, workspace: Workspace, reason: str = ALARM_REASON
) -> Notification:
    portal_url = workspace.settings.portal.base_url
    if incident.surgeon:
        # Any route may be a shared mailbox or channel, so the message says only where to sign in.
        return Notification(
            f"[{_format_label('confidential', reason)}] Sign in to read it ({incident.id})",
            f"A confidential alarm needs attention.\n\n{_format_footer(workspace.settings)}",
            "critical",
            {"Incident": f"{portal_url}/incidents/{incident.id}"},
            make_dedup_key(workspace, incident.id),
        )
    return Notification(
        _format_title(incident, reason, workspace),
        _format_text(incident, workspace.settings),
        "critical" if incident.cause in CRITICAL_CAUSES else "error",
        {
            "Incident": f"{portal_url}/incidents/{incident.id}",
            "Runbook": f"{portal_url}/runbook#{incident.kind}",
        },
        make_dedup_key(workspace, incident.id),
    )


def _format_label(category: str, reason: str) -> str:
    return f"{category} alarm" if reason == ALARM_REASON else f"{category} alarm, {reason}"


def _format_footer(settings: Settings) -> str:
    return settings.title + (" (simulated data)" if settings.simulated else "")


def _format_title(incident: Incident, reason: str, workspace: Workspace) -> str:
    label = _format_label(incident.cause, reason)
    return f"[{label}] {format_headline(incident, workspace)} ({incident.id})"


def _format_text(incident: Incident, settings: Settings) -> str:
    guidance = incident.finding.spec.guidance
    evidence_values = format_evidence(incident.finding) | {"As of": str(incident.finding_as_of)}
    paragraphs = [
        incident.summary,
        "\n".join(
            ["Evidence:", *(f"- {name}: {value}" for name, value in evidence_values.items())]
        ),
        f"Likely cause: {guidance.likely_cause}",
        f"First step: {guidance.first_step}",
        _format_footer(settings),
    ]
    return "\n\n".join(paragraphs)
