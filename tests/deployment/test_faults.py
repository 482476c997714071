"""After each fault and a retry, the results equal those of the fault-free baseline run."""

import shutil
import signal
import subprocess
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from monitoring.alerts import delivery
from monitoring.domain.clock import get_utc_now
from monitoring.domain.workspace import Workspace
from monitoring.store.database import Store
from tests import simulated_audit
from tests.deployment import fault_injection, servers
from tests.deployment.fault_injection import FaultInjector
from tests.notification_servers import mailbox  # noqa: F401
from tests.simulated_audit import END_DATE, assert_tables_equal, read_result_tables

pytestmark = pytest.mark.deployment

# A private mount namespace, in which an unprivileged user may mount a tmpfs.
UNSHARE_COMMAND = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.fixture
def workspace(tmp_path):
    directory = simulated_audit.create_workspace(tmp_path / "audit")
    simulated_audit.submit_all_files(directory)
    return directory


def build_run_arguments(workspace, *options):
    return ["run", "--workspace", workspace, "--as-of", END_DATE, *options]


def list_report_files(workspace):
    """Return the visible report files. Temporary files and locks begin with a dot."""
    relative_paths = (path.relative_to(workspace) for path in workspace.glob("reports/**/*"))
    return {path for path in relative_paths if "/." not in str(path) and path.suffix}


def assert_no_partial_reports(workspace, baseline_run):
    actual_paths = list_report_files(workspace)
    expected_paths = list_report_files(baseline_run.workspace)
    edition_paths = {path for path in expected_paths if path.parts[1] != "drift"}
    assert actual_paths <= expected_paths
    assert actual_paths & edition_paths in (set(), edition_paths)
    for path in actual_paths:
        content, expected = (
            (root / path).read_bytes() for root in (workspace, baseline_run.workspace)
        )
        if path in edition_paths:
            assert content == expected, path
        else:  # Evidently's pages have random ids
            assert len(content) == pytest.approx(len(expected), rel=0.001)
            assert content.rstrip().endswith(b"</html>")


def assert_no_leftover_files(workspace, baseline_run):
    def list_relative_paths(directory):
        # A killed process cannot remove the temporary file that it was writing.
        paths = filter(Path.is_file, directory.glob("*/**/*"))
        return {path.relative_to(directory) for path in paths if not path.match(".draft-*")}

    assert list_relative_paths(workspace) == list_relative_paths(baseline_run.workspace)


def count_subjects(messages):
    return Counter((message["to"], message["subject"]) for message in messages)


def test_run_recovers_from_sigkill_at_every_step(workspace, baseline_run, mailbox, monkeypatch):  # noqa: F811
    injection_points = ("before commit", "after commit", "before file change")
    injector = FaultInjector(workspace, fault_injection.kill_current_process, injection_points)
    output_path = workspace.parent / "output"
    routes = simulated_audit.make_route_environment(mailbox)
    while exit_status := fault_injection.run_cli(
        build_run_arguments(workspace), output_path, routes, injector
    ):
        assert exit_status == -signal.SIGKILL, output_path.read_text()
        assert_no_partial_reports(workspace, baseline_run)

    steps = "\n".join(injector.list_faulted_steps())
    print(steps)
    for step_name in (
        "inbox",
        "deployment",
        "scoring",
        "detect",
        "metric_updates",
        "retrain",
        "editions",
    ):
        assert step_name in steps
    assert_tables_equal(read_result_tables(workspace), baseline_run.results)
    assert list_report_files(workspace) == list_report_files(baseline_run.workspace)
    assert_no_partial_reports(workspace, baseline_run)
    assert_no_leftover_files(workspace, baseline_run)

    # A killed sender's claim expires. Only a kill between sending and recording causes a duplicate.
    for name, route in routes.items():
        monkeypatch.setenv(name, route)
    after_claim_expiry = get_utc_now() + delivery.CLAIM_TIMEOUT + timedelta(minutes=1)
    delivery.deliver_messages(Store(Workspace.open(workspace)), now=after_claim_expiry)
    actual = count_subjects(mailbox.received_messages)
    expected = count_subjects(baseline_run.messages)
    assert actual.keys() == expected.keys()
    assert (actual - expected).total() <= 1


def test_run_recovers_from_postgres_crash_before_every_commit(workspace, baseline_run):
    output_path = workspace.parent / "output"
    with servers.run_postgres() as server:
        injector = FaultInjector(workspace, server.crash_and_restart, ["before commit"])
        environment = {"RISKWATCH_DATABASE_URL": server.url}
        while fault_injection.run_cli(
            build_run_arguments(workspace, "--no-reports"), output_path, environment, injector
        ):
            [line] = output_path.read_text().splitlines()
            assert line.startswith("riskwatch: the database cannot be used: ")
        print(*injector.list_faulted_steps(), sep="\n")
        assert len(injector.list_faulted_steps()) >= 8
        assert_tables_equal(read_result_tables(workspace, server.url), baseline_run.results)


def test_concurrent_runs_match_baseline(workspace, baseline_run, database_url, mailbox):  # noqa: F811
    environment = simulated_audit.make_route_environment(mailbox) | {
        "RISKWATCH_DATABASE_URL": database_url or ""
    }
    output_paths = [workspace.parent / name for name in ("first", "second")]
    children = [
        fault_injection.start_cli(build_run_arguments(workspace, "--no-reports"), path, environment)
        for path in output_paths
    ]
    for child, output_path in zip(children, output_paths, strict=True):
        child.join()
        assert child.exitcode == 0, output_path.read_text()
    assert_tables_equal(read_result_tables(workspace), baseline_run.results)
    assert count_subjects(mailbox.received_messages) == count_subjects(baseline_run.messages)


def test_run_recovers_from_full_disk(workspace, baseline_run):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("this system does not let a user mount a disk of their own")
    # The disk fills while migrating, while storing cases, and within the edition.
    free_byte_counts = map(str, [0, 1_000_000, 5_000_000, 400_000, 50_000_000])
    command = [
        *UNSHARE_COMMAND,
        sys.executable,
        "-m",
        "tests.deployment.full_disk",
        workspace,
        *free_byte_counts,
    ]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)

    *failed_attempts, successful_attempt = sorted(workspace.parent.glob("attempt-*"))
    outputs = [(attempt / "output").read_text() for attempt in failed_attempts]
    for attempt, output in zip(failed_attempts, outputs, strict=True):
        assert output.startswith("riskwatch: "), output[-300:]
        assert output.count("\n") == 1, output
        assert_no_partial_reports(attempt, baseline_run)
    assert any("database" in output for output in outputs)
    assert any("cannot write reports" in output for output in outputs)
    assert_tables_equal(read_result_tables(successful_attempt), baseline_run.results)
    assert list_report_files(successful_attempt) == list_report_files(baseline_run.workspace)
    assert_no_partial_reports(successful_attempt, baseline_run)
