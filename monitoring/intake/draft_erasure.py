"""Erases a case from the portal's unsent forms, and keeps the rest of their users' work."""

import json
import os
import re
import shutil
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive, file_erasure


def erase_from_drafts(
    workspace: Workspace, tombstones: Set[str], mention_pattern: re.Pattern[str]
) -> None:
    """Remove the rows that match `tombstones` from unsent files.

    A draft is deleted if its text matches `mention_pattern`, or if it cannot be read.
    """
    for directory in archive.get_draft_directory(workspace).glob("*"):
        try:
            is_erased = _erase_from_draft(workspace, directory, tombstones, mention_pattern)
        except Refusal, FileNotFoundError:  # it may contain the case
            is_erased = False
        if not is_erased:
            with suppress(FileNotFoundError):  # its user has just sent it
                shutil.rmtree(directory)


def _erase_from_draft(
    workspace: Workspace, directory: Path, tombstones: Set[str], mention_pattern: re.Pattern[str]
) -> bool:
    """Return whether the draft in `directory` is now free of the case."""
    form_path, directory_stat = directory / archive.DRAFT_FORM_FILE, directory.stat()
    form = json.loads(form_path.read_bytes())
    if any(map(mention_pattern.search, [*form["fields"].values(), *form["file_names"]])):
        return False
    for path in set(directory.iterdir()) - {form_path}:
        if rewritten_path := file_erasure.remove_cases(workspace, path, tombstones):
            rewritten_path.replace(path)  # a workbook was renamed on becoming CSV
    os.utime(directory, (directory_stat.st_atime, directory_stat.st_mtime))  # it expires by mtime
    return True
