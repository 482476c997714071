import os
import time

import pytest

from monitoring.intake import inbox, submissions
from monitoring.intake.archive import get_archive_directory
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case


def write_inbox_file(registry, name, rows, age=60):
    path = registry.workspace.inbox_directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(format_csv(rows))
    os.utime(path, (time.time() - age,) * 2)
    return path


def list_archived_files(registry):
    return sorted(get_archive_directory(registry.workspace).iterdir())


def test_files_are_ingested_oldest_first_and_archived_privately(registry):
    write_inbox_file(registry, "a.csv", [make_case("1", died=1)], age=10)
    write_inbox_file(registry, "from A/b.csv", [make_case("1")], age=20)
    assert [r.name for r in inbox.ingest_pending_files(registry.store, RECEIVED_ON)] == [
        "b.csv",
        "a.csv",
    ]
    assert registry.get_values("died") == {"1": 1}
    assert inbox.list_pending_files(registry.workspace) == []
    assert [(p.name, p.stat().st_mode & 0o777) for p in list_archived_files(registry)] == [
        ("000001-b.csv", 0o600),
        ("000002-a.csv", 0o600),
    ]


@pytest.mark.parametrize("name", ["a.csv.part", "a.csv.filepart", ".a.csv.Xy12", "~$a.xlsx"])
def test_file_with_temporary_name_is_skipped(registry, name):
    path = write_inbox_file(registry, name, [make_case("1")])
    assert inbox.ingest_pending_files(registry.store, RECEIVED_ON) == []
    assert path.exists()


def test_file_open_for_writing_is_skipped(registry):
    path = write_inbox_file(registry, "a.csv", [make_case("1")])
    with path.open("a"):
        assert inbox.ingest_pending_files(registry.store, RECEIVED_ON) == []
    assert len(inbox.ingest_pending_files(registry.store, RECEIVED_ON)) == 1


def test_growing_file_is_skipped(tmp_path, monkeypatch):
    registry = IntakeHarness(tmp_path, settle_seconds=5)
    path = write_inbox_file(registry, "a.csv", [make_case("1")], age=0)
    assert inbox.list_pending_files(registry.workspace) == []
    monkeypatch.setattr(
        time, "sleep", lambda _: path.write_text(format_csv([make_case("1"), make_case("2")]))
    )
    assert inbox.ingest_pending_files(registry.store, RECEIVED_ON) == []


def test_symlink_is_not_followed(registry):
    target_path = registry.write_file([make_case("1")])
    (registry.workspace.inbox_directory / "link.csv").symlink_to(target_path)
    assert inbox.ingest_pending_files(registry.store, RECEIVED_ON) == []
    assert target_path.exists()


def test_an_interrupted_run_loses_no_file(registry, monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    write_inbox_file(registry, "a.csv", [make_case("1")])
    with monkeypatch.context() as patch:
        patch.setattr(submissions, "submit_files", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    write_inbox_file(registry, "a.csv", [make_case("2")])
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    assert registry.get_values("died") == {"1": 0, "2": 0}


def test_archived_files_expire_by_ingestion_date(registry):
    for number in "12":
        write_inbox_file(registry, f"{number}.csv", [make_case(number)], age=400 * 86400)
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    expired_path, recent_path = list_archived_files(registry)
    os.utime(expired_path, (time.time() - 91 * 86400,) * 2)
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    assert list_archived_files(registry) == [recent_path]
