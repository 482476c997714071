"""Backups: one ZIP file per workspace, with the database as SQLite for either backend."""

import os
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from monitoring.domain.errors import InputError
from monitoring.domain.locks import hold_lock
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.temporary_files import (
    create_temporary_directory,
    delete_abandoned_directories,
    is_partial_file,
)
from monitoring.domain.workspace import DATABASE_FILE, SETTINGS_FILE, Workspace
from monitoring.store import cases, database_copy, erasure_record
from monitoring.store.database import Database, Store

BACKUP_DIRECTORIES = ("inbox", "private", "reports")
# Locks, incomplete writes, and state that belongs to one installation.
EXCLUDED_PATTERNS = (
    "*.lock",
    ".draft-*",
    "reports/.*",
    "private/drafts",
    "private/heartbeat",
    "private/moved-*",
    "private/temporary",
    "private/upload-*",
)
STAGING_DIRECTORY = ".restoring"


def create_backup(store: Store, path: Path, progress: ProgressCallback = ignore_progress) -> None:
    """Write a backup to `path` atomically. Safe while monitoring runs."""
    workspace, path = store.workspace, path.expanduser().resolve()
    if path.exists():
        raise InputError(f"{path} already exists: name a new file")
    if any(path.is_relative_to(workspace.root / directory) for directory in BACKUP_DIRECTORIES):
        raise InputError("a backup cannot go in a directory that it copies: name one outside")
    delete_abandoned_directories(workspace)
    with (
        _translate_os_errors(f"cannot write {path}"),
        create_temporary_directory(workspace, path.parent) as temporary_directory,
    ):
        partial_path = temporary_directory / f"{path.name}.part"
        snapshot_path = temporary_directory / DATABASE_FILE
        partial_path.touch(0o600)
        with zipfile.ZipFile(
            partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            # Copy reports first, so that none refers to a run missing from the snapshot.
            _add_to_archive(
                archive,
                workspace,
                progress(_list_backup_files(workspace, "reports"), "Copying reports"),
            )
            # With the inbox locked, each submission is either in the inbox or in the snapshot.
            with hold_lock(workspace.private_directory / "inbox.lock"):
                erasure_record.add_backup_directory(workspace, path.parent)
                with store.begin_read() as db:
                    erasure_record.extend_record(workspace, cases.get_tombstones(db))
                _write_snapshot(store, snapshot_path, progress)
                _add_to_archive(
                    archive, workspace, _list_backup_files(workspace, "inbox", "private")
                )
            _add_to_archive(archive, workspace, sorted(workspace.root.glob("*.toml")))
            archive.write(snapshot_path, DATABASE_FILE)
            archive.comment = os.fsencode(workspace.private_directory)  # has later erasures
        with partial_path.open("rb") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)


