import os
import stat
import zipfile
from pathlib import Path

import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.store import bulk
from monitoring.store.database import Database, Store
from monitoring.store.schema import load_all_tables
from tests.commands import run_cli


def dump_tables(directory, url=None):
    store = Store(Workspace.open(directory, url))
    with store.begin_read() as db:
        rows_by_table = {
            table.name: sorted(map(repr, db.execute(table.select()))) for table in load_all_tables()
        }
    store.engine.dispose()
    return rows_by_table


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {
        path.relative_to(directory): path.read_bytes()
        for path in paths
        if "riskwatch.db" not in path.name
    }


@pytest.fixture
def backup_path(monitored_workspace, tmp_path):
    return Path(run_cli("backup", tmp_path, "-w", monitored_workspace).stdout.strip())


def test_a_restored_workspace_has_every_row_and_file_and_is_private(monitored_workspace, tmp_path):
    for name in ("reports/2017-12-31-run-12/national.html", "inbox/.taken/000001/März.csv"):
        (monitored_workspace / name).parent.mkdir(parents=True)
        (monitored_workspace / name).write_text(name)
    [received_file] = (monitored_workspace / "private" / "received").iterdir()
    os.utime(received_file, (1.6e9, 1.6e9))
    restored_workspace, archive_path = tmp_path / "restored", tmp_path / "backup.zip"

    run_cli("backup", archive_path, "-w", monitored_workspace)
    run_cli("restore", archive_path, "-w", restored_workspace)

    assert read_files(restored_workspace) == read_files(monitored_workspace)
    assert (
        restored_workspace / received_file.relative_to(monitored_workspace)
    ).stat().st_mtime == 1.6e9
    for path in (archive_path, restored_workspace, *restored_workspace.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    assert dump_tables(restored_workspace) == dump_tables(monitored_workspace)


def test_backup_excludes_temporary_files_and_symlinks(monitored_workspace, tmp_path):
    (tmp_path / "elsewhere").write_text("not the audit's")
    (monitored_workspace / "inbox" / "link.csv").symlink_to(tmp_path / "elsewhere")
    (monitored_workspace / "reports" / ".edition-1").mkdir()
    (monitored_workspace / "reports" / ".edition-1" / "national.html").write_text("half")
    run_cli("backup", tmp_path / "backup.zip", "-w", monitored_workspace)
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert not [name for name in archive.namelist() if name.startswith(("inbox", "reports"))]


def test_backup_round_trip_through_postgres_preserves_rows(
    monitored_workspace, backup_path, postgres_url, monkeypatch
):
    expected = dump_tables(monitored_workspace)
    postgres_workspace = backup_path.parent / "there"
    sqlite_workspace = backup_path.parent / "back"
    with monkeypatch.context() as patch:
        patch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
        run_cli("restore", backup_path, "-w", postgres_workspace)
        assert not list(postgres_workspace.rglob("*.db*"))
        assert dump_tables(postgres_workspace) == expected
        run_cli("backup", backup_path.with_name("second.zip"), "-w", postgres_workspace)
        with pytest.raises(Refusal, match="already holds an audit"):
            run_cli("restore", backup_path, "-w", sqlite_workspace)
    run_cli("restore", backup_path.with_name("second.zip"), "-w", sqlite_workspace)
    assert dump_tables(sqlite_workspace) == expected


def test_backup_and_restore_never_overwrite(monitored_workspace, backup_path):
    with pytest.raises(Refusal, match="already exists"):
        run_cli("backup", backup_path, "-w", monitored_workspace)
    with pytest.raises(Refusal, match="is not empty"):
        run_cli("restore", backup_path, "-w", monitored_workspace)
    with pytest.raises(Refusal, match="a directory that it copies"):
        run_cli("backup", monitored_workspace / "inbox", "-w", monitored_workspace)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:-9000] + bytes(100) + content[-8900:],
        lambda content: b"",
    ],
    ids=["cut short", "altered", "empty"],
)
def test_corrupt_backup_restores_no_files(backup_path, damage):
    backup_path.write_bytes(damage(backup_path.read_bytes()))
    with pytest.raises(Refusal, match="is damaged"):
        run_cli("restore", backup_path, "-w", backup_path.parent / "restored")
    assert not list(backup_path.parent.glob("restored/*"))


def test_after_a_move_only_postgres_is_used(monitored_workspace, postgres_url, monkeypatch):
    expected = dump_tables(monitored_workspace)
    with monkeypatch.context() as patch:
        patch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
        with pytest.raises(Refusal, match="riskwatch db move"):
            run_cli("status", "-w", monitored_workspace)
        run_cli("db", "move", "-w", monitored_workspace)
        assert dump_tables(monitored_workspace) == expected
    with pytest.raises(Refusal, match="check RISKWATCH_DATABASE_URL"):
        run_cli("status", "-w", monitored_workspace)
    assert not (monitored_workspace / "riskwatch.db").exists()


def test_move_fails_while_sqlite_file_is_open(monitored_workspace, postgres_url, monkeypatch):
    portal_store = Store(Workspace.open(monitored_workspace))
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
    with pytest.raises(Refusal, match="another program has the SQLite file open"):
        run_cli("db", "move", "-w", monitored_workspace)
    portal_store.engine.dispose()


def test_move_with_missing_rows_is_rolled_back(monitored_workspace, postgres_url, monkeypatch):
    expected = dump_tables(monitored_workspace)
    with monkeypatch.context() as patch:
        patch.setenv("RISKWATCH_DATABASE_URL", postgres_url)
        patch.setattr(bulk, "copy_table", lambda *_: None)
        with pytest.raises(Refusal, match="nothing was copied"):
            run_cli("db", "move", "-w", monitored_workspace)
    assert dump_tables(monitored_workspace) == expected
    with Database(postgres_url).begin_read() as db:
        assert not db.dialect.get_table_names(db)
