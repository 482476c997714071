"""A plain copy of riskwatch.db, without its write-ahead log, holds every committed row."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.incident_factories import create_store

WRITE_SCRIPT = """
import os, pathlib, sys
from monitoring.cli.common import open_store
from monitoring.store.access import log_access

store = open_store(pathlib.Path())
with store.begin_write() as db:
    log_access(db, "ann", "test")
"""
COUNT_SQL = "SELECT count(*) FROM access_log"


@pytest.fixture
def other_connection(tmp_path):
    """Keep the database open as the portal does, so that no other closing is SQLite's last."""
    create_store(tmp_path)
    with closing(sqlite3.connect(tmp_path / "riskwatch.db", isolation_level=None)) as connection:
        connection.execute(COUNT_SQL).fetchall()
        yield connection


def count_rows_in_copy(directory):
    # Not in this process: closing the file would release SQLite's POSIX locks on it.
    subprocess.run(["cp", "riskwatch.db", "copy.db"], cwd=directory, check=True)
    with closing(sqlite3.connect(directory / "copy.db")) as connection:
        return connection.execute(COUNT_SQL).fetchone()[0]


def test_copy_is_complete_after_exit_without_handlers(tmp_path, other_connection):
    subprocess.run([sys.executable, "-c", WRITE_SCRIPT + "os._exit(0)"], cwd=tmp_path, check=True)
    assert count_rows_in_copy(tmp_path) == 1


def test_checkpoint_blocked_by_a_reader_is_repeated_at_exit(tmp_path, other_connection):
    other_connection.execute("BEGIN")
    other_connection.execute(COUNT_SQL).fetchall()
    command = [sys.executable, "-c", WRITE_SCRIPT + "print(flush=True); sys.stdin.read()"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert count_rows_in_copy(tmp_path) == 0
        other_connection.execute("COMMIT")
    assert count_rows_in_copy(tmp_path) == 1


def test_read_only_command_checkpoints_an_existing_log(tmp_path, other_connection):
    other_connection.execute("INSERT INTO access_log VALUES (1, '2020-01-01', 'ann', 'test', '')")
    assert count_rows_in_copy(tmp_path) == 0
    subprocess.run([sys.executable, "-m", "monitoring", "users", "list"], cwd=tmp_path, check=True)
    assert count_rows_in_copy(tmp_path) == 1
