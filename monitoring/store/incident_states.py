"""The one definition of an incident's state, for `store.alerts` and the `analyst_alerts` view."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import sqlalchemy as sa

from monitoring.domain.findings import Severity
from monitoring.store.schema.incidents import IncidentAction, incident_events, incident_rows

CLOSING_ACTIONS = (IncidentAction.CLEARED.value, IncidentAction.RESOLVED.value)
# The note of these events is written by a run, never by a person.
REVISING_ACTIONS = (IncidentAction.CLEARED.value, IncidentAction.REVISED.value)
# The `until` of the latest of these events is the incident's silence. Only a silence has one.
_SILENCE_ACTIONS = (
    IncidentAction.SILENCED.value,
    IncidentAction.UNSILENCED.value,
    IncidentAction.REOPENED.value,
)
# Whoever reopens an incident takes it on.
_ACKNOWLEDGING_ACTIONS = (IncidentAction.ACKNOWLEDGED.value, IncidentAction.REOPENED.value)


def select_closing_events(event_filters: Sequence[sa.ColumnElement[bool]] = ()) -> sa.Select[Any]:
    """Return a query for the id of each closed incident's closing event, after any reopening."""
    event = incident_events.c
    is_reopening = event.action == IncidentAction.REOPENED.value
    last_reopening_id = sa.func.max(sa.case((is_reopening, event.id), else_=0))
    return (
        sa.select(sa.func.max(event.id))
        .where(event.action.in_(CLOSING_ACTIONS) | is_reopening, *event_filters)
        .group_by(event.incident)
        .having(sa.func.max(event.id) > last_reopening_id)
        .correlate(None)
    )


def select_incident_states(
    event_filters: Sequence[sa.ColumnElement[bool]] = (), today: date | None = None
) -> sa.Select[Any]:
    """Return a query with one row per incident, derived from the events that pass `event_filters`.

    `finding` is the latest alarm, or else the latest watch. `today` decides whether a silence has
    expired, and defaults to the database's date.
    """
    summary = _summarise_events(event_filters)
    finding_event = incident_events.alias("finding_event")
    silence_event = incident_events.alias("silence_event")
    revision_event = incident_events.alias("revision_event")
    is_current_revision = (revision_event.c.id == summary.c.revised_event) & (
        revision_event.c.id > summary.c.found_event
    )
    # Acknowledging a watch does not acknowledge the alarm that it later becomes.
    is_acknowledged = summary.c.acknowledged_event > sa.func.coalesce(summary.c.alarm_event, 0)
    state = sa.case(
        (summary.c.closed_by.is_not(None), summary.c.closed_by),
        (silence_event.c.until >= (today or sa.func.current_date()), IncidentAction.SILENCED.value),
        (is_acknowledged, IncidentAction.ACKNOWLEDGED.value),
        else_="open",
    )
    return (
        sa.select(
            incident_rows,
            *summary.c["first_event", "opened", "alarmed", "closed", "last_seen"],
            state.label("state"),
            is_acknowledged.label("is_acknowledged"),
            silence_event.c.until.label("silenced_until"),
            *finding_event.c["severity", "finding"],
            finding_event.c.as_of.label("finding_as_of"),
            finding_event.c.run.label("finding_run_id"),
            sa.func.coalesce(revision_event.c.note, "").label("revision_note"),
        )
        .join_from(summary, incident_rows, incident_rows.c.id == summary.c.incident)
        .join(finding_event, finding_event.c.id == summary.c.found_event)
        .outerjoin(silence_event, silence_event.c.id == summary.c.silenced_event)
        .outerjoin(revision_event, is_current_revision)
    )


def _summarise_events(event_filters: Sequence[sa.ColumnElement[bool]]) -> sa.Subquery:
    event = incident_events.c
    is_alarm = event.severity == Severity.ALARM.value
    is_closing = event.id.in_(select_closing_events(event_filters))

    def select_min(value: Any, condition: Any) -> Any:
        return sa.func.min(sa.case((condition, value)))

    def select_max(value: Any, condition: Any) -> Any:
        return sa.func.max(sa.case((condition, value)))

    def select_last_event_id(action: IncidentAction) -> Any:
        return select_max(event.id, event.action == action.value)

    return (
        sa.select(
            event.incident,
            sa.func.min(event.id).label("first_event"),
            sa.func.min(event.as_of).label("opened"),
            select_min(event.as_of, is_alarm).label("alarmed"),
            select_min(event.id, is_alarm).label("alarm_event"),
            select_min(event.as_of, is_closing).label("closed"),
            select_min(event.action, is_closing).label("closed_by"),
            sa.func.coalesce(
                select_max(event.id, is_alarm), select_last_event_id(IncidentAction.FOUND)
            ).label("found_event"),
            select_max(event.as_of, event.action == IncidentAction.FOUND.value).label("last_seen"),
            select_max(event.id, event.action.in_(_ACKNOWLEDGING_ACTIONS)).label(
                "acknowledged_event"
            ),
            select_max(event.id, event.action.in_(_SILENCE_ACTIONS)).label("silenced_event"),
            select_max(event.id, event.action.in_(REVISING_ACTIONS)).label("revised_event"),
        )
        .where(*event_filters)
        .group_by(event.incident)
        .subquery("summary")
    )
