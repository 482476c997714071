"""The checks that the portal repeats, because they must work while the scheduler does not."""

import time

from monitoring.alerts import delivery, health
from monitoring.alerts.outage import OutageNotifier
from monitoring.domain.errors import Refusal
from monitoring.store.database import Store

# A check that fails after waiting this long met a lock timeout, and not a database restart.
MAX_WAIT_SECONDS = 300


class Watchdog:
    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._outage_notifier = OutageNotifier()

    def run_checks(self, store: Store) -> None:
        """Run the health checks and deliver messages. Notify directly if the database fails."""
        workspace = store.workspace
        check_start_time = time.monotonic()
        try:
            with store.begin_write():  # reads succeed even while a hung writer holds the lock
                pass
            # A scheduler that started with the portal may not have recorded a heartbeat yet.
            if (
                check_start_time - self._start_time
                > workspace.settings.alerts.scheduler_minutes * 60
            ):
                health.run_health_checks(store)
            else:
                delivery.deliver_messages(store)
        except Refusal:
            self._outage_notifier.record_failure(workspace)
            if time.monotonic() - check_start_time > MAX_WAIT_SECONDS:
                self._outage_notifier.send_alarm(workspace)
            raise
        self._outage_notifier.record_recovery(workspace)
