"""Stores and reads incidents and their events."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from monitoring.domain.findings import (
    Cause,
    Finding,
    IncidentKey,
    Scope,
    ScopeLevel,
    Severity,
    get_kind_spec,
)
from monitoring.domain.findings.kinds import list_kind_specs
from monitoring.store.configurations import get_current_codes, list_equivalent_codes
from monitoring.store.incident_states import select_closing_events, select_incident_states
from monitoring.store.runs import get_latest_run
from monitoring.store.schema.incidents import (
    IncidentAction,
    ReplyStatus,
    incident_events,
    incident_rows,
)
from monitoring.store.schema.runs import runs
from monitoring.store.tables import Db, get_next_id

# The attributes of an Incident that are exported.
EXPORT_COLUMNS = (
    *("id", "opened", "alarmed", "severity", "cause", "hospital", "outcome", "model", "subject"),
    *("state", "summary", "kind", "since", "last_seen", "closed", "surgeon"),
)


@dataclass(frozen=True)
class IncidentEvent:
    incident: str
    action: IncidentAction
    as_of: date  # for a user action, the as-of date of the latest results at that time
    run: int  # the run that created the event, or else the next run after it
    finding: Finding | None = None
    actor: str = ""
    note: str = ""
    until: date | None = None
    at: datetime | None = None  # when a person acted, in UTC
    reply_status: ReplyStatus | None = None
    is_note_shared: bool = False  # its author stated that `note` has no patient data


@dataclass(frozen=True)
class Incident:
    id: str
    opened: date
    alarmed: date | None
    severity: Severity  # the highest reached
    cause: Cause
    kind: str
    hospital: str  # whose lead may see it, or "" if there is none; `finding.scope` is its unit
    surgeon: str  # set if the incident is about one surgeon, which makes it confidential
    outcome: str
    model: str
    subject: str
    summary: str
    since: date | None
    state: str  # open, acknowledged, silenced, resolved or cleared
    last_seen: date
    closed: date | None
    is_acknowledged: bool
    silenced_until: date | None  # remains set after the silence expires
    is_monitored: bool  # opened by a monitor, so cleared when its findings stop
    finding: Finding  # the latest alarm, or else the latest watch
    finding_as_of: date  # that finding's as-of date
    finding_run_id: int  # the run that produced that finding
    revision_note: str = ""  # how the data have changed since that finding; `summary` ends with it

    @property
    def key(self) -> IncidentKey:
        return self.finding.incident_key


def add_incidents(
    db: Db,
    new_incidents: dict[str, Finding],
    events: Sequence[IncidentEvent],
    is_monitored: bool,
) -> None:
    """Insert an incident for each finding in `new_incidents`, keyed by id; then append `events`."""
    if new_incidents:
        rows = [
            {
                "id": incident_id,
                "cause": finding.cause,
                "scope_level": finding.scope.level,
                "scope_code": finding.scope.code,
                "topic": finding.incident_key.topic,
                "hospital": finding.hospital,
                "monitored": is_monitored,
            }
            for incident_id, finding in new_incidents.items()
        ]
        db.execute(incident_rows.insert(), rows)
    append_events(db, events)


def append_events(db: Db, events: Sequence[IncidentEvent]) -> None:
    if not events:
        return
    rows = [
        vars(event)
        | {
            "id": event_id,
            "severity": event.finding and event.finding.severity,
            "finding": event.finding and serialize_finding(event.finding),
        }
        for event_id, event in enumerate(events, get_next_id(db, incident_events))
    ]
    db.execute(incident_events.insert(), rows)


def get_incident_ids(db: Db) -> set[str]:
    return set(db.scalars(sa.select(incident_rows.c.id)))


def is_run_recorded(db: Db, run_id: int) -> bool:
    """Return whether the findings of `run_id` are already stored."""
    event = incident_events.c
    query = sa.select(event.id).join(incident_rows).where(incident_rows.c.monitored)
    return db.scalar(query.where(event.run == run_id, event.at.is_(None)).limit(1)) is not None


def get_incident(db: Db, incident_id: str) -> Incident | None:
    matches = list_incidents(db, incident_ids=[incident_id])
    return matches[0] if matches else None


def get_incident_at_finding(db: Db, incident: Incident) -> Incident:
    """Return `incident` as of its finding's run, so with the hospital codes of that run."""
    (earlier_state,) = list_incidents(
        db, run_id=incident.finding_run_id, incident_ids=[incident.id]
    )
    return earlier_state


