import io
from pathlib import Path

import pandas as pd
import pytest
from scipy.special import expit

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.simulator import simulate
from tests.commands import run_cli

PATIENTS = pd.DataFrame(
    {
        "id": ["007", "008", "009"],
        "age": [75.5, 60, None],
        "heart_failure": [1, 0, 0],
        "hypertension": [1, 0, 0],
        "diabetes": [0, 1, 0],
        "stroke_tia": [1, 0, 0],
    }
)


@pytest.fixture(autouse=True)
def _chdir_outside_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_score_command(file, model, *options):
    output = run_cli("score", file, "--model", model, *options).stdout
    return pd.read_csv(io.StringIO(output), dtype={"id": str})


@pytest.mark.parametrize(
    ("vectors", "model", "column"),
    [
        ("euroscore2", "euroscore2", "expected_risk"),
        ("euroscore1", "euroscore_additive", "expected_additive"),
        ("euroscore1", "euroscore_logistic", "expected_logistic"),
        ("af_score", "com_af", "com_af_published"),
        ("af_score", "charge_af", "charge_af_5y"),
        *(
            ("af_score", name, name)
            for name in ("chads2", "cha2ds2_vasc", "hatch", "c2hest", "mc2hest", "afri", "havoc")
        ),
    ],
)
def test_every_score_matches_test_vectors(shared_data, vectors, model, column):
    path = shared_data / "vectors" / f"{vectors}_vectors.csv"
    expected = pd.read_csv(path)[column].to_numpy()
    assert run_score_command(path, model)[model].to_numpy() == pytest.approx(expected, abs=1e-9)


def format_as_text(frame):
    text_columns = {name: frame[name].map({0: "No", 1: " YES"}) for name in frame.columns[2:]}
    return frame.assign(**text_columns).rename(columns=lambda name: name.replace("_", " ").title())


@pytest.mark.parametrize(
    "save",
    [
        lambda path: PATIENTS.to_csv(path, index=False),
        lambda path: PATIENTS.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
        lambda path: PATIENTS.to_csv(path, index=False, sep="\t", encoding="utf-16", na_rep="NA"),
        lambda path: PATIENTS.to_csv(path, index=False, compression="gzip"),
        lambda path: (
            format_as_text(PATIENTS).rename(columns={"Id": "id"}).to_csv(path, index=False)
        ),
        lambda path: PATIENTS.to_excel(path, index=False, startrow=2, engine="xlsxwriter"),
        lambda path: PATIENTS.to_parquet(path),
    ],
)
def test_scores_are_independent_of_file_format(save):
    save(Path("patients.xlsx"))
    rows = run_score_command("patients.xlsx", "chads2")
    assert rows["chads2"].fillna(-1).tolist() == [5, 1, -1]
    assert rows["id"].tolist() == ["007", "008", "009"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (PATIENTS.drop(columns="diabetes"), r"lacks columns that chads2 reads \(diabetes\)"),
        (PATIENTS.assign(age=[70, 1956, 60]), "age in row 3 of patients.csv must be a number from"),
        (PATIENTS.assign(diabetes=["no", "no", "diet"]), "diabetes in row 4 .* yes or no"),
        (PATIENTS.head(0), "no cases"),
    ],
)
def test_file_with_missing_columns_or_invalid_values_is_rejected(frame, message):
    frame.to_csv("patients.csv", index=False)
    with pytest.raises(Refusal, match=message):
        run_score_command("patients.csv", "chads2")


def test_row_with_extra_delimiter_is_rejected():
    Path("patients.csv").write_text("name,age,diabetes\nA,70,0\nB, Junior,71,1\nC,72,0\nD,73,1\n")
    with pytest.raises(Refusal, match="row 3 of patients"):
        run_score_command("patients.csv", "chads2", "--allow-missing")


def test_allow_missing_defaults_absent_columns_and_level_labels_are_parsed():
    Path("a.csv").write_text("age,nyha,weight_of_intervention\n70,3,single_non_cabg\n")
    Path("b.csv").write_text("Age,NYHA,Weight of intervention\n70,III,Single non CABG\n")
    coded_scores, labelled_scores = (
        run_score_command(name, "euroscore2", "--allow-missing") for name in ("a.csv", "b.csv")
    )
    expected_risk = expit(-5.324537 + 0.0285181 * 11 + 0.2958358 + 0.0062118)
    assert (
        coded_scores["euroscore2"][0]
        == labelled_scores["euroscore2"][0]
        == pytest.approx(expected_risk)
    )


def test_additive_euroscore_outputs_risk_groups():
    Path("ages.csv").write_text("age,female\n50,0\n70,0\n80,1\n")
    rows = run_score_command("ages.csv", "euroscore_additive", "--allow-missing", "--risk-group")
    assert rows["risk_group"].tolist() == ["low", "medium", "high"]


def test_conflicting_column_is_renamed_and_formula_text_is_escaped():
    PATIENTS.assign(chads2=9, note="=1+1").to_csv("patients.csv", index=False)
    row = run_score_command("patients.csv", "chads2").iloc[0]
    assert (row["chads2"], row["chads2_given"], row["note"]) == (5, 9, "'=1+1")


def test_score_in_workspace_reads_registry_format(shared_data, monkeypatch):
    monkeypatch.setattr("monitoring.pipeline.file_scoring.PREDICTION_CHUNK_ROWS", 64)
    Workspace.from_profile(Path("audit"), "nacsa")
    registry = simulate(operations=200, hospitals=2, excluded=5)
    registry.write_export(Path("registry.csv"))
    rows = run_score_command("registry.csv", "euroscore2", "-w", "audit")
    assert (rows["euroscore2"].notna() == registry.truth["included"]).all()
    assert rows["euroscore2"].corr(registry.truth["risk"], method="spearman") > 0.7
    vectors = run_score_command(
        shared_data / "vectors" / "euroscore2_vectors.csv", "euroscore2", "-w", "audit"
    )
    assert vectors["euroscore2"].to_numpy() == pytest.approx(vectors["expected_risk"], abs=1e-9)
