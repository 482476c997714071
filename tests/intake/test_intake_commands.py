import os
from datetime import date
from pathlib import Path

import pytest

from monitoring.domain.errors import Refusal
from monitoring.simulator import simulate
from tests.commands import read_export, run_cli
from tests.intake.harness import format_csv, make_case


@pytest.fixture
def run_command(registry):
    return lambda *arguments: run_cli(*arguments, "-w", registry.workspace.root)


@pytest.mark.parametrize(
    ("profile", "died"), [("nacsa", "PATIENT_STATUS_AT_DISCHARGE"), ("sts", "MtOpD")]
)
def test_simulated_export_is_ingested_unmodified(tmp_path, profile, died):
    dates = {"start": date(2018, 1, 1), "end": date(2018, 2, 28)}
    registry = simulate(profile, operations=400, hospitals=3, excluded=20, **dates)
    files, workspace = tmp_path / "files", tmp_path / "audit"
    files.mkdir()
    registry.write_submissions(files)
    original_contents = {path: path.read_bytes() for path in files.iterdir()}
    run_cli("init", "--profile", profile, "-w", workspace)
    assert run_cli("ingest", files, "-w", workspace).stdout.count("accepted") == 6
    assert {path: path.read_bytes() for path in files.iterdir()} == original_contents
    cases = read_export(workspace, "cases")
    truth = registry.truth[registry.truth["included"]]
    assert (len(cases), cases[died].sum()) == (len(truth), truth["death"].sum())


def test_a_simulated_sts_export_goes_from_init_to_reports_with_no_edit(tmp_path):
    dates = {"start": date(2018, 1, 1), "end": date(2018, 4, 30)}
    run_cli("init", "--profile", "sts", "-w", tmp_path)
    simulate("sts", operations=1200, hospitals=2, **dates).write_export(
        tmp_path / "inbox" / "sts.csv"
    )
    os.utime(tmp_path / "inbox" / "sts.csv", (0, 0))
    page = run_cli("run", "-w", tmp_path).stdout.rpartition("Open ")[2].strip()
    assert "Operative mortality" in Path(page).read_text()
    metric_rows = read_export(tmp_path, "metrics").query("metric == 'oe'").dropna(subset="value")
    assert {"death", "stroke", "renal_failure", "composite"} <= set(metric_rows["outcome"])


def test_audit_names_the_columns_that_it_does_not_store(registry, tmp_path):
    rows = [
        make_case(str(n), died=int(n < 2), Surname="Okafor", DOB="1950-01-01") for n in range(20)
    ]
    roles = ["--hospital", "site", "--date", "day", "--outcome", "died", "--risk", "risk"]
    result = run_cli(
        "audit", registry.write_file(rows), "-w", tmp_path / "audit", *roles, "--no-reports"
    )
    assert "could identify a patient: Surname, DOB." in result.stderr
    assert b"Okafor" not in b"".join(p.read_bytes() for p in tmp_path.glob("audit/*.*"))


def test_init_rejects_existing_workspace_and_unknown_profile(run_command, tmp_path):
    with pytest.raises(Refusal, match="already a workspace"):
        run_command("init", "--profile", "sts")
    with pytest.raises(Refusal, match="nacsa or sts"):
        run_cli("init", "--profile", "euro", "-w", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_ingest_stores_valid_files_before_reporting_failures(run_command, registry):
    invalid_path = registry.write_file("op,site\n")
    valid_path = registry.write_file([make_case("1")])
    with pytest.raises(Refusal, match=r"no file at .*absent.csv \(1 other file not taken"):
        run_command("ingest", invalid_path, registry.directory / "absent.csv", valid_path)
    assert registry.get_values("died") == {"1": 0}
    assert "rejected: the file has a header and no cases" in run_command("batches", "list").stdout


def test_the_report_gives_row_column_rule_and_remedy(run_command, registry):
    rows = [row | {"=SUM(A1)": "x"} for row in (make_case("1"), make_case("2", died="Smith"))]
    assert "batches show 1" in run_command("ingest", registry.write_file(rows)).stderr
    assert "neither yes nor no" in run_command("batches", "show", 1).stdout
    header, quarantine_line, unknown_column_line = run_command(
        "batches", "show", 1, "--csv"
    ).stdout.splitlines()
    assert header == "row,column,action,rule,remedy"
    assert quarantine_line.startswith('3,died,quarantined,neither yes nor no,"Correct it')
    assert unknown_column_line.startswith(",'=SUM(A1),not stored")
    with pytest.raises(Refusal, match="there is no batch 9"):
        run_command("batches", "show", 9)


def test_decisions_are_listed_with_their_actor(run_command, registry):
    original_rows = [make_case("1"), make_case("2"), make_case("3")]
    for content in (
        original_rows,
        [make_case("1", died=1)],
        format_csv(original_rows, delimiter=";"),
    ):
        registry.submit_content(content)
    assert "1 held for confirmation" in run_command("batches", "list").stdout
    assert "Held rows" in run_command("status").stdout
    run_command("batches", "confirm", 3, "--by", "auditor")
    run_command("cases", "withdraw", "A", "2")
    with pytest.raises(Refusal, match="--yes"):
        run_command("cases", "erase", "A", "3", "--reference", "R1")
    assert registry.get_values("died") == {"1": 0, "3": 0}
    run_command("cases", "erase", "A", "3", "--reference", "R1", "--yes")
    run_command("batches", "withdraw", 4)
    assert registry.get_values("died") == {"1": 1}
    assert "from auditor" in run_command("batches", "show", 4).stdout
