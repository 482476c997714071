"""Reminds hospitals' leads to send a month's cases. A reminder is not an incident."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from monitoring.alerts.notifications import Notification
from monitoring.alerts.routes import Route, resolve_routes
from monitoring.documents.formatters import format_date
from monitoring.domain.findings import Audience
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.submission_board import MonthlySubmission, SubmissionState, get_deadline
from monitoring.store import submissions
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR

# Before a failed automatic reminder is retried, or a person's reminder can be repeated.
RETRY_DELAY = timedelta(hours=1)


@dataclass
class ReminderSender:
    store: Store
    actor: str
    now: datetime
    failed_routes: set[Route] = field(default_factory=set)  # each costs only one timeout

    def send_reminder(self, outstanding: Sequence[MonthlySubmission]) -> bool:
        """Remind one hospital of its `outstanding` months. Return whether each route has it."""
        routes = resolve_routes(self.store.workspace, Audience.LEAD, outstanding[0].hospital)
        results = [self._send_to_route(route, outstanding) for route in routes.usable_routes]
        return routes.is_complete and all(results)

    def _send_to_route(self, route: Route, outstanding: Sequence[MonthlySubmission]) -> bool:
        hospital, month = outstanding[-1].hospital, get_first_day(outstanding[-1].month)
        reminder = submissions.Reminder(hospital, month, self.actor, self.now, route.key)
        # The row is a claim, so that two processes do not both send the reminder.
        with self.store.begin_write() as db:
            blocking_reminders = [
                earlier
                for earlier in submissions.list_reminders(db, month)
                if (earlier.hospital, earlier.month, earlier.route) == (hospital, month, route.key)
                and self._is_blocked_by(earlier)
            ]
            if blocking_reminders or route in self.failed_routes:
                return any(earlier.is_sent for earlier in blocking_reminders)
            reminder_id = submissions.add_reminder(db, reminder)
        notification = _build_notification(self.store.workspace.settings, outstanding)
        if not route.send_message(notification):
            self.failed_routes.add(route)
            return False
        with self.store.begin_write() as db:
            submissions.mark_reminder_sent(db, reminder_id)
        return True

    def _is_blocked_by(self, earlier: submissions.Reminder) -> bool:
        is_recent = self.now - earlier.at < RETRY_DELAY
        if self.actor == SYSTEM_ACTOR:
            return is_recent or (earlier.is_sent and earlier.actor == SYSTEM_ACTOR)
        return is_recent and earlier.is_sent


def send_due_reminders(store: Store, now: datetime) -> None:
    """Remind each active hospital once, if a month is still due near its deadline."""
    settings, today = store.workspace.settings, now.date()
    first_month = get_month(today - timedelta(days=settings.intake.grace_days))
    reminder_period = timedelta(days=settings.alerts.reminder_days)
    months = [
        month
        for month in range(first_month, get_month(today))
        if get_deadline(settings, month) - reminder_period <= today
    ]
    if not (months and reminder_period and settings.alerts.leads):
        return
    with store.begin_read() as db:
        board = submissions.load_board(db, settings, range(months[0], months[-1] + 1), today)
    sender = ReminderSender(store, SYSTEM_ACTOR, now)
    for hospital in board.hospitals:
        for month in months:
            submission = board.get_submission(hospital, month)
            if submission.state == SubmissionState.DUE and submission.baseline_count:
                sender.send_reminder([submission])


def _build_notification(
    settings: Settings, outstanding: Sequence[MonthlySubmission]
) -> Notification:
    lines = [
        f"- {format_month(item.month)}: {item.case_count:,} received, "
        f"{'due by' if item.state == SubmissionState.DUE else 'late since'} "
        f"{format_date(get_deadline(settings, item.month))}"
        for item in outstanding
    ]
    name = " ".join(settings.get_hospital_name(outstanding[0].hospital).split())
    return Notification(
        f"[reminder] Cases to send: {name}",
        "\n".join(["Please send the cases for these months.", *lines, "", settings.title]),
        urls_by_label={"Send a file": f"{settings.portal.base_url}/files"},
    )
