"""User actions on an incident: acknowledge, silence, resolve, reply, and their reversals."""

from collections.abc import Sequence
from datetime import date, timedelta

from monitoring.alerts.audiences import get_audiences
from monitoring.alerts.incidents import get_next_run_id
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.findings import Cause
from monitoring.store import access, alerts, outbox, runs
from monitoring.store.alerts import Incident, IncidentAction, IncidentEvent
from monitoring.store.database import Store
from monitoring.store.schema.incidents import ReplyStatus
from monitoring.store.tables import Db

MAX_NOTE_LENGTH = 10_000
MAX_SILENCE_DURATION = timedelta(days=366)
_RENEWAL_REASONS = {IncidentAction.REOPENED: "reopened", IncidentAction.UNSILENCED: "silence ended"}


def require_incident(db: Db, incident_id: str) -> Incident:
    """Return the incident with `incident_id`, ignoring case and surrounding whitespace."""
    incident = alerts.get_incident(db, incident_id.strip().upper())
    if incident is None:
        raise InputError(f"there is no incident {incident_id!r}: see `riskwatch alerts list --all`")
    return incident


def apply_incident_action(
    store: Store,
    incident_id: str,
    action: IncidentAction,
    actor: str,
    note: str = "",
    until: date | None = None,
    *,
    reply_status: ReplyStatus | None = None,
    is_note_shared: bool = False,
) -> Incident:
    """Apply `action`. Repeating the last action has no effect.

    `is_note_shared` is the author's statement that `note` has no patient data.
    """
    event_note = note.replace("\0", "").replace("\r\n", "\n").strip()
    with store.begin_write() as db:
        incident = require_incident(db, incident_id)
        history = alerts.list_incident_events(db, incident.id)
        run = runs.get_latest_run(db)
        as_of = max(incident.last_seen, run.as_of if run else date.min)
        event = IncidentEvent(
            incident.id,
            action,
            as_of,
            get_next_run_id(db),
            None,
            actor,
            event_note,
            until,
            get_utc_now(),
            reply_status,
            is_note_shared,
        )
        if _get_user_input(event) == _get_user_input(history[-1]):
            return incident
        _validate_action(incident, event)
        if action == IncidentAction.REOPENED:
            _require_no_successor(db, incident)
        alerts.append_events(db, [event])
        _queue_renewed_messages(db, incident, action, history)
        access.log_access(db, actor, action, incident.id)
        return require_incident(db, incident.id)


def _get_user_input(event: IncidentEvent) -> tuple[object, ...]:
    reply = event.note, event.reply_status, event.is_note_shared
    return event.action, event.actor, event.until, reply


def _require_no_successor(db: Db, incident: Incident) -> None:
    """Raise if another incident with the same key is open: a key has one at a time."""
    for other in alerts.list_incidents(db, open_only=True, hospital=incident.hospital):
        if (other.key, other.is_monitored) == (incident.key, incident.is_monitored):
            raise Refusal(f"{other.id} is open about the same problem: respond to that one")


def _queue_renewed_messages(
    db: Db, incident: Incident, action: IncidentAction, history: Sequence[IncidentEvent]
) -> None:
    """Notify again the audiences that received an alarm, since a pager has closed its alert."""
    if action not in _RENEWAL_REASONS:
        return
    earlier_count = sum(event.action == action for event in history)
    reason = _RENEWAL_REASONS[action] + (f" ({earlier_count + 1})" if earlier_count else "")
    messages = outbox.list_incident_messages(db, incident.id)
    finished_audiences = {message.audience for message in messages} - {
        message.audience for message in messages if not message.terminal_attempt
    }
    audiences = get_audiences(incident.finding)
    # As when a silence expires, only the owner is reminded.
    recipients = audiences if action == IncidentAction.REOPENED else audiences[:1]
    message_keys = [
        (incident.id, name, reason) for name in recipients if name in finished_audiences
    ]
    outbox.enqueue_messages(db, message_keys, get_utc_now())


def _validate_action(incident: Incident, event: IncidentEvent) -> None:
    action, note, until = event.action, event.note, event.until
    if action == IncidentAction.REOPENED:
        if incident.state != IncidentAction.RESOLVED:
            raise Refusal(f"{incident.id} is {incident.state}: only a resolved one can be reopened")
    elif incident.closed and action != IncidentAction.REPLIED:
        raise Refusal(f"{incident.id} is already {incident.state}")
    if action == IncidentAction.UNSILENCED and incident.state != IncidentAction.SILENCED:
        raise Refusal(f"{incident.id} is not silenced")
    if len(note) > MAX_NOTE_LENGTH:
        raise InputError(f"the note is over {MAX_NOTE_LENGTH:,} characters: shorten it")
    if action == IncidentAction.REPLIED and not (note or event.reply_status):
        raise InputError("the reply is empty: write what was found")
    if action == IncidentAction.RESOLVED and incident.cause == Cause.HOSPITAL and not note:
        raise InputError(
            "a hospital incident needs a note to be resolved: say what the review found"
        )
    if action == IncidentAction.RESOLVED and incident.finding.spec.is_attestation and not note:
        raise InputError(f"resolving {incident.id} needs a note: say what was checked, and how")
    # Silencing a watch would suppress its later alarm.
    if action == IncidentAction.SILENCED and not incident.alarmed:
        raise Refusal(f"{incident.id} is a watch and sends nothing: acknowledge it instead")
    today = date.today()
    if action == IncidentAction.SILENCED and not (
        until and today <= until <= today + MAX_SILENCE_DURATION
    ):
        raise InputError("a silence needs a last day, from today to a year ahead")
