"""Runs one service, and ensures that none of its processes outlives it or the supervisor.

Usage: `python -m monitoring.orchestration.process_guard COMMAND...`, as a session leader, with a
pipe from the supervisor as standard input. The kernel closes that pipe even after SIGKILL.
Processes are tracked by session id, because Airflow gives each task its own process group.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

STOP_TIMEOUT_SECONDS = 20
POLL_SECONDS = 0.2


def list_session_processes(session_id: int) -> list[psutil.Process]:
    """Return the live processes in `session_id`, except the caller."""
    processes = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != os.getpid() and os.getsid(pid) == session_id:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    processes.append(process)
    return processes


def kill_session(session_id: int) -> None:
    # Repeat, because a process can fork between the listing and the signal.
    while processes := list_session_processes(session_id):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.01)


def run_guarded(command: list[str]) -> int:
    """Run `command` and return its exit status. SIGTERM starts a graceful shutdown."""
    session_id = os.getsid(0)
    received_signals = []
    signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    # close_fds=False passes on the supervisor's lock.
    service = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, close_fds=False)
    try:
        while service.poll() is None and not received_signals and _wait_while_supervised():
            pass
        if received_signals:
            with suppress(ProcessLookupError):
                os.killpg(service.pid, signal.SIGTERM)
            deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            while (
                list_session_processes(session_id)
                and time.monotonic() < deadline
                and _wait_while_supervised()
            ):
                pass
    finally:
        kill_session(session_id)
    return service.wait()


def _wait_while_supervised() -> bool:
    """Wait for up to `POLL_SECONDS`, and return False if the supervisor has exited."""
    readable_files, _, _ = select.select([sys.stdin], [], [], POLL_SECONDS)
    return not readable_files


if __name__ == "__main__":
    sys.exit(run_guarded(sys.argv[1:]))
