"""The step order, the steps' log, and ingestion through the pipeline."""

import logging
import re
import sqlite3

import pytest
import sqlalchemy as sa
from filelock import FileLock, Timeout

from monitoring.domain.errors import DatabaseError
from monitoring.domain.workspace import Workspace
from monitoring.intake import submissions
from monitoring.pipeline import ingest
from monitoring.pipeline.step_logging import log_step
from monitoring.store import batches
from monitoring.store.database import Store
from tests.commands import run_cli
from tests.pipeline.factories import create_workspace, make_history, run_monitoring

AS_OF = "2017-01-31"


@pytest.fixture
def workspace(tmp_path):
    """Return a workspace with one file in its inbox, named after a patient."""
    workspace = Workspace.open(create_workspace(tmp_path))
    cases = make_history(end=AS_OF, case_count=500)
    cases.to_csv(workspace.inbox_directory / "MARKER.csv", index=False)
    return workspace


def test_verbose_run_logs_steps_in_order_and_default_run_logs_nothing(workspace):
    options = ("-w", workspace.root, "--as-of", AS_OF, "--no-reports")
    log_lines = re.findall(r"INFO monitoring\..*", run_cli("-v", "run", *options).stderr)
    log_text = "\n".join(log_lines)
    assert re.findall(r"Step (\w+) finished", log_text) == [
        *("ingest", "plan", "score", "detect", "measure", "plan"),
        *("measure_drift", "write_reports"),
    ]
    assert "Batch 1: accepted" in log_text
    assert "MARKER" not in log_text
    assert "INFO" not in run_cli("run", *options).stderr


def test_failed_step_is_logged_without_the_exception_message(caplog):
    with (
        caplog.at_level(logging.INFO, "monitoring"),
        pytest.raises(ValueError, match="MARKER"),
        log_step("score"),
    ):
        float("MARKER")
    assert caplog.messages == ["Step score started", "Step score failed with ValueError"]


def test_ingest_command_holds_the_lock_that_planning_waits_for(workspace, monkeypatch):
    submit_files = submissions.submit_files

    def submit_files_under_lock(*args, **kwargs):
        with pytest.raises(Timeout):
            FileLock(workspace.private_directory / "delivery.lock").acquire(timeout=0)
        return submit_files(*args, **kwargs)

    monkeypatch.setattr(submissions, "submit_files", submit_files_under_lock)
    assert "Batch 1" in run_cli("ingest", workspace.inbox_directory, "-w", workspace.root).stdout


@pytest.mark.parametrize("statement_pattern", ["batches.digest =", "INSERT INTO revisions"])
def test_database_outage_does_not_reject_a_file(workspace, statement_pattern):
    store = Store(workspace)

    @sa.event.listens_for(store.engine, "before_cursor_execute")
    def fail_statement(_connection, _cursor, statement, *_):
        if statement_pattern in statement:
            raise sqlite3.OperationalError("disk I/O error")

    with pytest.raises(DatabaseError, match="disk I/O error"):
        ingest.ingest_inbox(store, None)
    run_monitoring(workspace.root, AS_OF)
    with store.begin_read() as db:
        assert [batch.state for batch in batches.list_batches(db)] == ["accepted"]
