"""Converts findings to incidents: one per incident key, updated until it closes."""

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date
from itertools import count

from monitoring.alerts.audiences import get_audiences
from monitoring.domain.clock import get_utc_now
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    IncidentKey,
    ScopeLevel,
)
from monitoring.domain.findings.matching import match_findings
from monitoring.domain.months import get_month
from monitoring.domain.workspace import Workspace
from monitoring.store import alerts, outbox, runs
from monitoring.store.alerts import Incident, IncidentAction, IncidentEvent
from monitoring.store.database import Store
from monitoring.store.tables import Db

ALARM_REASON = "alarm"  # the reason for an incident's first message
NEW_EVIDENCE_REASON = "new evidence"

CAUSES_BY_URGENCY = (Cause.SYSTEM, Cause.HOSPITAL, Cause.MODEL, Cause.DATA, Cause.CASE_MIX)

# Excludes look-alike characters, and vowels so that an id cannot spell a word.
ID_ALPHABET = "23456789BCDFGHJKMNPQRSTVWXZ"


def record_findings(
    db: Db,
    workspace: Workspace,
    run: runs.Run,
    findings: Iterable[Finding],
    notes: Mapping[IncidentKey, str] | None = None,
) -> None:
    """Open, update and clear incidents in `run`'s transaction; queue messages if live.

    `notes` say, by incident key, how the data behind an open incident have changed.
    """
    if not alerts.is_run_recorded(db, run.id):
        open_incidents = _get_open_incidents(db, is_monitored=True)
        findings_by_key = match_findings(
            findings, [incident.finding for incident in open_incidents.values()], notes or {}
        )
        _add_findings(db, findings_by_key, open_incidents, run.as_of, run.id, is_monitored=True)
        _queue_new_evidence_messages(db, open_incidents, findings_by_key)
        events = _build_follow_up_events(open_incidents.values(), findings_by_key, notes or {}, run)
        alerts.append_events(db, list(events))
    if run.live:
        _queue_alarm_messages(db, alerts.list_incidents(db, open_only=True))
        outbox.record_live_run(db, run.id, get_utc_now())


def report_finding(store: Store, finding: Finding, as_of: date) -> None:
    """Open or update an incident that does not come from a monitor. Runs never clear it."""
    with store.begin_write() as db:
        open_incidents = _get_open_incidents(db, is_monitored=False)
        existing = open_incidents.get(finding.incident_key)
        if existing and alerts.serialize_finding(existing.finding) == alerts.serialize_finding(
            finding
        ):
            return
        _add_findings(
            db,
            {finding.incident_key: finding},
            open_incidents,
            as_of,
            get_next_run_id(db),
            is_monitored=False,
        )
        _queue_alarm_messages(
            db, [_get_open_incidents(db, is_monitored=False)[finding.incident_key]]
        )


def clear_reported_incident(store: Store, incident_key: IncidentKey, as_of: date) -> None:
    """Clear the incident that `report_finding` opened for `incident_key`, if any."""
    with store.begin_read() as db:  # usually none is open, so avoid waiting for the write lock
        if incident_key not in _get_open_incidents(db, is_monitored=False):
            return
    with store.begin_write() as db:
        if existing := _get_open_incidents(db, is_monitored=False).get(incident_key):
            cleared_on = max(as_of, existing.last_seen)
            alerts.append_events(
                db,
                [
                    IncidentEvent(
                        existing.id, IncidentAction.CLEARED, cleared_on, get_next_run_id(db)
                    )
                ],
            )


def sort_by_urgency(incidents: Iterable[Incident]) -> list[Incident]:
    """Return `incidents` sorted with the most urgent first.

    The order is open before closed, alarms before watches, unanswered first, by cause, then newest
    first.
    """

    def get_sort_key(incident: Incident) -> tuple[int, ...]:
        if incident.closed:
            return 1, -incident.closed.toordinal()
        cause_rank = CAUSES_BY_URGENCY.index(incident.cause)
        return (
            0,
            not incident.alarmed,
            incident.state != "open",
            cause_rank,
            -incident.opened.toordinal(),
        )

    return sorted(incidents, key=get_sort_key)


def get_next_run_id(db: Db) -> int:
    latest_run = runs.get_latest_run(db)
    return latest_run.id + 1 if latest_run else 1


