"""Helpers for writing, hashing and naming files, and for locating packaged files."""

import hashlib
import os
import re
import tempfile
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, with owner-only permissions."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def shipped(directory_name: str) -> Path:
    """Return the path of dags/, docs/ or sql/.

    The directory is inside the package in a wheel, and next to it in a checkout.
    """
    package_directory = Path(__file__).parents[1]
    packaged_directory = package_directory / "shipped" / directory_name
    return (
        packaged_directory
        if packaged_directory.is_dir()
        else package_directory.parent / directory_name
    )


def make_slug(code: str) -> str:
    """Return a file name for `code`, distinct even if codes differ only in case or punctuation."""
    sanitized_code = re.sub(r"[^A-Za-z0-9]+", "-", code).strip("-")[:40].upper()
    if sanitized_code == code and code:
        return sanitized_code
    return f"{sanitized_code}_{hashlib.sha256(code.encode()).hexdigest()[:10]}"
