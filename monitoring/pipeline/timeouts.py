"""The timeout of a pipeline step, which grows with the data so that only a hang reaches it."""

from datetime import timedelta

from monitoring.intake import inbox
from monitoring.store import batches
from monitoring.store.database import Store

BASE_TIMEOUT = timedelta(hours=1)
TIMEOUT_PER_REVISION = timedelta(minutes=30) / 100_000
INBOX_BYTES_PER_REVISION = 100  # low enough to allow for compressed files


def estimate_step_timeout(store: Store) -> timedelta:
    with store.begin_read() as db:
        stored_count = batches.get_last_revision_id(db)
    file_stats = inbox.scan_directory(store.workspace.inbox_directory).values()
    pending_count = sum(size for _, size in file_stats) / INBOX_BYTES_PER_REVISION
    timeout = BASE_TIMEOUT + TIMEOUT_PER_REVISION * (stored_count + pending_count)
    return timeout * store.workspace.settings.alerts.timeout_factor