def restore_backup(
    path: Path,
    root: Path,
    repeat_erasures: Callable[[Store, Set[str]], object],
    database_url: str | None = None,
    record_path: Path | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Workspace:
    """Create a workspace from a backup by this or any earlier release. Overwrites nothing.

    Before it is usable, `repeat_erasures` gets the tombstones in `record_path` and in every other
    copy of the erasure record that can be found.
    """
    root = root.expanduser().resolve()
    if database_url:
        _require_empty_target(Database(database_url))
    with _translate_os_errors(f"cannot restore {path}"):
        if root.exists() and {entry.name for entry in root.iterdir()} - {
            STAGING_DIRECTORY,
            "lost+found",
        }:
            raise InputError(f"{root} is not empty: restore to a new directory with --workspace")
        staging_directory = root / STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            _extract_archive(path, staging_directory, progress)
            staged_workspace = database_copy.with_sqlite_url(Workspace.open(staging_directory))
            store = Store(staged_workspace)  # checks the key and the schema, and migrates
            repeat_erasures(store, _load_erasures(staged_workspace, path, record_path))
            store.engine.dispose()
            if database_url:
                database_copy.move_to_postgres(
                    replace(staged_workspace, database_url=database_url), progress
                ).unlink()
            for entry in (root, *staging_directory.rglob("*")):
                entry.chmod(0o700 if entry.is_dir() else 0o600)
            # Move the settings file last, because its presence marks a valid workspace.
            for entry in sorted(
                staging_directory.iterdir(),
                key=lambda staged_path: staged_path.name == SETTINGS_FILE,
            ):
                entry.rename(root / entry.name)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    workspace = Workspace.open(root, database_url)
    return workspace if database_url else database_copy.with_sqlite_url(workspace)


def _load_erasures(workspace: Workspace, backup_path: Path, record_path: Path | None) -> set[str]:
    backup_path = backup_path.expanduser().resolve()
    erasure_record.add_backup_directory(workspace, backup_path.parent)
    directories = erasure_record.list_backup_directories(workspace)
    with zipfile.ZipFile(backup_path) as archive:
        if archive.comment:
            directories.append(Path(os.fsdecode(archive.comment)))
    paths = [erasure_record.get_record_path(workspace, directory) for directory in directories]
    # On another machine, an old directory may belong to another user.
    paths = [path for path in paths if os.access(path, os.R_OK)]
    return erasure_record.load_record(workspace, [*paths, *filter(None, [record_path])])


def _require_empty_target(target: Database) -> None:
    with target.begin_read() as db:
        database_copy.require_unused_database(db)
    target.engine.dispose()


def _write_snapshot(store: Store, path: Path, progress: ProgressCallback) -> None:
    with store.begin_read() as db:
        if db.dialect.name == "sqlite":
            db.exec_driver_sql("COMMIT")  # VACUUM starts its own read transaction
            db.exec_driver_sql("VACUUM INTO ?", (str(path),))
        else:
            target = Database(f"sqlite:///{path}")
            database_copy.copy_database(db, target, progress)
            target.engine.dispose()


def _list_backup_files(workspace: Workspace, *directories: str) -> list[Path]:
    def filter_excluded(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if not any(map(Path(parent, name).match, EXCLUDED_PATTERNS))]

    paths = []
    for directory in directories:
        for parent, subdirectories, file_names in os.walk(workspace.root / directory):
            subdirectories[:] = filter_excluded(parent, subdirectories)
            paths += [Path(parent, name) for name in filter_excluded(parent, file_names)]
    return sorted(
        path
        for path in paths
        if not (path.is_relative_to(workspace.inbox_directory) and is_partial_file(path))
    )


def _add_to_archive(archive: zipfile.ZipFile, workspace: Workspace, paths: Iterable[Path]) -> None:
    for path in paths:
        name = os.fsencode(path.relative_to(workspace.root)).decode(errors="backslashreplace")
        with suppress(FileNotFoundError):  # an upload was renamed, or an old report deleted
            # Skip symlinks: anyone with write access to the inbox could link to any other file.
            if path.is_file() and (path.parent == workspace.root or not path.is_symlink()):
                archive.write(path, name)


def _extract_archive(path: Path, output_directory: Path, progress: ProgressCallback) -> None:
    try:
        with zipfile.ZipFile(path.expanduser()) as archive:
            if not {SETTINGS_FILE, DATABASE_FILE, "private/secret.key"} <= set(archive.namelist()):
                raise InputError(f"{path} was not made by `riskwatch backup`: name one that was")
            output_directory.mkdir(mode=0o700, parents=True)
            for member in progress(archive.infolist(), "Unpacking"):
                extracted_path = archive.extract(member, output_directory)
                # Received files expire by modification time, so restore the original one.
                os.utime(extracted_path, (time.time(), datetime(*member.date_time).timestamp()))
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError:
        raise InputError(f"{path} is damaged, or is not a backup: use another copy") from None
    for name in BACKUP_DIRECTORIES:
        (output_directory / name).mkdir(exist_ok=True)


@contextmanager
def _translate_os_errors(message_prefix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{message_prefix}: {error.strerror}") from None
