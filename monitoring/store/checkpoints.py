"""Checkpoints SQLite's write-ahead log, so that a copy of the database file alone is complete.

A checkpoint follows each write transaction, because Airflow's workers and a terminated process run
no exit handlers. A concurrent reader can block it, so it is repeated at exit, with a timeout.
"""

import atexit
import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from weakref import WeakSet

import sqlalchemy as sa

logger = logging.getLogger(__name__)

READER_TIMEOUT_SECONDS = 10

_database_paths: set[Path] = set()
_engines: WeakSet[sa.Engine] = WeakSet()


def checkpoint_database(engine: sa.Engine) -> None:
    """Checkpoint as much as current readers allow, without waiting. PostgreSQL needs none."""
    if engine.dialect.name == "sqlite":
        _checkpoint_file(_get_database_path(engine), "PASSIVE")


def register_exit_checkpoint(engine: sa.Engine) -> None:
    """Checkpoint the SQLite `engine`'s file and close its connections when the process exits."""
    _database_paths.add(_get_database_path(engine))
    _engines.add(engine)


@atexit.register
def _close_databases() -> None:
    for engine in _engines:
        engine.dispose()
    for path in _database_paths:
        # PASSIVE goes first, because FULL waits for a concurrent writer even if nothing is left.
        if not (_checkpoint_file(path, "PASSIVE") or _checkpoint_file(path, "FULL")):
            logger.warning(
                "%s could not be checkpointed, so a plain copy of it may lack rows: "
                "use `riskwatch backup`",
                path,
            )


def _checkpoint_file(path: Path, mode: str) -> bool:
    """Return whether the file at `path` holds every committed transaction after the checkpoint."""
    if not (path.exists() and Path(f"{path}-wal").exists()):
        return True
    try:
        with closing(sqlite3.connect(path, timeout=READER_TIMEOUT_SECONDS)) as connection:
            cursor = connection.execute(f"PRAGMA wal_checkpoint({mode})")
            is_busy, frame_count, checkpointed_count = cursor.fetchone()
    except sqlite3.Error as error:  # for example a full disk; the commits are safe in the log
        logger.info("The checkpoint of %s failed: %s", path, error)
        return False
    return not is_busy and checkpointed_count == frame_count


def _get_database_path(engine: sa.Engine) -> Path:
    return Path(engine.url.database or "").absolute()