def _get_open_incidents(db: Db, is_monitored: bool) -> dict[IncidentKey, Incident]:
    return {
        incident.key: incident
        for incident in alerts.list_incidents(db, open_only=True)
        if incident.is_monitored == is_monitored
    }


def _add_findings(
    db: Db,
    findings: Mapping[IncidentKey, Finding],
    open_incidents: Mapping[IncidentKey, Incident],
    as_of: date,
    run_id: int,
    is_monitored: bool,
) -> None:
    used_ids = alerts.get_incident_ids(db) if findings.keys() - open_incidents.keys() else set()
    new_incidents, events = {}, []
    for incident_key, finding in findings.items():
        if incident_key in open_incidents:
            incident_id = open_incidents[incident_key].id
        else:
            incident_id = _generate_incident_id(incident_key, as_of, used_ids)
            used_ids.add(incident_id)
            new_incidents[incident_id] = finding
        events.append(IncidentEvent(incident_id, IncidentAction.FOUND, as_of, run_id, finding))
    alerts.add_incidents(db, new_incidents, events, is_monitored)


def _generate_incident_id(incident_key: IncidentKey, opened_on: date, used_ids: set[str]) -> str:
    """Return a deterministic id not in `used_ids`, such as H-7K3QX for a hospital incident."""

    cause, scope, topic = incident_key
    if scope.level == ScopeLevel.SURGEON:
        # The id is sent to shared routes, where a hash of the code could be reversed by trial.
        scope, topic = NATIONAL_SCOPE, ""

    def derive_id(attempt: int) -> str:
        digest = hashlib.sha256(
            json.dumps([cause, scope.code, topic, str(opened_on), attempt]).encode()
        ).digest()
        letters = "".join(ID_ALPHABET[byte % len(ID_ALPHABET)] for byte in digest[:5])
        return f"{cause[0].upper()}-{letters}"

    return next(candidate for candidate in map(derive_id, count()) if candidate not in used_ids)


def _build_follow_up_events(
    incidents: Iterable[Incident],
    detected_keys: Collection[IncidentKey],
    notes: Mapping[IncidentKey, str],
    run: runs.Run,
) -> Iterator[IncidentEvent]:
    """Yield the events that clear open `incidents`, or revise their notes."""
    for incident in incidents:
        note = notes.get(incident.key, incident.revision_note)
        if incident.key not in detected_keys and incident.finding.spec.closing_rule.should_clear(
            bool(incident.alarmed), get_month(run.as_of) - get_month(incident.last_seen), bool(note)
        ):
            yield IncidentEvent(incident.id, IncidentAction.CLEARED, run.as_of, run.id, note=note)
        elif note != incident.revision_note and incident.finding.evidence.period_counts:
            yield IncidentEvent(incident.id, IncidentAction.REVISED, run.as_of, run.id, note=note)


def _get_message_reason(incident: Incident) -> str:
    """Return ALARM_REASON, or another reason for a further fault, so that it is sent too."""
    recurred_on = incident.finding.evidence.recurred_on
    return f"again from {recurred_on:%B %Y}" if recurred_on else ALARM_REASON


def _queue_new_evidence_messages(
    db: Db, incidents: Mapping[IncidentKey, Incident], findings: Mapping[IncidentKey, Finding]
) -> None:
    """Notify again if an alarm that was sent for complications now has the outcome's own excess."""
    message_keys = [
        (incident.id, audience, NEW_EVIDENCE_REASON)
        for key, finding in findings.items()
        if (incident := incidents.get(key))
        and finding.is_primary_outcome_alarm
        and not incident.finding.is_primary_outcome_alarm
        and outbox.list_incident_messages(db, incident.id)
        for audience in get_audiences(finding)
    ]
    if message_keys:
        outbox.enqueue_messages(db, message_keys, get_utc_now())


def _queue_alarm_messages(db: Db, incidents: Iterable[Incident]) -> None:
    message_keys = [
        (incident.id, audience, _get_message_reason(incident))
        for incident in incidents
        if incident.alarmed
        for audience in get_audiences(incident.finding)
    ]
    outbox.enqueue_messages(db, message_keys, get_utc_now())
