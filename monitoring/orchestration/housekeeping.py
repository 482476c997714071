"""Limits the disk space that Airflow's logs and metadata use."""

import gzip
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from monitoring.domain.errors import Refusal

# Longer than a task waits for an approval, so that no active DAG run is deleted.
RETENTION = timedelta(days=45)
# Set only where Riskwatch has a dedicated Airflow. A shared one's history is not ours to delete.
DATABASE_URL_VARIABLE = "RISKWATCH_AIRFLOW_DATABASE_URL"


def rotate_logs(log_directory: Path) -> None:
    """Compress the services' logs, and delete every log that is older than `RETENTION`."""
    now = datetime.now(UTC)
    service_logs = set(log_directory.glob("*.log"))
    for path in service_logs:
        if path.stat().st_size:
            # The service has the file open in append mode, so it is copied and then truncated.
            rotated_path = path.with_suffix(f".{now:%Y-%m-%d}.log.gz")
            with path.open("r+b") as log_file, gzip.open(rotated_path, "ab") as rotated_file:
                shutil.copyfileobj(log_file, rotated_file)
                log_file.truncate(0)
    cutoff = (now - RETENTION).timestamp()
    # List first, because deleting a file updates its directory's mtime.
    expired_paths = [
        path
        for path in log_directory.rglob("*")
        if path not in service_logs and path.lstat().st_mtime < cutoff
    ]
    for path in sorted(expired_paths, reverse=True):
        if path.is_dir(follow_symlinks=False):
            with suppress(OSError):  # it still has recent logs
                path.rmdir()
        else:
            path.unlink()


def clean_metadata(database_url: str) -> None:
    """Delete the rows of Airflow's database that are older than `RETENTION`."""
    cutoff = datetime.now(UTC) - RETENTION
    # Without --skip-archive, the rows are only moved to other tables.
    options = ["--clean-before-timestamp", cutoff.isoformat(), "--skip-archive", "--yes"]
    # Airflow gives a task placeholders for these two settings.
    environment = os.environ | {
        f"AIRFLOW__{section}__SQL_ALCHEMY_CONN": database_url for section in ("CORE", "DATABASE")
    }
    command = [
        sys.executable,
        "-m",
        "airflow",
        "db",
        "clean",
        *options,
        "--error-on-cleanup-failure",
    ]
    if subprocess.run(command, env=environment).returncode:
        raise Refusal("`airflow db clean` failed: see the task's log")
