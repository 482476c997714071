"""File locks between the processes that share a workspace. Waiting for one times out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from monitoring.domain.errors import Refusal

LOCK_TIMEOUT_SECONDS = 3600


class LockTimeoutError(Refusal):
    """Another process held a lock for longer than the timeout."""


@contextmanager
def hold_lock(path: Path, timeout_seconds: float | None = None) -> Iterator[None]:
    timeout_seconds = timeout_seconds or LOCK_TIMEOUT_SECONDS
    try:
        lock = FileLock(path).acquire(timeout_seconds)
    except Timeout:
        raise LockTimeoutError(
            f"another process has held {path} for over {timeout_seconds / 60:.0f} minutes: "
            "stop it if it has hung, and run this again"
        ) from None
    with lock:
        yield
