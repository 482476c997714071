import stat
import subprocess
import sys

import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from tests.commands import read_export, run_cli
from tests.pipeline.factories import COLUMN_OPTIONS, make_history


@pytest.fixture
def history_file(tmp_path):
    make_history(odds_ratio=2).to_csv(tmp_path / "history.csv", index=False)
    return tmp_path / "history.csv"


def run_audit(file, workspace_directory, *options):
    return run_cli(
        "audit", file, "-w", workspace_directory, *COLUMN_OPTIONS, "--no-reports", *options
    )


def test_audit_replays_to_last_case_without_notifying_and_is_idempotent(history_file, tmp_path):
    directory, original_bytes = tmp_path / "audit", history_file.read_bytes()
    first_result = run_audit(history_file, directory, "--risk", "RISK")
    second_result = run_audit(history_file, directory, "--risk", "RISK")

    assert "Monitored on 12 dates, from 2017-01-31 to 2017-12-31." in first_result.stderr
    assert "Nothing new" in second_result.stderr
    assert read_export(directory, "alerts").query("severity == 'alarm'")["cause"].tolist() == [
        "model"
    ]
    assert "nothing undelivered" in run_cli("status", "-w", directory).stdout
    assert len(read_export(directory, "batches")) == 1
    assert history_file.read_bytes() == original_bytes
    with pytest.raises(Refusal, match="already a workspace"):
        run_audit(history_file, directory, "--predictors", "age")
    make_history(odds_ratio=1).to_csv(history_file, index=False)
    with pytest.raises(Refusal, match="audited from other files"):
        run_audit(history_file, directory, "--risk", "risk")


def test_outlier_dates_do_not_extend_monitored_period(history_file, tmp_path):
    cases = make_history()
    cases.loc[[5, 5000], "day"] = ["2006-01-02", "2021-12-20"]
    cases.to_csv(history_file, index=False)
    stderr = run_audit(history_file, tmp_path / "audit", "--risk", "risk").stderr

    assert "to 2017-12-31." in stderr
    assert "over six months from all the others: 2." in stderr
    assert read_export(tmp_path / "audit", "metrics")["as_of"].min() >= "2016-12"


def test_audit_does_not_overwrite_existing_dictionary(history_file, tmp_path):
    (tmp_path / "dictionary.toml").write_text("mine")

    with pytest.raises(Refusal, match=r"already has a dictionary\.toml"):
        run_audit(history_file, tmp_path, "--risk", "risk")
    assert (tmp_path / "dictionary.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ((), "--risk.*--predictors"),
        (("--risk", "euroscore"), "euroscore"),
        (("--risk", "risk", "--monitor-from", "2020-01-01"), "earlier --monitor-from"),
    ],
)
def test_failed_audit_leaves_directory_unchanged(history_file, tmp_path, options, reason):
    for directory in (tmp_path / "new", tmp_path):
        with pytest.raises(Refusal, match=reason):
            run_audit(history_file, directory, *options)
        assert list(tmp_path.iterdir()) == [history_file]


def test_audit_uses_supplied_dictionary_unmodified(history_file, tmp_path):
    run_audit(history_file, tmp_path / "draft", "--risk", "risk", "--follow-up", "90")
    dictionary_path = tmp_path / "draft" / "dictionary.toml"
    run_audit(history_file, tmp_path / "final", "--risk", "risk", "--dictionary", dictionary_path)

    assert read_export(tmp_path / "final", "metrics")["month"].max() == "2017-09-01"


def test_cli_prints_one_line_errors_and_creates_owner_only_files(history_file, tmp_path):
    def run_subprocess(*arguments):
        command = [sys.executable, "-m", "monitoring", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, umask=0o022)

    failed_result = run_subprocess("status", "-w", tmp_path)
    assert (failed_result.returncode, failed_result.stderr.count("\n")) == (1, 1)
    assert run_subprocess("export", "nonsense").returncode == 2

    directory = tmp_path / "audit"
    audit_result = run_subprocess(
        "audit", history_file, "-w", directory, *COLUMN_OPTIONS, "--risk", "risk", "--no-reports"
    )
    assert audit_result.returncode == 0, audit_result.stderr
    group_and_other_bits = stat.S_IRWXG | stat.S_IRWXO
    assert not [
        path
        for path in (directory, *directory.rglob("*"))
        if path.stat().st_mode & group_and_other_bits
    ]


def test_public_surgeon_data_alarms_for_surgeon_2_but_not_3_to_7(shared_data, tmp_path):
    columns = "--id operation --hospital surgeon --date date --outcome died --risk risk"
    options = [*columns.split(), "--monitor-from", "1994-01-01", "--no-reports"]
    run_cli("audit", shared_data / "uk_cardiac_surgery.csv", "-w", tmp_path, *options)

    alarms = read_export(tmp_path, "alerts").query("cause == 'hospital' and severity == 'alarm'")
    assert set(alarms["hospital"]) - {"1"} == {"2"}


def test_demo_detects_injected_faults_and_prints_report_path(tmp_path):
    stdout = run_cli("demo", "-w", tmp_path).stdout

    alarms = read_export(tmp_path, "alerts").query("severity == 'alarm'")
    assert set(alarms["cause"]) == {"hospital", "data", "model"}
    assert "Found 7 of 7 planted faults" in stdout
    assert all(day in stdout for day in alarms["alarmed"])
    drift_keys = read_export(tmp_path, "drift")[["as_of", "hospital"]].drop_duplicates()
    assert len(drift_keys) == 27 * (42 + 1)  # every hospital, and the country
    assert read_export(tmp_path, "metrics")["as_of"].nunique() == 27
    assert read_export(tmp_path, "models").query("version == 1")["trained_to"].max() < "2017"
    [edition] = editions.list_editions(Workspace.open(tmp_path))
    assert f"Open {edition.directory / 'national.html'}" in stdout
    assert "simulated" in (edition.directory / "national.html").read_text().lower()
