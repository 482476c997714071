import gzip
import os
import sqlite3
import time
from contextlib import closing

import pytest

from monitoring.orchestration.housekeeping import DATABASE_URL_VARIABLE, RETENTION, rotate_logs
from tests.commands import run_cli
from tests.orchestration.conftest import DAGS_DIRECTORY

RUN_DAG_SCRIPT = """
import runpy, sys
assert runpy.run_path(sys.argv[1])["riskwatch_housekeeping"]().test().state == "success"
"""


def test_rotation_keeps_open_logs_writable_and_deletes_only_expired_ones(tmp_path):
    expired_time = time.time() - RETENTION.total_seconds() - 60
    for name in (
        "dag/old-run/1.log",
        "dag/new-run/1.log",
        "scheduler.2020-01-01.log.gz",
        "portal.log",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for path in tmp_path.rglob("*"):
        if "new-run" not in path.parts:
            os.utime(path, (expired_time, expired_time))
    with (tmp_path / "scheduler.log").open("ab", buffering=0) as log_file:
        log_file.write(b"before\n")
        rotate_logs(tmp_path)
        log_file.write(b"after\n")
    [rotated_path] = tmp_path.glob("*.gz")
    assert gzip.decompress(rotated_path.read_bytes()) == b"before\n"
    assert (tmp_path / "scheduler.log").read_bytes() == b"after\n"
    assert [path.name for path in (tmp_path / "dag").rglob("*")] == ["new-run", "1.log"]
    assert (tmp_path / "portal.log").exists()


@pytest.mark.airflow
def test_dag_deletes_old_metadata_without_archiving_it(run_python, tmp_path):
    database_path = tmp_path / "airflow" / "airflow.db"
    run_cli("init", "--profile", "nacsa", "-w", tmp_path / "audit")
    with closing(sqlite3.connect(database_path, autocommit=True)) as db:
        for age in ("-40 days", "-50 days"):
            db.execute("INSERT INTO log (dttm, event) VALUES (datetime('now', ?), ?)", [age, age])
        run_python(
            *("-c", RUN_DAG_SCRIPT, DAGS_DIRECTORY / "housekeeping.py"),
            RISKWATCH_WORKSPACE=str(tmp_path / "audit"),
            **{DATABASE_URL_VARIABLE: f"sqlite:///{database_path}"},
        )
        assert db.execute("SELECT event FROM log WHERE event LIKE '-%'").fetchall() == [
            ("-40 days",)
        ]
        assert not db.execute("SELECT 1 FROM sqlite_master WHERE name LIKE '%deleted%'").fetchall()
