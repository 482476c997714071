"""Every copy of a patient's row outside the database expires, and erasure reaches it."""

import gzip
import io
import os
import signal
import subprocess
import sys
import time
import zipfile

import pandas as pd
import pytest

from monitoring.domain.temporary_files import create_temporary_directory
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive, erasure, inbox
from monitoring.intake.readers.file_reader import read_table
from monitoring.store import backups, database_copy
from monitoring.store.database import Store
from tests.intake.harness import RECEIVED_ON, IntakeHarness, format_csv, make_case, make_dictionary

ROWS = [
    make_case("1", surname="Brontë"),
    make_case("FORGET-ME", surname="Quixote,\nof La Mancha"),
    make_case("3", surname='O"Neill'),
]
# Runs a backup, and sends itself the signal in argv[1] while the draft holds the database.
INTERRUPTED_BACKUP_SCRIPT = """
import os, sys, zipfile
from monitoring.cli.main import main
signal_number = int(sys.argv.pop(1))
zipfile.ZipFile.write = lambda *_: os.kill(os.getpid(), signal_number)
main()
"""


def ingest_file(registry, name, content):
    (registry.workspace.inbox_directory / name).write_bytes(content)
    return inbox.ingest_pending_files(registry.store, RECEIVED_ON)


def erase_case(store, identifier="FORGET-ME"):
    return erasure.erase_case(store, "A", identifier, RECEIVED_ON, "dpo", "R1")


def encode_frame(method):
    buffer = io.BytesIO()
    getattr(pd.DataFrame(ROWS), method)(buffer, index=False)
    return buffer.getvalue()


def leave_abandoned_copies(workspace):
    (workspace.private_directory / "upload-x1").mkdir()
    for name in ("private/upload-x1/a", "inbox/b.csv.filepart", "inbox/.c.csv.Xa81Zq"):
        (workspace.root / name).write_text(format_csv(ROWS))


def interrupt_backup(workspace, directory, signal_number):
    directory.mkdir()
    arguments = [str(signal_number.value), "backup", directory, "-w", workspace.root]
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_BACKUP_SCRIPT, *arguments]).returncode


@pytest.mark.parametrize(
    ("encoding", "dialect"),
    [("utf-8-sig", {}), ("cp1252", {"delimiter": ";", "lineterminator": "\r\n"})],
)
def test_erasure_keeps_other_bytes_and_expiry_of_text_file(registry, encoding, dialect):
    def encode_rows(rows):
        return f"Monthly export\n\n{format_csv(rows, **dialect)}".encode(encoding)

    ingest_file(registry, "history.csv", encode_rows([*ROWS, ROWS[1]]))
    [path] = archive.list_archived_files(registry.workspace)
    archived_at = int(time.time()) - 86400
    os.utime(path, (archived_at, archived_at))
    erase_case(registry.store)
    assert path.read_bytes() == encode_rows([ROWS[0], ROWS[2]])
    assert path.stat().st_mtime == archived_at


@pytest.mark.parametrize(
    ("name", "encode_content"),
    [
        ("history.xlsx", lambda: encode_frame("to_excel")),
        ("history.parquet", lambda: encode_frame("to_parquet")),
        ("history.csv.gz", lambda: gzip.compress(format_csv(ROWS).encode())),
        ("utf16.csv", lambda: format_csv(ROWS).encode("utf-16")),
        ("stray-quote.csv", lambda: format_csv(ROWS).replace("Brontë", 'Br"ontë').encode()),
    ],
)
def test_erasure_keeps_other_cells_of_any_format(registry, name, encode_content):
    ingest_file(registry, name, encode_content())
    [path] = archive.list_archived_files(registry.workspace)
    expected_rows = read_table(path).frame.query("op != 'FORGET-ME'").values.tolist()
    erase_case(registry.store)
    [path] = archive.list_archived_files(registry.workspace)
    assert path.suffix == ".csv"
    assert read_table(path).frame.values.tolist() == expected_rows
    assert len(expected_rows) == 2
    assert b"Quixote" not in registry.read_workspace_bytes()


def test_erasure_removes_row_without_id_column(tmp_path):
    registry = IntakeHarness(tmp_path, make_dictionary(operation_id=None))
    rows = [make_case("1", age=61), make_case("2", age=62)]
    ingest_file(registry, "history.csv", format_csv(rows).encode())
    erase_case(registry.store, registry.export_cases().query("age == 62")["case"].item())
    [path] = archive.list_archived_files(registry.workspace)
    assert path.read_text() == format_csv(rows[:1])


def test_abandoned_copies_are_left_out_of_backups_and_erased(registry, tmp_path):
    registry.submit_content(ROWS)
    leave_abandoned_copies(registry.workspace)
    unrelated_path = registry.workspace.inbox_directory / "other.csv.part"
    unrelated_path.write_text(format_csv([make_case("9")]))
    backups.create_backup(registry.store, tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
        assert not [name for name in backup.namelist() if b"Quixote" in backup.read(name)]
    erase_case(registry.store)
    assert b"Quixote" not in registry.read_workspace_bytes()
    assert unrelated_path.exists()


def test_abandoned_copies_expire_but_active_ones_do_not(registry, monkeypatch):
    workspace = registry.workspace
    leave_abandoned_copies(workspace)
    (workspace.inbox_directory / ".profile").write_text("umask 077")
    os.utime(workspace.inbox_directory / "b.csv.filepart", (0, 0))  # as `scp -p` does
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    assert not list(workspace.private_directory.glob("upload-*"))
    assert len(list(workspace.inbox_directory.iterdir())) == 3

    later_time = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later_time)
    with (
        (workspace.inbox_directory / "slow.part").open("w"),
        create_temporary_directory(workspace) as active_directory,
    ):
        inbox.ingest_pending_files(registry.store, RECEIVED_ON)
        assert active_directory.exists()
    assert {path.name for path in workspace.inbox_directory.iterdir()} == {".profile", "slow.part"}


def test_backup_deletes_its_draft_on_sigterm(registry, tmp_path):
    interrupt_backup(registry.workspace, tmp_path / "backups", signal.SIGTERM)
    assert not list((tmp_path / "backups").iterdir())


def test_draft_of_killed_backup_is_deleted_by_erasure(registry, tmp_path):
    registry.submit_content(ROWS)
    interrupt_backup(registry.workspace, tmp_path / "backups", signal.SIGKILL)
    assert list((tmp_path / "backups").glob(".draft-*/riskwatch.db"))
    erase_case(registry.store)
    assert not list((tmp_path / "backups").glob(".draft-*"))


def test_moved_database_is_erased_from_and_expires(registry, postgres_url, monkeypatch):
    registry.submit_content([make_case("FORGET-ME"), make_case("KEEP-ME")])
    registry.store.engine.dispose()
    workspace = Workspace.open(registry.workspace.root, postgres_url)
    moved_path = database_copy.move_to_postgres(workspace)
    registry.store = Store(workspace)
    registry.submit_content([make_case("AFTER-MOVE")])
    for identifier in ("FORGET-ME", "AFTER-MOVE"):
        erase_case(registry.store, identifier)
    assert b"FORGET-ME" not in registry.read_workspace_bytes()
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    assert b"KEEP-ME" in moved_path.read_bytes()

    later_time = time.time() + 91 * 86400
    monkeypatch.setattr(time, "time", lambda: later_time)
    inbox.ingest_pending_files(registry.store, RECEIVED_ON)
    assert not list(workspace.private_directory.glob("moved-*"))