def list_incidents(
    db: Db,
    as_of: date | None = None,
    open_only: bool = False,
    run_id: int | None = None,
    hospital: str | None = None,
    incident_ids: Collection[str] | None = None,
    scope: Scope | None = None,
) -> list[Incident]:
    """Return incidents, oldest first, in their state now, on `as_of` or after `run_id`."""
    event = incident_events.c
    current_codes = _get_current_codes(db, run_id, as_of)
    filters: list[sa.ColumnElement[bool]] = []
    if as_of:
        latest_run = get_latest_run(db, as_of)
        acted_by_date = event.at <= datetime.combine(as_of, datetime.max.time())
        included_in_run = event.run <= (latest_run.id if latest_run else 0)
        filters += [event.as_of <= as_of, event.at.is_(None) | acted_by_date | included_in_run]
    if run_id is not None:
        filters.append(event.run <= run_id)
        as_of = as_of or db.scalar(sa.select(runs.c.as_of).where(runs.c.id == run_id))
    if incident_ids is not None:
        filters.append(event.incident.in_(incident_ids))
    today = as_of or date.today()
    if filters:
        query = _select_incidents(filters, open_only, today)
    else:
        query = _select_current_incidents(open_only, today)
    if hospital is not None:
        query = query.where(
            incident_rows.c.hospital.in_(list_equivalent_codes(hospital, current_codes))
        )
    if scope is not None:
        scope_codes = current_codes if scope.level == ScopeLevel.HOSPITAL else {}
        query = query.where(
            incident_rows.c.scope_level == scope.level,
            incident_rows.c.scope_code.in_(list_equivalent_codes(scope.code, scope_codes)),
        )
    return [_build_incident(row, current_codes) for row in db.execute(query)]


def _select_incidents(
    filters: Sequence[sa.ColumnElement[bool]], open_only: bool, today: date
) -> sa.Select[Any]:
    if open_only:
        event = incident_events.c
        closed_ids = sa.select(event.incident).where(event.id.in_(select_closing_events(filters)))
        filters = [*filters, event.incident.not_in(closed_ids.correlate(None))]
    return select_incident_states(filters, today).order_by("first_event")


@lru_cache(maxsize=2)
def _select_current_incidents(open_only: bool, today: date) -> sa.Select[Any]:
    """Return a cached query: building it takes longer than running it, twice in every run."""
    return _select_incidents([], open_only, today)


def list_incident_events(db: Db, incident_id: str) -> list[IncidentEvent]:
    query = incident_events.select().where(incident_events.c.incident == incident_id)
    return [
        IncidentEvent(
            incident_id,
            IncidentAction(row.action),
            row.as_of,
            row.run,
            row.finding and _deserialize_finding(row.finding),
            row.actor,
            row.note,
            row.until,
            row.at,
            row.reply_status and ReplyStatus(row.reply_status),
            row.is_note_shared,
        )
        for row in db.execute(query.order_by(incident_events.c.id))
    ]


def get_last_repliers(db: Db) -> dict[str, str]:
    """Return the actor by incident id, where the latest user action is a reply."""
    event = incident_events.c
    latest_event_ids = (
        sa.select(sa.func.max(event.id)).where(event.at.is_not(None)).group_by(event.incident)
    )
    query = sa.select(event.incident, event.actor).where(
        event.action == IncidentAction.REPLIED, event.id.in_(latest_event_ids.correlate(None))
    )
    return {row.incident: row.actor for row in db.execute(query)}


