import os
import select
import socket
import stat
import subprocess
import sys

import pytest

from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from tests.commands import read_export
from tests.deployment.privacy import (
    build_guard_environment,
    find_files_with_marker,
    has_patient_marker,
)

pytestmark = pytest.mark.deployment


def test_socket_guard_blocks_and_logs_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, log_path = server.getsockname(), tmp_path / "attempts"
        command = [sys.executable, "-c", f"import socket; socket.create_connection({address})"]
        process = subprocess.run(
            command, env=os.environ | build_guard_environment(log_path, []), capture_output=True
        )
        assert b"the test refuses" in process.stderr
        assert not select.select([server], [], [], 0)[0]
        subprocess.run(
            command, env=os.environ | build_guard_environment(log_path, [address[1]]), check=True
        )
    assert log_path.read_text() == f"socket.connect {address}\n"


def test_pipeline_connects_only_to_its_alert_route(baseline_run):
    assert baseline_run.messages
    assert baseline_run.attempts == ""


def test_no_patient_value_is_in_output_messages_or_reports(baseline_run):
    workspace = baseline_run.workspace
    assert len(find_files_with_marker(workspace / "private" / "received")) == 3  # positive control
    assert has_patient_marker(baseline_run.results["cases"].to_csv())
    assert list(read_export(workspace, "batches")["state"]).count("rejected") == 2
    [edition] = editions.list_editions(Workspace.open(workspace))
    assert {".html", ".pdf", ".xlsx", ".csv"} <= {
        path.suffix for path in edition.directory.rglob("*")
    }

    assert not find_files_with_marker(workspace / "reports")
    assert not has_patient_marker(baseline_run.output)
    for message in baseline_run.messages:
        assert not has_patient_marker(message["subject"] + message.get_body().get_content())
    for table in ("batches", "metrics", "alerts", "models", "standings", "drift"):
        assert not has_patient_marker(read_export(workspace, table).to_csv()), table


def test_workspace_files_have_owner_only_permissions(baseline_run):
    paths = [baseline_run.workspace, *baseline_run.workspace.rglob("*")]
    assert not [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]
