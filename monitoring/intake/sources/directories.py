"""Copies the new and changed files of a source's directory, which is never modified."""

import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.files import hash_file
from monitoring.intake import archive, inbox
from monitoring.intake.readers.limits import check_file_size
from monitoring.intake.sources.base import FetchedItem, FetchRequest
from monitoring.intake.sources.file_systems import FileInfo, SourceDirectory, open_directory

MAX_NAME_BYTES = 200


def fetch_files(request: FetchRequest) -> Iterator[FetchedItem]:
    """Yield each complete file that has changed, oldest first.

    A file that is too large or forbidden blocks no other: its error is raised after the last.
    """
    file_error: Refusal | None = None
    with open_directory(request) as directory:
        for relative_path, info in _wait_for_stable_files(request, directory).items():
            try:
                with suppress(FileNotFoundError):  # deleted or renamed since the listing
                    if item := _copy_file(request, directory, relative_path, info):
                        yield item
            except PermissionError:
                file_error = InputError("one of its files is forbidden: grant read access")
            except InputError as error:
                file_error = error
    if file_error:
        raise file_error


def _wait_for_stable_files(
    request: FetchRequest, directory: SourceDirectory
) -> dict[str, FileInfo]:
    """Compare two listings `settle_seconds` apart, since the server's clock may differ."""
    first_listing = _list_changed_files(request, directory)
    if not first_listing:
        return {}
    time.sleep(request.workspace.settings.intake.settle_seconds)
    stable_files = [
        (path, info)
        for path, info in _list_changed_files(request, directory).items()
        if path in first_listing and _get_version(info) == _get_version(first_listing[path])
    ]
    if request.source.kind == "local":
        closed_paths = set(archive.exclude_open_files([Path(i["name"]) for _, i in stable_files]))
        stable_files = [item for item in stable_files if Path(item[1]["name"]) in closed_paths]
    return dict(sorted(stable_files, key=lambda item: (_get_mtime(item[1]), item[0])))


def _list_changed_files(request: FetchRequest, directory: SourceDirectory) -> dict[str, FileInfo]:
    pattern = request.source.pattern.lower()
    return {
        path: info
        for path, info in directory.list_files().items()
        if info["size"]
        and inbox.has_submission_name(Path(path))
        and fnmatchcase(Path(path).name.lower(), pattern)
        and request.checkpoints.get(request.compute_digest(path), {}).get("version")
        != _get_version(info)
    }


def _copy_file(
    request: FetchRequest, directory: SourceDirectory, relative_path: str, info: FileInfo
) -> FetchedItem | None:
    """Return the copy of a file, or None if the file changed during the transfer."""
    # Errors omit the file name, which may identify a patient.
    check_file_size("one of its files", request.workspace.settings.intake.limits, info["size"])
    key, version = request.compute_digest(relative_path), _get_version(info)
    name = Path(relative_path).name.encode(errors="replace")[-MAX_NAME_BYTES:]
    path = request.output_directory / key / name.decode(errors="ignore")
    path.parent.mkdir()
    directory.file_system.get_file(info["name"], str(path))
    if _get_version(directory.file_system.info(info["name"])) != version:
        return None
    if path.stat().st_size != info["size"]:
        raise EOFError
    content_digest = request.compute_digest(hash_file(path))
    # Submitting a file that was only touched would bring it back after a withdrawal.
    is_unchanged = request.checkpoints.get(key, {}).get("content") == content_digest
    return FetchedItem(
        key,
        None if is_unchanged else path,
        checkpoint={"version": version, "content": content_digest},
        checkpoint_if_rejected={"version": version},
    )


def _get_version(info: FileInfo) -> str:
    # S3 gives a modification time in different precisions for a listing and for one object.
    return f"{info['size']} {info.get('ETag') or _get_mtime(info)}"


def _get_mtime(info: FileInfo) -> Any:
    return info["mtime"] if "mtime" in info else info["LastModified"]
