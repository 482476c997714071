"""Every release must open the workspaces stored by earlier releases."""

import io
import zipfile

import pandas as pd
import pytest

from monitoring.cli.common import open_store
from monitoring.intake.submissions import hash_reading_rules
from monitoring.web import accounts
from tests import simulated_audit
from tests.commands import RESULT_TABLES, read_export, run_cli
from tests.store.stored_workspaces import END_DATE, PASSWORD, STORED_DIRECTORY, USER

RELEASES = sorted(directory.name for directory in STORED_DIRECTORY.glob("[0-9]*"))


@pytest.mark.parametrize("release", RELEASES)
def test_stored_workspace_reproduces_exports_and_accepts_new_runs(release, tmp_path, database_url):
    run_cli("restore", STORED_DIRECTORY / release / "backup.zip", "-w", tmp_path)
    with zipfile.ZipFile(STORED_DIRECTORY / release / "exports.zip") as archive:
        for table in RESULT_TABLES:
            with archive.open(f"{table}.csv") as file:
                expected = pd.read_csv(file, dtype=str)
            text = run_cli("export", table, "-w", tmp_path).stdout
            actual = pd.read_csv(io.StringIO(text), dtype=str)
            pd.testing.assert_frame_equal(actual[expected.columns], expected, obj=table)
    assert accounts.sign_in(open_store(tmp_path), USER, PASSWORD)

    simulated_audit.submit_cases(tmp_path, simulated_audit.END_DATE, after=END_DATE)
    run_cli("run", "-w", tmp_path, "--as-of", simulated_audit.END_DATE, "--no-reports")
    latest_metrics = read_export(tmp_path, "metrics").query(
        f"as_of == '{simulated_audit.END_DATE}' and value.notna()"
    )
    assert set(zip(latest_metrics["model"], latest_metrics["version"], strict=True)) == {
        ("euroscore2", 1),
        ("xgboost", 2),
    }


@pytest.mark.parametrize("release", RELEASES)
def test_upgrade_keeps_the_digest_that_identifies_repeated_files(release, tmp_path):
    run_cli("restore", STORED_DIRECTORY / release / "backup.zip", "-w", tmp_path)
    store = open_store(tmp_path)
    with store.begin_read() as db:
        stored_digests = set(db.exec_driver_sql("SELECT rules FROM batches").scalars())
    assert stored_digests == {hash_reading_rules(store.workspace.dictionary)}
