"""Delivers the messages in the outbox. Safe to run in several processes at once.

Each attempt is claimed in the database, sent outside any transaction, and then recorded. If the
process dies in between, the claim expires after `CLAIM_TIMEOUT`, so delivery is at least once.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from monitoring.alerts.escalation import UNANSWERED_REASON, is_silenced, queue_escalations
from monitoring.alerts.incidents import clear_reported_incident, report_finding
from monitoring.alerts.messages import build_notification
from monitoring.alerts.pager_updates import RESULTS_BY_ACTION, send_pager_updates
from monitoring.alerts.routes import Route, resolve_routes
from monitoring.domain.clock import get_utc_now
from monitoring.domain.findings import (
    Audience,
    Finding,
    FindingKind,
    Severity,
)
from monitoring.domain.workspace import Workspace
from monitoring.store import alerts, outbox
from monitoring.store.alerts import Incident
from monitoring.store.database import Store
from monitoring.store.outbox import DeliveryAttempt, DeliveryResult, Message
from monitoring.store.tables import Db

CLAIM_TIMEOUT = timedelta(minutes=5)
RETRY_DELAY_MINUTES = (1, 2, 5, 15, 30, 60)  # the last delay repeats indefinitely
FAILURES_BEFORE_ALARM = 3

UNDELIVERED_FINDING = Finding(
    FindingKind.UNDELIVERED,
    Severity.ALARM,
    "An alarm has failed to reach one of its routes several times. It is still being retried.",
    subject="delivery",
)


class DeliverySummary(NamedTuple):
    sent_count: int  # one for each message and route
    failed_count: int
    pending_count: int  # messages still in the outbox


def deliver_messages(
    store: Store, *, skip_backoff: bool = False, now: datetime | None = None
) -> DeliverySummary:
    """Send the messages that are due. `skip_backoff` retries failed ones immediately."""
    queue_escalations(store, now or get_utc_now())
    sender = _MessageSender(store, skip_backoff, now)
    sender.send_pending_messages()
    if _update_undelivered_alarm(store, now or get_utc_now()):
        sender.send_pending_messages()
    send_pager_updates(store, now or get_utc_now())
    with store.begin_read() as db:
        pending_count = len(outbox.list_pending_messages(db))
    return DeliverySummary(
        sender.result_counts[DeliveryResult.SENT],
        sender.result_counts[DeliveryResult.FAILED],
        pending_count,
    )


def list_pending_with_incidents(db: Db) -> list[tuple[Message, Incident]]:
    messages = outbox.list_pending_messages(db)
    incidents_by_id = {
        incident.id: incident
        for incident in alerts.list_incidents(
            db, incident_ids={message.incident for message in messages}
        )
    }
    return [(message, incidents_by_id[message.incident]) for message in messages]


def describe_delivery_status(workspace: Workspace, message: Message, incident: Incident) -> str:
    """Return the delivery status of `message` as display text."""
    if message.terminal_attempt and message.terminal_attempt.result == DeliveryResult.DELIVERED:
        return f"delivered {message.terminal_attempt.at:%Y-%m-%d %H:%M} UTC"
    if message.terminal_attempt or incident.closed:
        return "not delivered: the incident was dealt with first"
    resolved_routes = resolve_routes(workspace, Audience(message.audience), incident.hospital)
    if is_silenced(incident, get_utc_now()):
        return f"held: silenced until {incident.silenced_until}"
    if message.failure_count:
        return f"undelivered: failed attempts {message.failure_count}, retrying"
    if resolved_routes.unset_variables:
        return "undelivered: a route's environment variable is not set"
    return "waiting to be sent" if resolved_routes.usable_routes else "undelivered: no route is set"


class _MessageSender:
    def __init__(self, store: Store, skip_backoff: bool, now: datetime | None) -> None:
        self.store, self.skip_backoff = store, skip_backoff
        self.get_current_time = lambda: now or get_utc_now()
        self.result_counts: Counter[DeliveryResult] = Counter()
        # So that an unresponsive route costs one timeout in total.
        self.failed_routes: set[Route] = set()

    def send_pending_messages(self) -> None:
        with self.store.begin_read() as db:
            pending_messages = list_pending_with_incidents(db)
        # Sort by failure count, so that a message that a route rejects cannot block the others.
        for message, incident in sorted(pending_messages, key=lambda pair: pair[0].failure_count):
            if incident.closed or (
                incident.is_acknowledged and message.reason == UNANSWERED_REASON
            ):
                self._finalize_message(message, DeliveryResult.OVERTAKEN)
            elif not is_silenced(incident, self.get_current_time()):
                resolved_routes = resolve_routes(
                    self.store.workspace, Audience(message.audience), incident.hospital
                )
                route_successes = [
                    self._send_to_route(route, message, incident)
                    for route in resolved_routes.usable_routes
                ]
                if resolved_routes.is_complete and all(route_successes):
                    self._finalize_message(message, DeliveryResult.DELIVERED)

    def _send_to_route(self, route: Route, message: Message, incident: Incident) -> bool:
        """Send `message` if due, and return whether this or an earlier attempt succeeded."""
        with self.store.begin_write() as db:
            # Two audiences may share a route, which must receive the message only once.
            same_reason_messages = [
                other
                for other in outbox.list_incident_messages(db, incident.id)
                if other.reason == message.reason
            ]
            route_attempts = [
                attempt
                for other in same_reason_messages
                for attempt in other.attempts
                if attempt.route == route.key and attempt.result not in RESULTS_BY_ACTION.values()
            ]
            if any(attempt.result == DeliveryResult.SENT for attempt in route_attempts):
                return True
            if route in self.failed_routes or not self._is_attempt_due(route_attempts):
                return False
            outbox.record_attempt(
                db, message.id, DeliveryResult.SENDING, self.get_current_time(), route.key
            )
        is_sent = route.send_message(
            build_notification(incident, self.store.workspace, message.reason)
        )
        result = DeliveryResult.SENT if is_sent else DeliveryResult.FAILED
        with self.store.begin_write() as db:
            outbox.record_attempt(db, message.id, result, self.get_current_time(), route.key)
        self.result_counts[result] += 1
        if not is_sent:
            self.failed_routes.add(route)
        return is_sent

    def _is_attempt_due(self, attempts: Sequence[DeliveryAttempt]) -> bool:
        if not attempts:
            return True
        last_attempt = max(attempts, key=lambda attempt: attempt.id)
        elapsed = self.get_current_time() - last_attempt.at
        if last_attempt.result == DeliveryResult.SENDING:
            return elapsed >= CLAIM_TIMEOUT
        failure_count = sum(attempt.result == DeliveryResult.FAILED for attempt in attempts)
        return self.skip_backoff or elapsed >= timedelta(
            minutes=RETRY_DELAY_MINUTES[:failure_count][-1]
        )

    def _finalize_message(self, message: Message, result: DeliveryResult) -> None:
        with self.store.begin_write() as db:
            stored_message = next(
                other
                for other in outbox.list_incident_messages(db, message.incident)
                if other.id == message.id
            )
            if not stored_message.terminal_attempt:
                outbox.record_attempt(db, message.id, result, self.get_current_time())


def _update_undelivered_alarm(store: Store, now: datetime) -> bool:
    """Open or clear the incident for repeated delivery failures. Return whether it is open."""
    with store.begin_read() as db:
        pending_messages = [
            message
            for message, incident in list_pending_with_incidents(db)
            if incident.kind != FindingKind.UNDELIVERED
        ]
    # Count per route: each pass attempts only one of a failing route's messages.
    failures_by_route = Counter(
        attempt.route
        for message in pending_messages
        for attempt in message.attempts
        if attempt.result == DeliveryResult.FAILED
    )
    is_failing = max(failures_by_route.values(), default=0) >= FAILURES_BEFORE_ALARM
    if is_failing:
        report_finding(store, UNDELIVERED_FINDING, now.date())
    else:
        clear_reported_incident(store, UNDELIVERED_FINDING.incident_key, now.date())
    return is_failing
