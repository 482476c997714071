"""Ingestion of files uploaded through the portal."""

import shutil
import tempfile
from datetime import date
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.files import make_slug
from monitoring.store.database import Store
from monitoring.store.users import User


def ingest_upload(store: Store, content: BinaryIO, client_filename: str, user: User) -> BatchResult:
    """Ingest `content`. A rejection raises no alarm, because `user` sees the result."""
    from monitoring.intake import archive, erasure, submissions

    workspace = store.workspace
    name = PureWindowsPath(client_filename).name[-200:] or "upload"
    # The lock prevents a concurrent erasure from missing a file that is not yet archived,
    # and marks this process as the owner of the temporary directory.
    with (
        archive.hold_inbox_lock(workspace),
        tempfile.TemporaryDirectory(
            prefix="upload-", dir=workspace.private_directory
        ) as temporary_directory,
    ):
        path = Path(temporary_directory, make_slug(name))
        with path.open("wb") as output_file:
            shutil.copyfileobj(content, output_file)
        batch_result = submissions.submit_file(
            store,
            path,
            date.today(),
            hospital=user.hospital_restriction,
            actor=user.name,
            name=name,
        )
        erasure.archive_without_erased_cases(store, path, batch_result)
    return batch_result
