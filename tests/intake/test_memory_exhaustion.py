"""A file that exhausts memory is rejected, and blocks no other."""

import pyarrow as pa
import pytest

from monitoring.intake import attempts, inbox, submissions
from monitoring.intake.readers import delimited
from monitoring.intake.validation import keys
from monitoring.store import case_history
from tests.intake.harness import RECEIVED_ON, format_csv, make_case

LARGE_ROW_COUNT = 5


class ProcessKilled(BaseException):
    """Stands for SIGKILL, with the clean-up that it would skip disabled."""


@pytest.fixture
def ingest_inbox(registry):
    for name, row_count in (("a", 1), ("b", LARGE_ROW_COUNT), ("c", 1)):
        rows = [make_case(f"{name}{index}") for index in range(row_count)]
        (registry.workspace.inbox_directory / f"{name}.csv").write_text(format_csv(rows))
    return lambda: inbox.ingest_pending_files(registry.store, RECEIVED_ON)


def inject_error(monkeypatch, module, function_name, count_rows, error):
    """Raise `error` after `function_name` has processed the large file."""
    function = getattr(module, function_name)

    def call_and_raise(*arguments):
        result = function(*arguments)
        if count_rows(*arguments) == LARGE_ROW_COUNT:
            raise error
        return result

    monkeypatch.setattr(module, function_name, call_and_raise)


def assert_only_large_file_rejected(registry, batch_results):
    rejections = [result.summary for result in batch_results if result.state == "rejected"]
    assert [summary.partition(" than")[0] for summary in rejections] == [
        "b.csv: rejected: the file needs more memory"
    ]
    assert set(registry.get_values("died")) == {"a0", "c0"}
    assert not list(registry.workspace.inbox_directory.iterdir())


@pytest.mark.parametrize(
    "fault",
    [
        (delimited, "build_table", lambda *arguments: len(arguments[3]), pa.ArrowMemoryError),
        (keys, "drop_duplicates", lambda batch, _: len(batch.rows["died"]), MemoryError),
        (
            case_history,
            "append_revisions",
            lambda *arguments: len(arguments[2]["died"]),
            MemoryError,
        ),
    ],
    ids=["reading", "validating", "storing"],
)
def test_memory_error_rejects_only_its_file(registry, ingest_inbox, monkeypatch, fault):
    inject_error(monkeypatch, *fault)
    assert_only_large_file_rejected(registry, ingest_inbox())


def kill_repeatedly(monkeypatch, ingest_inbox):
    monkeypatch.setattr(attempts.AttemptLog, "finish_all_attempts", lambda _: None)
    inject_error(
        monkeypatch,
        keys,
        "drop_duplicates",
        lambda batch, _: len(batch.rows["died"]),
        ProcessKilled,
    )
    for _ in range(attempts.MAX_CRASHES):
        with pytest.raises(ProcessKilled):
            ingest_inbox()


def test_small_file_is_not_blamed_for_unrelated_crashes(ingest_inbox, monkeypatch):
    with monkeypatch.context() as patch:
        kill_repeatedly(patch, ingest_inbox)
    assert "rejected" not in {result.state for result in ingest_inbox()}


def test_file_that_keeps_killing_the_process_is_rejected(registry, ingest_inbox, monkeypatch):
    monkeypatch.setattr(submissions, "MIN_SUSPECT_CELLS", 0)
    with monkeypatch.context() as patch:
        kill_repeatedly(patch, ingest_inbox)
        assert_only_large_file_rejected(registry, ingest_inbox())
    (kept_path,) = (registry.workspace.private_directory / "received").glob("*b.csv")
    assert submissions.submit_file(registry.store, kept_path, RECEIVED_ON).state == "accepted"