def get_restart_dates(db: Db, run_id: int | None = None) -> dict[IncidentKey, date]:
    """Return the date on which each monitor restarts, by its resolved alarm's `restart_key`.

    Resolving a watch restarts nothing, so that evidence below the alarm threshold is retained.
    An attestation is the exception: its resolution is the record that its monitor waits for.
    """
    event, incident = incident_events.c, incident_rows.c
    attestation_kinds = [spec.name for spec in list_kind_specs() if spec.is_attestation]
    is_attestation = event.finding["kind"].as_string().in_(attestation_kinds)
    restarting_ids = sa.select(event.incident).where(
        (event.severity == Severity.ALARM) | is_attestation
    )
    key_columns = incident.cause, incident.scope_level, incident.scope_code, incident.topic
    query = (
        sa.select(incident.id, *key_columns, event.as_of)
        .join(incident_events)
        .where(
            incident.monitored,
            event.action == IncidentAction.RESOLVED,
            incident.id.in_(restarting_ids.correlate(None)),
        )
    )
    # A resolution that was followed by a reopening is not a closing event.
    run_filters = [] if run_id is None else [event.run <= run_id]
    query = query.where(event.id.in_(select_closing_events(run_filters)))
    # In date order, so that a key's latest date is kept, also after a merger.
    rows = db.execute(query.order_by(event.as_of)).all()
    hospital_keys = {}
    if hospital_ids := [row.id for row in rows if row.cause == Cause.HOSPITAL]:
        hospital_keys = {
            item.id: item.finding.restart_key
            for item in list_incidents(db, run_id=run_id, incident_ids=hospital_ids)
        }
    current_codes, restart_dates = _get_current_codes(db, run_id), {}
    for incident_id, cause, level, code, topic, resolved_on in rows:
        scope = Scope(ScopeLevel(level), code).rename_hospital(current_codes)
        key = hospital_keys.get(incident_id, IncidentKey(Cause(cause), scope, topic))
        restart_dates[key] = resolved_on
    return restart_dates


def _get_current_codes(db: Db, run_id: int | None, as_of: date | None = None) -> dict[str, str]:
    last_batch = (
        db.scalar(sa.select(runs.c.last_batch).where(runs.c.id == run_id)) if run_id else None
    )
    return get_current_codes(db, last_batch, as_of)


def _build_incident(row: Any, current_codes: Mapping[str, str]) -> Incident:
    finding = _deserialize_finding(row.finding).rename_hospitals(current_codes)
    return Incident(
        id=row.id,
        opened=row.opened,
        alarmed=row.alarmed,
        severity=Severity(row.severity),
        cause=finding.cause,
        kind=finding.kind,
        hospital=current_codes.get(row.hospital, row.hospital),
        surgeon=finding.scope.code if finding.scope.level == ScopeLevel.SURGEON else "",
        outcome=finding.outcome,
        model=finding.model,
        subject=finding.subject,
        summary=f"{finding.summary} {row.revision_note}".strip(),
        since=finding.since,
        state=row.state,
        last_seen=row.last_seen,
        closed=row.closed,
        is_acknowledged=bool(row.is_acknowledged),
        silenced_until=row.silenced_until,
        is_monitored=row.monitored,
        finding=finding,
        finding_as_of=row.finding_as_of,
        finding_run_id=row.finding_run_id,
        revision_note=row.revision_note,
    )


def serialize_finding(finding: Finding) -> dict[str, Any]:
    return vars(finding) | {
        "scope": finding.scope._asdict(),
        "since": finding.since and finding.since.isoformat(),
        "until": finding.until and finding.until.isoformat(),
        "evidence": json.loads(finding.evidence.model_dump_json(exclude_defaults=True)),
    }


def _deserialize_finding(document: dict[str, Any]) -> Finding:
    evidence_type = get_kind_spec(document["kind"]).evidence_type
    converted_values: dict[str, Any] = {
        "severity": Severity(document["severity"]),
        "scope": Scope(ScopeLevel(document["scope"]["level"]), document["scope"]["code"]),
        "since": document["since"] and date.fromisoformat(document["since"]),
        "until": document.get("until") and date.fromisoformat(document["until"]),
        "evidence": evidence_type.model_validate(document["evidence"]),
    }
    return Finding(**document | converted_values)
