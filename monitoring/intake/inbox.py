"""Ingests complete files from the inbox, and moves them to the archive."""

import shutil
import time
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.temporary_files import is_partial_file
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive

if TYPE_CHECKING:
    from monitoring.store.database import Store

IGNORED_FILENAMES = ("thumbs.db", "desktop.ini")
# Files move here before ingestion, so a new upload with the same name is not lost.
STAGING_DIRECTORY = ".taken"


def list_pending_files(workspace: Workspace) -> list[Path]:
    """Return files staged by an interrupted run, then complete files, oldest first."""
    mtime_cutoff = time.time() - workspace.settings.intake.settle_seconds
    file_stats = scan_directory(workspace.inbox_directory)
    stable_paths = [
        path
        for path, (mtime, _) in file_stats.items()
        if not mtime_cutoff < mtime < time.time() + 1
    ]
    return [*_list_staged_files(workspace), *archive.exclude_open_files(stable_paths)]


def ingest_pending_files(
    store: Store, received_on: date, progress: ProgressCallback = ignore_progress
) -> list[BatchResult]:
    """Submit every complete file, and move it to the archive directory."""
    workspace = store.workspace
    with archive.hold_inbox_lock(workspace):
        archive.delete_expired_files(workspace)
        _stage_files(workspace, _wait_for_stable_files(workspace))
        paths = _list_staged_files(workspace)
        if not paths:
            return []
        from monitoring.intake.erasure import archive_without_erased_cases
        from monitoring.intake.submissions import submit_files

        batch_results = submit_files(store, paths, received_on, actor="inbox", progress=progress)
        for path, batch_result in zip(paths, batch_results, strict=True):
            archive_without_erased_cases(store, path, batch_result)
        shutil.rmtree(workspace.inbox_directory / STAGING_DIRECTORY)
        return batch_results


def _wait_for_stable_files(workspace: Workspace) -> list[Path]:
    """Wait up to `settle_seconds`, and return the closed files that did not change."""
    stats_before = scan_directory(workspace.inbox_directory)
    settle_seconds = workspace.settings.intake.settle_seconds
    latest_mtime = max((mtime for mtime, _ in stats_before.values()), default=0)
    time.sleep(min(max(latest_mtime + settle_seconds - time.time(), 0), settle_seconds))
    stats_after = scan_directory(workspace.inbox_directory)
    return archive.exclude_open_files(
        [path for path, state in stats_before.items() if stats_after.get(path) == state]
    )


def scan_directory(root: Path) -> dict[Path, tuple[float, int]]:
    """Return (mtime, size) for each possible submission under `root`, oldest first."""
    file_stats = {}
    for path in archive.list_inbox_paths(root):
        if not has_submission_name(path):
            continue
        with suppress(FileNotFoundError):
            if (file_stat := path.lstat()).st_size:
                file_stats[path] = (file_stat.st_mtime, file_stat.st_size)
    return dict(sorted(file_stats.items(), key=lambda item: (item[1][0], item[0])))


def has_submission_name(path: Path) -> bool:
    """Return whether `path` is not named as a hidden, system or partly transferred file."""
    name = path.name.lower()
    return not (name.startswith((".", "~$")) or name in IGNORED_FILENAMES or is_partial_file(path))


def _stage_files(workspace: Workspace, paths: list[Path]) -> None:
    directories = (workspace.inbox_directory / STAGING_DIRECTORY).glob("*")
    first_number = max((int(directory.name) for directory in directories), default=0) + 1
    for number, path in enumerate(paths, start=first_number):
        directory = workspace.inbox_directory / STAGING_DIRECTORY / f"{number:06}"
        directory.mkdir(mode=0o700, parents=True)
        path.rename(directory / path.name)


def _list_staged_files(workspace: Workspace) -> list[Path]:
    return sorted((workspace.inbox_directory / STAGING_DIRECTORY).glob("*/*"))
