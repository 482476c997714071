"""The record of erasures that a restore applies again. It holds only keyed hashes.

A backup cannot contain later erasures, so copies are kept in the workspace and beside its backups.
"""

import hmac
import logging
import os
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from monitoring.domain.errors import InputError
from monitoring.domain.files import write_atomically
from monitoring.domain.workspace import Workspace

logger = logging.getLogger(__name__)

_TOMBSTONE_PATTERN = re.compile(r"^[0-9a-f]{64}(?=\s*$)", re.MULTILINE)


def get_record_path(workspace: Workspace, directory: Path | None = None) -> Path:
    """Return the record's path in `directory`, by default the workspace's private directory."""
    return (directory or workspace.private_directory) / f"{_get_record_name(workspace)}.txt"


def load_record(workspace: Workspace, paths: Iterable[Path]) -> set[str]:
    """Return the tombstones in those of `paths` that exist."""
    tombstones: set[str] = set()
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            content = path.read_text(encoding="utf-8", errors="replace")
            if _get_record_name(workspace) not in content:
                raise InputError(
                    f"{path} is not this audit's record of erasures: "
                    f"use a copy of {get_record_path(workspace).name}"
                )
            tombstones.update(_TOMBSTONE_PATTERN.findall(content))
    return tombstones


def extend_record(workspace: Workspace, tombstones: Set[str]) -> None:
    """Add `tombstones` to every copy. The caller holds the inbox lock."""
    tombstones = _extend_copy(workspace, get_record_path(workspace), tombstones)
    for directory in filter(Path.is_dir, list_backup_directories(workspace)):
        path = get_record_path(workspace, directory)
        try:
            _extend_copy(workspace, path, tombstones)
        except OSError, InputError:
            logger.warning("Cannot update %s: copy %s over it", path, get_record_path(workspace))


def add_backup_directory(workspace: Workspace, directory: Path) -> None:
    """Keep a copy of the record in `directory` from now on. The caller holds the inbox lock."""
    directories = sorted({*list_backup_directories(workspace), directory})
    write_atomically(_get_list_path(workspace), b"\0".join(map(os.fsencode, directories)))


def list_backup_directories(workspace: Workspace) -> list[Path]:
    path = _get_list_path(workspace)
    entries = path.read_bytes().split(b"\0") if path.exists() else []
    return [Path(os.fsdecode(entry)) for entry in entries]


def _extend_copy(workspace: Workspace, path: Path, tombstones: Set[str]) -> set[str]:
    all_tombstones = load_record(workspace, [path]) | set(tombstones)
    if all_tombstones:
        header = f"{_get_record_name(workspace)}: `riskwatch restore` needs this file. Keep it."
        write_atomically(path, "\n".join([header, *sorted(all_tombstones), ""]).encode())
    return all_tombstones


def _get_record_name(workspace: Workspace) -> str:
    """Return a name that differs between audits, which may share a backup directory."""
    return f"erasures-{hmac.digest(workspace.secret_key, b'erasure record', 'sha256')[:4].hex()}"


def _get_list_path(workspace: Workspace) -> Path:
    return workspace.private_directory / "backup-directories"
