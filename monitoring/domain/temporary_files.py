"""Temporary copies of patient data. Each has an owner process, and expires when that exits.

The owner holds a lock on a record in `private/temporary/`, which names the copy's parent directory.
The kernel releases the lock however the owner exits, so an unlocked record marks an abandoned copy.
"""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from monitoring.domain.workspace import Workspace

# Suffixes that browsers, SFTP clients and editors give to partly written files.
PARTIAL_FILE_SUFFIXES = (
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".tmp",
    ".swp",
    "~",
)
# Such as rsync's ".cases.csv.Xa81Zq". Other hidden files, such as ".profile", are not copies.
_HIDDEN_COPY_PATTERN = re.compile(r"(\.|~\$).*\.(csv|tsv|txt|xls[xmb]?|ods|parquet|gz|zip)\b")


def is_partial_file(path: Path) -> bool:
    """Return whether the name of `path` marks an unfinished transfer or an editor's copy."""
    name = path.name.lower()
    return name.endswith(PARTIAL_FILE_SUFFIXES) or bool(_HIDDEN_COPY_PATTERN.match(name))


@contextmanager
def create_temporary_directory(workspace: Workspace, parent: Path | None = None) -> Iterator[Path]:
    """Yield a new private directory in `parent`, by default the workspace's private directory."""
    record_path = _get_record_directory(workspace) / secrets.token_hex(8)
    record_path.parent.mkdir(mode=0o700, exist_ok=True)
    # The default is recorded as a relative path, since containers mount a workspace elsewhere.
    recorded_parent = parent.resolve() if parent else Path()
    directory = _get_temporary_path(workspace, recorded_parent, record_path)
    with record_path.open("xb") as record:
        try:
            fcntl.flock(record, fcntl.LOCK_EX)
            os.write(record.fileno(), os.fsencode(recorded_parent))
            os.fsync(record.fileno())
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            if directory.exists():
                shutil.rmtree(directory)
            record_path.unlink()


def delete_abandoned_directories(workspace: Workspace) -> None:
    """Delete the temporary directories whose owner has exited."""
    for record_path in _get_record_directory(workspace).glob("*"):
        with suppress(BlockingIOError, FileNotFoundError), record_path.open("r+b") as record:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
            recorded_parent = os.fsdecode(record.read())
            directory = _get_temporary_path(workspace, Path(recorded_parent), record_path)
            # An empty record is about to be locked. A missing parent may be an unmounted volume.
            if recorded_parent and directory.parent.is_dir():
                shutil.rmtree(directory, ignore_errors=True)
                if not directory.exists():
                    record_path.unlink()


def _get_record_directory(workspace: Workspace) -> Path:
    return workspace.private_directory / "temporary"


def _get_temporary_path(workspace: Workspace, parent: Path, record_path: Path) -> Path:
    return workspace.private_directory / parent / f".draft-{record_path.name}"
