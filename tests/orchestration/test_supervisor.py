"""No process outlives its supervisor or its service, and a workspace has one set of services."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from monitoring.domain.errors import Refusal
from monitoring.orchestration import local_airflow
from monitoring.orchestration.local_airflow import LocalAirflow
from monitoring.orchestration.supervisor import LOOPBACK, ProcessSupervisor, select_ports
from tests.airflow_support import is_alive, wait_until
from tests.incident_factories import create_store
from tests.ports import find_free_port, find_free_ports

# Like an Airflow task, the worker has its own process group. It also ignores SIGTERM.
SERVICE_SCRIPT = """
import os, pathlib, signal, time
if not os.fork():
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path("ready").touch()
time.sleep(600)
"""
SUPERVISOR_SCRIPT = """
import os, pathlib, sys
from monitoring.domain.workspace import Workspace
from monitoring.orchestration.local_airflow import LocalAirflow
from monitoring.orchestration.supervisor import ProcessSupervisor
with (
    LocalAirflow(Workspace.open(pathlib.Path()), 0, 0).hold_instance_lock() as descriptor,
    ProcessSupervisor(os.environ, pathlib.Path("logs"), [descriptor]) as supervisor,
):
    supervisor.start_process("scheduler", [sys.executable, "-c", sys.argv[1]])
    supervisor.wait_until(lambda: False)
"""


@pytest.fixture
def instance(tmp_path):
    return LocalAirflow(create_store(tmp_path).workspace, 0, 0)


@pytest.fixture
def processes(instance, tmp_path):
    command = [sys.executable, "-c", SUPERVISOR_SCRIPT, SERVICE_SCRIPT]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as supervisor:
        wait_until("the worker", (tmp_path / "ready").exists, 120)
        process_tree = [supervisor, *supervisor.children(recursive=True)]
        yield dict(zip(("supervisor", "guard", "service", "worker"), process_tree, strict=True))
        for process in process_tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize("killed_name", ["supervisor", "guard", "service"])
def test_sigkill_leaves_no_process_and_releases_the_lock(instance, processes, killed_name):
    processes[killed_name].kill()
    wait_until("every process to exit", lambda: not any(map(is_alive, processes.values())), 60)
    with instance.hold_instance_lock() as descriptor:
        assert os.fstat(descriptor)


def test_second_instance_is_refused_while_any_process_survives(instance, processes, monkeypatch):
    monkeypatch.setattr(local_airflow, "INSTANCE_LOCK_TIMEOUT_SECONDS", 0)
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for name in ("guard", "supervisor"):
            processes[name].send_signal(signal_number)
    processes["supervisor"].wait()
    with pytest.raises(Refusal, match="already running"), instance.hold_instance_lock():
        pass


def test_selected_ports_are_free_and_distinct():
    busy_port, free_port = find_free_ports(2)
    with socket.create_server((LOOPBACK, busy_port)):
        first_port, second_port = select_ports((None, busy_port), (None, free_port))
        assert first_port != busy_port
        assert second_port == free_port
        first_port, second_port = select_ports((None, free_port), (free_port, busy_port))
        assert first_port != second_port == free_port
        with pytest.raises(Refusal, match=f"port {busy_port} is in use"):
            select_ports((busy_port, free_port))


def test_service_is_ready_only_if_it_holds_its_port_itself(tmp_path):
    port = find_free_port()
    server_command = [sys.executable, "-m", "http.server", "-b", LOOPBACK, "-d", tmp_path, port]
    with ProcessSupervisor(os.environ, tmp_path / "logs") as supervisor:
        supervisor.start_process("first", list(map(str, server_command)))
        supervisor.start_process("second", ["sleep", "600"])
        supervisor.wait_until_listening("first", port, 120)
        with pytest.raises(Refusal, match=f"another program took port {port}"):
            supervisor.wait_until_listening("second", port, 120)
