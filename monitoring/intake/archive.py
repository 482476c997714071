"""The copies of patient data outside the database, and their expiry."""

import os
import secrets
import shutil
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.clock import SECONDS_PER_DAY
from monitoring.domain.locks import hold_lock
from monitoring.domain.temporary_files import delete_abandoned_directories, is_partial_file
from monitoring.domain.workspace import Workspace

PARTIAL_FILE_EXPIRY_SECONDS = SECONDS_PER_DAY
DRAFT_EXPIRY_SECONDS = SECONDS_PER_DAY
DRAFT_FORM_FILE = "form.json"  # a draft's other files are its uploads


def hold_inbox_lock(workspace: Workspace) -> AbstractContextManager[None]:
    """Hold the lock on the inbox and the archive."""
    return hold_lock(workspace.private_directory / "inbox.lock")


def get_archive_directory(workspace: Workspace) -> Path:
    return workspace.private_directory / "received"


def get_draft_directory(workspace: Workspace) -> Path:
    """Return the directory of the portal's unsent forms. Each is a subdirectory."""
    return workspace.private_directory / "drafts"


def delete_expired_drafts(workspace: Workspace) -> None:
    for directory in get_draft_directory(workspace).glob("*"):
        with suppress(FileNotFoundError):  # its user has just sent it
            if time.time() - directory.stat().st_mtime >= DRAFT_EXPIRY_SECONDS:
                shutil.rmtree(directory)


def archive_file(workspace: Workspace, path: Path, batch_result: BatchResult) -> None:
    """Move a received file to the private archive directory, where it later expires."""
    directory = get_archive_directory(workspace)
    directory.mkdir(mode=0o700, exist_ok=True)
    name = os.fsencode(path.name)[-200:].decode(errors="ignore")
    archived_path = Path(shutil.move(path, directory / f"{batch_result.batch:06}-{name}"))
    try:
        archived_path.chmod(0o600)
        archived_path.touch()
    except PermissionError:  # another user owns the file; the directory is still private
        pass


def remove_file_name(workspace: Workspace, batch_id: int) -> None:
    """Rename the archived files of `batch_id`, whose name as sent identifies a patient."""
    paths = sorted(get_archive_directory(workspace).glob(f"{batch_id:06}-*"))
    for path in paths:
        path.rename(path.with_name(f"{batch_id:06}-{secrets.token_hex(4)}{path.suffix}"))


def list_archived_files(workspace: Workspace) -> list[Path]:
    return sorted(filter(Path.is_file, get_archive_directory(workspace).glob("*")))


def list_moved_databases(workspace: Workspace) -> list[Path]:
    """Return the SQLite files that `db move` left behind."""
    return list(workspace.private_directory.glob("moved-*.db"))


def list_partial_files(workspace: Workspace) -> list[Path]:
    """Return the inbox's unfinished transfers that no local process is writing."""
    return exclude_open_files(
        [path for path in list_inbox_paths(workspace.inbox_directory) if is_partial_file(path)]
    )


def list_inbox_paths(root: Path) -> list[Path]:
    """Return the regular files under `root`, outside hidden directories."""
    paths = []
    for directory, subdirectories, names in root.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [directory / name for name in names]
    return [path for path in paths if path.is_file(follow_symlinks=False)]


def exclude_open_files(paths: list[Path]) -> list[Path]:
    """Return the `paths` that no local process has open for writing."""
    if not paths:
        return []
    import psutil

    open_paths = {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"
    }
    return [path for path in paths if str(path.resolve()) not in open_paths]


def delete_abandoned_copies(workspace: Workspace) -> None:
    """Delete the temporary copies whose owner has exited. The caller holds the inbox lock."""
    delete_abandoned_directories(workspace)
    # An upload holds the inbox lock for as long as its directory is in use.
    for directory in workspace.private_directory.glob("upload-*"):
        shutil.rmtree(directory)


def delete_expired_files(workspace: Workspace) -> None:
    """Delete every copy that is abandoned or past retention. The caller holds the inbox lock."""
    delete_abandoned_copies(workspace)
    delete_expired_drafts(workspace)
    now = time.time()
    retention_seconds = workspace.settings.intake.keep_files_days * SECONDS_PER_DAY
    for path in (*list_archived_files(workspace), *list_moved_databases(workspace)):
        # Moving a file sets its ctime, even where we may not set its mtime.
        file_stat = path.stat()
        retention_start = (
            file_stat.st_mtime if file_stat.st_uid == os.getuid() else file_stat.st_ctime
        )
        if now - retention_start >= retention_seconds:
            path.unlink()
    for path in list_partial_files(workspace):
        # A transfer can complete at any time, and its client may backdate mtime but not ctime.
        with suppress(FileNotFoundError):
            if now - path.stat().st_ctime >= PARTIAL_FILE_EXPIRY_SECONDS:
                path.unlink()
