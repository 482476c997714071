import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests import simulated_audit
from tests.deployment.privacy import build_guard_environment
from tests.notification_servers import FakeSmtpServer


@pytest.fixture(scope="session")
def baseline_run(tmp_path_factory):
    """Run the small audit's pipeline once without faults, allowing only the mail connection."""
    directory = tmp_path_factory.mktemp("undisturbed")
    workspace, mailbox = simulated_audit.create_workspace(directory / "audit"), FakeSmtpServer()
    simulated_audit.submit_all_files(workspace)
    environment = {name: value for name, value in os.environ.items() if "RISKWATCH" not in name}
    environment |= build_guard_environment(
        directory / "attempts", [mailbox.port]
    ) | simulated_audit.make_route_environment(mailbox)
    command = [sys.executable, "-m", "monitoring", "run", "--as-of", str(simulated_audit.END_DATE)]
    mailbox.start()
    try:
        process = subprocess.run(
            command, cwd=workspace, env=environment, capture_output=True, text=True
        )
    finally:
        mailbox.stop()
    assert process.returncode == 0, process.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        results = simulated_audit.read_result_tables(workspace)
    return SimpleNamespace(
        workspace=workspace,
        results=results,
        output=process.stdout + process.stderr,
        messages=mailbox.received_messages,
        attempts=(directory / "attempts").read_text(),
    )
