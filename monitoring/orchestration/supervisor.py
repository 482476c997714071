"""Supervises a group of processes: if one exits unexpectedly, all are stopped."""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from monitoring.domain.errors import InputError, Refusal
from monitoring.orchestration import process_guard

LOOPBACK = "127.0.0.1"


class ProcessSupervisor:
    """Runs each service under `process_guard`. Services inherit `lock_descriptors`."""

    def __init__(
        self,
        environment: Mapping[str, str],
        log_directory: Path,
        lock_descriptors: Sequence[int] = (),
    ) -> None:
        self.environment = environment
        self.log_directory = log_directory
        self.lock_descriptors = lock_descriptors
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        self.log_directory.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_processes(*self.processes)

    def start_process(self, name: str, command: Sequence[str]) -> None:
        with self._get_log_path(name).open("ab") as log_file:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", process_guard.__name__, *command],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                pass_fds=self.lock_descriptors,
                start_new_session=True,  # so that Ctrl-C signals only the supervisor
            )

    def run_to_completion(self, name: str, command: Sequence[str]) -> None:
        """Run `command`, wait for it to exit, and raise if its exit status is not zero."""
        self.start_process(name, command)
        if self.wait_for_exit(name):
            raise Refusal(f"{name} failed: see {self._get_log_path(name)}")

    def wait_for_exit(self, name: str) -> int:
        """Wait until the service `name` exits, and return its exit status."""
        exit_status = self.processes[name].wait()
        self.kill_processes(name)
        return exit_status

    def wait_until(
        self, condition: Callable[[], bool], timeout_seconds: float = float("inf")
    ) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise Refusal(f"{name} stopped unexpectedly: see {self._get_log_path(name)}")
            if time.monotonic() > deadline:
                raise Refusal(
                    f"not ready after {timeout_seconds:.0f} seconds: see {self.log_directory}"
                )
            time.sleep(0.5)

    def wait_until_listening(self, name: str, port: int, timeout_seconds: float) -> None:
        """Wait until the service `name` listens on `port`. Raise if another program does."""

        def is_listening() -> bool:
            with socket.socket() as client:
                client.settimeout(1)
                if client.connect_ex((LOOPBACK, port)):
                    return False
            if port not in self._list_listening_ports(name):
                raise Refusal(
                    f"another program took port {port} while {name} was starting: run this again"
                )
            return True

        self.wait_until(is_listening, timeout_seconds)

    def stop_processes(self, *names: str) -> None:
        """Send SIGTERM to each service. Its guard sends SIGKILL after a timeout."""
        for name in names:
            self.processes[name].terminate()
        for name in names:
            with suppress(subprocess.TimeoutExpired):
                self.processes[name].wait(2 * process_guard.STOP_TIMEOUT_SECONDS)
        self.kill_processes(*names)

    def kill_processes(self, *names: str) -> None:
        """Send SIGKILL to every process of each service, even if its guard was killed."""
        for name in names:
            with self.processes.pop(name) as guard:
                process_guard.kill_session(guard.pid)

    def _list_listening_ports(self, name: str) -> set[int]:
        ports = set()
        for process in process_guard.list_session_processes(self.processes[name].pid):
            with suppress(psutil.NoSuchProcess):
                ports |= {
                    connection.laddr.port
                    for connection in process.net_connections("tcp")
                    if connection.status == psutil.CONN_LISTEN
                }
        return ports

    def _get_log_path(self, name: str) -> Path:
        return self.log_directory / f"{name}.log"


def select_ports(*choices: tuple[int | None, int]) -> list[int]:
    """Return a distinct port for each (requested port, default port).

    If none is requested, that is the default if it is free, or else any free port.
    """
    requested_ports = [requested_port for requested_port, _ in choices]
    ports = []
    with ExitStack() as listeners:
        for requested_port, default_port in choices:
            fallbacks = [0] if default_port in requested_ports else [default_port, 0]
            for port in [requested_port] if requested_port else fallbacks:
                with suppress(OSError):
                    listener = listeners.enter_context(socket.create_server((LOOPBACK, port)))
                    ports.append(int(listener.getsockname()[1]))
                    break
            else:
                raise InputError(f"port {requested_port} is in use: choose another")
    return ports
