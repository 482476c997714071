"""Acknowledges and resolves PagerDuty's alerts when their incidents change state.

Both events are idempotent, so they need no claim. One that fails is retried at the next delivery.
"""

import logging
from datetime import datetime

from monitoring.alerts.escalation import is_silenced
from monitoring.alerts.notifications import make_dedup_key
from monitoring.alerts.pagerduty import StatusAction
from monitoring.alerts.routes import Route, resolve_all_routes
from monitoring.store import alerts, outbox
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.store.outbox import DeliveryResult

logger = logging.getLogger(__name__)

RESULTS_BY_ACTION: dict[StatusAction, DeliveryResult] = {
    "acknowledge": DeliveryResult.ACKNOWLEDGED,
    "resolve": DeliveryResult.RESOLVED,
}


def send_pager_updates(store: Store, now: datetime) -> None:
    pager_routes = {
        route
        for resolved_routes in resolve_all_routes(store.workspace).values()
        for route in resolved_routes.usable_routes
        if route.is_pager
    }
    for route in pager_routes:
        for incident_id, message_id, action in _list_due_updates(store, route, now):
            if not route.update_alert(make_dedup_key(store.workspace, incident_id), action):
                logger.warning("PagerDuty did not %s %s; it will be retried", action, incident_id)
                break  # so that an unresponsive route costs one timeout
            with store.begin_write() as db:
                outbox.record_attempt(db, message_id, RESULTS_BY_ACTION[action], now, route.key)


def _list_due_updates(
    store: Store, route: Route, now: datetime
) -> list[tuple[str, int, StatusAction]]:
    """Return (incident id, message id, action) for each of `route`'s alerts that is out of date."""
    with store.begin_read() as db:
        actions_by_incident = {
            incident.id: action
            for incident in alerts.list_incidents(db)
            if incident.alarmed and (action := _get_required_action(incident, now))
        }
        messages = outbox.list_incident_messages(db, *actions_by_incident)
    # A failed attempt counts too: the request may have timed out after it was accepted.
    attempts = sorted(
        (attempt, message.incident, message.id)
        for message in messages
        for attempt in message.attempts
        if attempt.route == route.key
    )
    last_attempts = {
        incident_id: (message_id, attempt.result) for attempt, incident_id, message_id in attempts
    }
    return [
        (incident_id, message_id, action)
        for incident_id, (message_id, last_result) in last_attempts.items()
        if last_result
        not in (
            DeliveryResult.RESOLVED,
            RESULTS_BY_ACTION[action := actions_by_incident[incident_id]],
        )
    ]


def _get_required_action(incident: Incident, now: datetime) -> StatusAction | None:
    # A silence resolves the alert, so that the reminder after it pages again.
    if incident.closed or is_silenced(incident, now):
        return "resolve"
    return "acknowledge" if incident.is_acknowledged and not incident.silenced_until else None
