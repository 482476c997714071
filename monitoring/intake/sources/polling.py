"""Polls one source, and submits what it fetched through the same validation as any file.

A checkpoint is saved only after its batch. A crash in between repeats a file, and loses nothing.
"""

from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.credentials import ConnectionLookup, resolve_credentials
from monitoring.domain.errors import Refusal
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.temporary_files import create_temporary_directory
from monitoring.intake import archive
from monitoring.intake.sources.base import FetchedItem, FetchRequest
from monitoring.store import source_checkpoints
from monitoring.store.database import Store

SOURCE_ACTOR_PREFIX = "source:"

_FAILURE_REASONS: dict[type[Exception], str] = {
    FileNotFoundError: "its directory does not exist: correct `directory`, or mount it",
    PermissionError: "access was denied: check the credentials and their permissions",
}


class PollResult(NamedTuple):
    batch_results: list[BatchResult]
    failure_reason: str | None  # it contains no credential, file name or patient's value


def poll_source(
    store: Store,
    name: str,
    get_connection: ConnectionLookup | None = None,
    progress: ProgressCallback = ignore_progress,
) -> PollResult | None:
    """Submit what is new in the source `name`. The caller holds the ingestion lock.

    Return None if the source needs an Airflow connection and `get_connection` is None.
    """
    workspace = store.workspace
    source = workspace.settings.sources[name]
    with store.begin_read() as db:
        checkpoints = source_checkpoints.load_checkpoints(db, name)
    items: list[FetchedItem] = []
    failure_reason = None
    with create_temporary_directory(workspace) as directory:
        try:
            if (credentials := resolve_credentials(source, get_connection)) is None:
                return None
            request = FetchRequest(workspace, name, source, credentials, checkpoints, directory)
            for item in _fetch_items(request):
                items.append(item)  # those before a failure are complete
        except Exception as error:  # each client library has its own exception types
            failure_reason = _describe_failure(error)
        return PollResult(_submit_items(store, name, items, progress), failure_reason)


def _fetch_items(request: FetchRequest) -> Iterator[FetchedItem]:
    if request.source.kind == "sql":
        from monitoring.intake.sources.queries import fetch_rows

        return fetch_rows(request)
    from monitoring.intake.sources.directories import fetch_files

    return fetch_files(request)


def _describe_failure(error: Exception) -> str:
    """Return the reason for `error`. A library's message could quote a secret, so it is omitted."""
    if isinstance(error, Refusal):
        return str(error)
    return _FAILURE_REASONS.get(type(error)) or (
        f"the connection or transfer failed ({type(error).__name__}): "
        "check the server, the network and the free disk space"
    )


def _submit_items(
    store: Store, name: str, items: Sequence[FetchedItem], progress: ProgressCallback
) -> list[BatchResult]:
    if not items:
        return []
    from monitoring.intake.erasure import archive_without_erased_cases
    from monitoring.intake.sources.deleted_rows import hold_deleted_cases
    from monitoring.intake.submissions import submit_files

    actor = SOURCE_ACTOR_PREFIX + name
    paths = [item.path for item in items if item.path]
    batch_results: list[BatchResult] = []
    # Under this lock, an erasure or a backup sees each file either archived or not yet read.
    with archive.hold_inbox_lock(store.workspace):
        if paths:
            # Never an earlier as-of date: validation would quarantine the operations after it.
            batch_results = submit_files(store, paths, date.today(), actor=actor, progress=progress)
        rejected_paths = set()
        for path, batch_result in zip(paths, batch_results, strict=True):
            archive_without_erased_cases(store, path, batch_result)
            if batch_result.state == BatchState.REJECTED:
                rejected_paths.add(path)
        for item in items:
            if item.rows_path and item.path not in rejected_paths:
                batch_results += hold_deleted_cases(store, name, item, actor)
        with store.begin_write() as db:
            for item in items:
                is_rejected = item.path in rejected_paths
                if checkpoint := item.checkpoint_if_rejected if is_rejected else item.checkpoint:
                    source_checkpoints.save_checkpoint(db, name, item.key, checkpoint)
    return batch_results
