"""Runs the portal's server, and a watchdog thread for the scheduler."""

import socket
import threading
import time
from collections.abc import Callable

import uvicorn

from monitoring.alerts.watchdog import Watchdog
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.findings.discovery import import_monitor_modules
from monitoring.intake.archive import delete_expired_drafts
from monitoring.store.database import Store
from monitoring.web.app import create_app
from monitoring.web.calculators import preload_models
from monitoring.web.middleware import log_redacted_exception
from monitoring.web.reloading import ConfigReloader

WATCHDOG_INTERVAL_SECONDS = 60


def run_server(store: Store, host: str, port: int, on_listening: Callable[[str], None]) -> None:
    app = create_app(store)
    import_monitor_modules()  # otherwise the first request for an incident imports them
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0].lower()
        raise ConfigurationError(
            f"cannot listen on {host} port {port} ({reason}): choose another"
        ) from None
    # Accepted sockets inherit TCP_NODELAY. Without it, each small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    on_listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    threading.Thread(
        target=preload_models, args=[app.state.reloader.get_store()], daemon=True
    ).start()
    threading.Thread(target=_run_watchdog, args=[app.state.reloader], daemon=True).start()
    config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False)
    uvicorn.Server(config).run([listener])


def _run_watchdog(reloader: ConfigReloader) -> None:
    """Run health checks and retry messages forever: a stopped scheduler can do neither."""
    watchdog = Watchdog()
    while True:
        time.sleep(WATCHDOG_INTERVAL_SECONDS)
        try:
            delete_expired_drafts(reloader.get_store().workspace)
            watchdog.run_checks(reloader.get_store())
        except Exception as error:  # the database may be available at the next iteration
            log_redacted_exception(error)
