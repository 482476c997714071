import pandas as pd
import pytest
from typer.testing import CliRunner

from monitoring.cli.simulate import app
from monitoring.domain.errors import Refusal
from monitoring.simulator.fault_parser import FAULT_TYPES

SMALL_REGISTRY_OPTIONS = ["--hospitals", "3", "--start", "2018-01-01", "--end", "2018-02-28"]


def run_simulate(*arguments):
    return CliRunner().invoke(
        app, [*map(str, arguments), *SMALL_REGISTRY_OPTIONS], catch_exceptions=False
    )


def test_the_truth_joins_to_the_registry(tmp_path):
    run_simulate(tmp_path / "r.csv", "--truth", tmp_path / "t.csv.gz", "--event-rate", 0.2)
    joined_rows = pd.read_csv(tmp_path / "r.csv").merge(pd.read_csv(tmp_path / "t.csv.gz"))
    assert len(joined_rows) == 362  # two months at the national rate
    assert ((joined_rows.PATIENT_STATUS_AT_DISCHARGE == "1. Dead") == joined_rows.death).all()
    assert joined_rows.risk.mean() == pytest.approx(0.2)


def test_split_files_contain_same_rows_as_single_file(tmp_path):
    run_simulate(tmp_path / "one.csv")
    run_simulate(tmp_path / "many", "--split")
    files = sorted((tmp_path / "many").iterdir())
    assert [file.name for file in files] == [
        f"2018-0{month}_H0{hospital}.csv" for month in (1, 2) for hospital in (1, 2, 3)
    ]
    lines = [line for file in files for line in file.read_text().splitlines()[1:]]
    assert sorted(lines) == sorted((tmp_path / "one.csv").read_text().splitlines()[1:])


def test_nothing_is_written_if_anything_would_be_overwritten(tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    for arguments in (
        [tmp_path / "mine.csv"],
        [tmp_path / "new.csv", "--truth", tmp_path / "mine.csv"],
    ):
        with pytest.raises(Refusal, match="--overwrite"):
            run_simulate(*arguments)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.csv": "mine"}
    run_simulate(tmp_path / "mine.csv", "--overwrite")
    assert len(pd.read_csv(tmp_path / "mine.csv")) == 362


def test_overwrite_removes_stale_file_for_absent_month(tmp_path):
    run_simulate(tmp_path, "--split")
    (tmp_path / "notes.csv").touch()
    absent_month_arguments = [
        tmp_path,
        "--split",
        "--fault",
        "absent-month hospital=H02 start=2018-02-01",
    ]
    with pytest.raises(Refusal, match="--overwrite"):
        run_simulate(*absent_month_arguments)
    assert (
        "No operations sent at H02 for February 2018"
        in run_simulate(*absent_month_arguments, "--overwrite").stderr
    )
    assert not (tmp_path / "2018-02_H02.csv").exists()
    assert len(list(tmp_path.iterdir())) == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.xlsx"], "end its name"),
        (["."], "--split"),
        (["a.csv", "--truth", "./a.csv"], "another name"),
        (["file/a.csv"], "cannot write"),
        (["file", "--split"], "cannot write"),
        (["a.csv", "--profile", "sts", "--demo-faults"], "--fault"),
    ],
)
def test_invalid_output_paths_are_rejected(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(Refusal, match=cause):
        run_simulate(*arguments)


def test_the_help_names_every_fault():
    help_text = CliRunner().invoke(app, ["--help"], env={"COLUMNS": "200"}).output
    assert [kind for kind in FAULT_TYPES if kind not in help_text] == []
