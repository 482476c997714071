"""Notifies each stage's owner that it has started, is nearly due, or is overdue.

Reminders open no incident and page nobody. They give no result, because a route may be shared.
"""

from datetime import date, datetime, timedelta

from monitoring.alerts.notifications import Notification
from monitoring.alerts.routes import Route, resolve_routes
from monitoring.documents.formatters import format_date
from monitoring.domain.clock import get_utc_now
from monitoring.domain.findings import Audience
from monitoring.domain.locks import hold_lock
from monitoring.domain.workspace import Workspace
from monitoring.outliers import register
from monitoring.outliers.letters import get_entry_path
from monitoring.outliers.register import RegisterEntry, ReviewRecord
from monitoring.store import outliers
from monitoring.store.database import Store
from monitoring.store.outliers import ReminderAttempt

RETRY_DELAY = timedelta(hours=1)
OVERDUE_INTERVAL = timedelta(days=7)
DECISION_NOTICE_PERIOD = timedelta(days=30)  # a route that is added later gets no old decisions


def send_reminders(store: Store, now: datetime | None = None) -> int:
    """Send the reminders that are due at `now`, each once per route. Return how many were sent."""
    now = now or get_utc_now()
    with store.begin_read() as db:
        reviews = [
            review
            for review in outliers.list_reviews(db)
            if not review.closure
            or (review.is_signed_off and now - review.closure.at < DECISION_NOTICE_PERIOD)
        ]
    if not reviews:
        return 0
    with hold_lock(store.workspace.private_directory / "reminders.lock"):
        with store.begin_read() as db:
            records = [register.load_record(db, review) for review in reviews]
            event_ids = [
                entry.last_event.id for record in records for entry in record.entries.values()
            ]
            attempts = outliers.list_reminder_attempts(db, event_ids)
        skipped_keys = {attempt[:3] for attempt in attempts if attempt.is_sent}
        failed_routes = {
            attempt.route
            for attempt in attempts
            if not attempt.is_sent and now - attempt.at < RETRY_DELAY
        }
        sent_count = 0
        for record in records:
            for entry in record.entries.values():
                scheduled = _get_latest_reminder_date(entry, now.date())
                for route in _list_routes(store.workspace, entry, now):
                    key = entry.last_event.id, scheduled, route.key
                    if key in skipped_keys or route.key in failed_routes:
                        continue
                    skipped_keys.add(key)
                    is_sent = route.send_message(
                        _build_reminder(store.workspace, record, entry, now.date())
                    )
                    with store.begin_write() as db:
                        outliers.add_reminder_attempt(db, ReminderAttempt(*key, is_sent, now))
                    sent_count += is_sent
                    if not is_sent:
                        failed_routes.add(route.key)
    return sent_count


def describe_delivery(store: Store, entry: RegisterEntry) -> str:
    """Return whether the hospital or the owner has been notified of the current stage."""
    if entry.stage.is_final and not entry.is_notified:
        return "The hospital was never notified."
    with store.begin_read() as db:
        attempts = outliers.list_reminder_attempts(db, [entry.last_event.id])
    latest_attempts = {attempt.route: attempt for attempt in attempts}.values()
    if any(not attempt.is_sent for attempt in latest_attempts):
        return "A message could not be sent. It is retried each hour."
    audience = _get_audience(entry)
    if not _list_audience_routes(store.workspace, audience, entry.hospital):
        return f"No route is set for the {audience}, so notify them yourself."
    if not attempts:
        return "No message has been sent about this stage."
    return f"The last message was sent on {format_date(attempts[-1].at.date())}."


def _get_latest_reminder_date(entry: RegisterEntry, today: date) -> date:
    start_date, policy = entry.last_event.at.date(), entry.review.policy
    if not entry.due:
        return start_date
    if today > entry.due:
        first_overdue_date = entry.due + timedelta(days=1)
        return today - (today - first_overdue_date) % OVERDUE_INTERVAL
    warning_date = policy.add_working_days(entry.due, -policy.reminder_days)
    return warning_date if start_date < warning_date <= today else start_date


def _get_audience(entry: RegisterEntry) -> Audience:
    return Audience.OPERATOR if entry.owner == "operator" else Audience.LEAD


def _list_audience_routes(workspace: Workspace, audience: Audience, hospital: str) -> list[Route]:
    routes = resolve_routes(workspace, audience, hospital).usable_routes
    return [route for route in routes if not route.is_pager]


def _list_routes(workspace: Workspace, entry: RegisterEntry, now: datetime) -> list[Route]:
    is_old = now - entry.last_event.at > DECISION_NOTICE_PERIOD
    if entry.stage.is_final and (is_old or not entry.is_notified):
        return []
    audiences = [_get_audience(entry)]
    if entry.due and now.date() > entry.due:
        audiences.append(Audience.OPERATOR)
    return [
        route
        for audience in audiences
        for route in _list_audience_routes(workspace, audience, entry.hospital)
    ]


def _build_reminder(
    workspace: Workspace, record: ReviewRecord, entry: RegisterEntry, today: date
) -> Notification:
    status = "a decision has been recorded"
    if entry.due:
        tense = "was" if today > entry.due else "is"
        status = f"the {entry.stage} stage {tense} due on {format_date(entry.due)}"
    title = f"[yearly review] {record.get_hospital_name(entry.hospital)}: {status}"
    text = (
        f"{record.analysis.context.title}, {record.period_label}: {status}. "
        "The portal has the details and any letter. This is not a monthly alarm."
    )
    url = workspace.settings.portal.base_url + get_entry_path(entry.review.id, entry.hospital)
    # A line break in the title would inject another mail header.
    return Notification(" ".join(title.split()), text, urls_by_label={"Review": url})
