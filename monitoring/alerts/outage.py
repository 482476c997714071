"""The database outage alarm, which is sent directly because the outbox is unavailable."""

from monitoring.alerts.notifications import Notification, make_dedup_key
from monitoring.alerts.routes import Route, resolve_routes
from monitoring.domain.findings import Audience
from monitoring.domain.workspace import Workspace

FAILURES_BEFORE_ALARM = 5  # consecutive failures, so that a restart raises no alarm

DEDUP_NAME = "database"
TITLE = "[system alarm] The database cannot be used"
# No links, because portal sign-in needs the database.
BODY = """\
Nothing is being monitored, no other alarm can be sent, and nobody can sign in to the portal.

Likely cause: The database server is down or unreachable, its disk is full, or a hung process \
holds its write lock.

First step: Run `riskwatch status`, which gives the reason. Work resumes once it is fixed.

"""


class OutageNotifier:
    """Notifies each on-call route once per outage, and retries the routes that fail."""

    def __init__(self) -> None:
        self._failure_count = 0
        self._notified_routes: set[Route] = set()

    def record_failure(self, workspace: Workspace) -> None:
        self._failure_count += 1
        if self._failure_count >= FAILURES_BEFORE_ALARM:
            self.send_alarm(workspace)

    def send_alarm(self, workspace: Workspace) -> None:
        notification = Notification(
            TITLE,
            BODY + workspace.settings.title,
            "critical",
            dedup_key=make_dedup_key(workspace, DEDUP_NAME),
        )
        routes_by_priority = (
            resolve_routes(workspace, audience).usable_routes
            for audience in (Audience.ON_CALL, Audience.OPERATOR)
        )
        for route in next(filter(None, routes_by_priority), []):
            if route not in self._notified_routes and route.send_message(notification):
                self._notified_routes.add(route)

    def record_recovery(self, workspace: Workspace) -> None:
        """Reset the failure count, and resolve the pager alerts that this outage opened."""
        self._failure_count = 0
        dedup_key = make_dedup_key(workspace, DEDUP_NAME)
        self._notified_routes = {
            route
            for route in self._notified_routes
            if route.is_pager and not route.update_alert(dedup_key, "resolve")
        }
