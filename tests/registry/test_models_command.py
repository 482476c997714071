"""End-to-end tests from a calibration alarm to a rollback, through the pipeline and CLI."""

import io
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import HOSPITAL, REVISION
from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.intake.submissions import submit_file
from monitoring.pipeline import history
from monitoring.pipeline.runner import run_pipeline
from monitoring.store import alerts, models, predictions, runs
from monitoring.store.database import Store
from tests.commands import read_export, run_cli
from tests.registry.factories import create_store, make_drifted_cases, write_cases

ALARM_DATE = date(2018, 8, 31)
COEFFICIENTS_CSV = (
    "term,coefficient\nintercept,-8.9\nage,0.06\nfemale,0.3\nurgency = emergency,2.2\n"
)


@pytest.fixture(scope="module")
def drifted_workspace(tmp_path_factory):
    """Return a workspace whose odds are multiplied by 0.4, except at H03 (by 1.6)."""
    directory = tmp_path_factory.mktemp("breach")
    cases = make_drifted_cases(
        lambda cases: np.where(cases[HOSPITAL] == "H03", 1.6, 0.4),
        24_000,
        hospital_count=8,
        start="2017-07-01",
    )
    write_cases(cases, directory / "cases.csv")
    store = create_store(directory / "workspace", monitor_from=date(2018, 1, 1))
    submit_file(store, directory / "cases.csv", ALARM_DATE)
    run_pipeline(store, ALARM_DATE, live=False, reports=False)
    store.engine.dispose()
    return store.workspace.root


@pytest.fixture
def store(drifted_workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(drifted_workspace, tmp_path / "workspace"))
    return Store(Workspace.open(tmp_path / "workspace"))


def run_pipeline_until(store, day):
    run_pipeline(store, day, live=False, reports=False)
    with store.begin_read() as db:
        return history.load_run_cohort(store, runs.get_latest_run(db))


def get_version_states(store):
    with store.begin_read() as db:
        return [(version.name, version.state) for version in models.list_versions(db)]


def get_hospital_alarms(store):
    with store.begin_read() as db:
        incidents = alerts.list_incidents(db, open_only=True, hospital="H03")
    return [
        (incident.id, incident.alarmed, incident.finding.severity)
        for incident in incidents
        if incident.alarmed
    ]


def test_approval_and_rollback_preserve_past_predictions_and_alarms(store):
    original_risk = run_pipeline_until(store, ALARM_DATE).models["risk"].risk
    original_alarms = get_hospital_alarms(store)
    assert get_version_states(store) == [("risk", "live"), ("risk", "candidate")]
    assert len(original_alarms) == 1

    output = run_cli("models", "approve", "risk", "--by", "Audit lead").stdout
    assert output.index("Comparison on later cases") < output.index(
        "live for operations from 2018-09-01"
    )
    run_pipeline_until(store, date(2018, 10, 31))
    assert get_hospital_alarms(store) == original_alarms
    run_cli("models", "rollback", "risk", "--by", "Deputy", "--reason", "Under review.")
    cohort = run_pipeline_until(store, date(2018, 12, 31))

    model, month = cohort.models["risk"], cohort.cases["_date"].dt.strftime("%Y-%m")
    assert (model.risk[: len(original_risk)] == original_risk).all()
    assert (model.scored_by == np.where(month.isin(["2018-09", "2018-10"]), 2, 1)).all()
    assert ((model.risk < cohort.cases["risk"]) == (model.scored_by == 2)).all()
    assert get_hospital_alarms(store) == original_alarms
    for day, version in (("08-31", 1), ("09-01", 2), ("10-31", 2), ("11-01", 1)):
        history_output = run_cli("models", "history", "--on", f"2018-{day}").stdout
        assert f"risk: version {version} scores" in history_output
    log = run_cli("models", "history", "risk").stdout
    assert all(expected_text in log for expected_text in ("Audit lead", "Deputy", "Under review."))
    assert "retired" in run_cli("models", "list", "--all").stdout


def test_candidate_scores_new_cases_in_shadow_without_changing_results(store):
    cohort = run_pipeline_until(store, date(2018, 9, 30))
    with store.begin_read() as db:
        shadow_predictions = predictions.load_predictions(
            db, models.list_versions(db)[1], 0, len(cohort.cases) * 2
        )
    september_cases = cohort.cases[cohort.day > np.datetime64(ALARM_DATE)].set_index(REVISION)
    assert shadow_predictions.index.tolist() == sorted(september_cases.index)
    assert (shadow_predictions < september_cases["risk"].sort_index()).all()
    assert (cohort.models["risk"].risk == cohort.cases["risk"]).all()


def test_rejected_update_is_proposed_again_only_by_manual_retraining(store):
    run_cli("models", "reject", "risk")
    run_pipeline_until(store, date(2018, 9, 30))
    assert get_version_states(store) == [("risk", "live"), ("risk", "rejected")]
    assert "full refit" in run_cli("models", "retrain", "risk").stdout
    assert get_version_states(store)[-1] == ("risk", "candidate")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", "rsk"], "choose from risk"),
        (["show", "risk", "--version", "9"], "no version 9"),
        (["approve", "risk", "--version", "1"], "is live, not the candidate"),
        (["approve", "risk", "--by", " "], "a person's name"),
        (["retire", "risk"], "hospitals are compared with risk"),
        (["rollback", "risk"], "no version before 1"),
        (["retrain", "risk", "--since", "2020-01-01"], "after the latest run"),
        (["add", "absent.csv"], "cannot read"),
        (["add", "dictionary.toml"], "dictionary.toml"),
    ],
)
def test_invalid_models_command_fails_without_changing_registry(store, words, message):
    with pytest.raises(Refusal, match=message):
        run_cli("models", *words)
    assert get_version_states(store) == [("risk", "live"), ("risk", "candidate")]


@pytest.mark.parametrize(
    ("options", "first_scored"),
    [(["--external"], "2017-07-01"), (["--trained-to", "2018-03-31"], "2018-04-01")],
)
def test_external_model_scores_only_cases_outside_training_window(
    store, tmp_path, options, first_scored
):
    (tmp_path / "regional.csv").write_text(COEFFICIENTS_CSV)
    run_cli("models", "add", tmp_path / "regional.csv", *options)
    assert "already" in run_cli("models", "add", tmp_path / "regional.csv", *options).stdout
    cohort = run_pipeline_until(store, date(2018, 9, 30))
    scored_days = cohort.day[~np.isnan(cohort.models["regional"].risk)]
    assert str(scored_days[0]) == first_scored
    assert cohort.get_benchmark("death").name == "risk"


def test_model_added_under_existing_name_becomes_candidate_with_comparison(store, tmp_path):
    # The format that R's write.csv2 produces.
    csv_text = '"";"Estimate";"Std. Error"\n"(Intercept)";-8,9;0,3\n"age";0,06;0,01\n'
    (tmp_path / "fit.csv").write_text(csv_text)
    output = run_cli("models", "add", tmp_path / "fit.csv", "--name", "risk", "--external").stdout
    assert "Comparison in shadow" in output
    assert [state for _, state in get_version_states(store)] == ["live", "rejected", "candidate"]


def test_approval_fails_until_latest_run_reaches_training_end(store, tmp_path):
    (tmp_path / "fit.csv").write_text(COEFFICIENTS_CSV)
    run_cli("models", "add", tmp_path / "fit.csv", "--name", "risk", "--trained-to", "2018-09-30")
    with pytest.raises(Refusal, match="run --as-of 2018-09-30"):
        run_cli("models", "approve", "risk")
    run_pipeline_until(store, date(2018, 9, 30))
    assert "from 2018-10-01" in run_cli("models", "approve", "risk").stdout


def test_shadow_comparison_excludes_cases_before_update_training_end(store, tmp_path):
    run_cli("models", "approve", "risk")
    run_pipeline_until(store, date(2018, 12, 31))
    (tmp_path / "fit.csv").write_text(COEFFICIENTS_CSV)
    run_cli("models", "add", tmp_path / "fit.csv", "--name", "risk", "--external")
    with store.begin_read() as db:
        update = models.list_versions(db)[1]
        shadow_comparison = models.list_decisions(db)[-1].comparison["shadow"]
    assert update.trained_from > date(2017, 7, 1)
    assert date.fromisoformat(shadow_comparison["first_day"]) > update.trained_to


def test_model_with_invalid_training_dates_or_outcome_leakage_is_rejected(store, tmp_path):
    (tmp_path / "undated.csv").write_text(COEFFICIENTS_CSV)
    with pytest.raises(Refusal, match="--trained-to, or --external"):
        run_cli("models", "add", tmp_path / "undated.csv")
    with pytest.raises(Refusal, match="ends in the future"):
        run_cli("models", "add", tmp_path / "undated.csv", "--trained-to", "2918-03-31")
    (tmp_path / "leak.csv").write_text(COEFFICIENTS_CSV + "died,9\n")
    with pytest.raises(Refusal, match="known only after surgery"):
        run_cli("models", "add", tmp_path / "leak.csv", "--external")


def test_benchmark_can_be_replaced_and_previous_model_retired(store, tmp_path):
    (tmp_path / "regional.csv").write_text(COEFFICIENTS_CSV)
    run_cli("models", "add", tmp_path / "regional.csv", "--external")
    run_cli("models", "benchmark", "regional")
    run_cli("models", "retire", "risk")
    cohort = run_pipeline_until(store, date(2018, 9, 30))
    assert (list(cohort.models), cohort.get_benchmark("death").name) == (["regional"], "regional")
    assert get_version_states(store)[:2] == [("risk", "retired"), ("risk", "rejected")]
    # The national odds have fallen for the new model too.
    assert get_version_states(store)[2:] == [("regional", "live"), ("regional", "candidate")]
    assert "had been retired" in run_cli("models", "history", "--on", "2018-09-01").stdout
    assert "risk" in read_export(".", "metrics", "--as-of", ALARM_DATE)["model"].to_numpy()
    for arguments in (["models", "approve", "risk"], ["score", "any.csv", "--model", "risk"]):
        with pytest.raises(Refusal, match="risk has been retired"):
            run_cli(*arguments)


def test_registered_model_scores_file_without_key_columns(store, tmp_path):
    (tmp_path / "regional.csv").write_text(COEFFICIENTS_CSV)
    run_cli("models", "add", tmp_path / "regional.csv", "--external")
    csv_text = (
        "Age;Female;Urgency\n70;no;Elective\n70;no;Elective\n80;Yes;EMERGENCY\nold;no;urgent\n"
    )
    (tmp_path / "new.csv").write_text(csv_text)
    result = run_cli("score", tmp_path / "new.csv", "--model", "regional")
    risk = pd.read_csv(io.StringIO(result.stdout))["regional"]
    assert np.log(risk / (1 - risk)).tolist() == pytest.approx(
        [-4.7, -4.7, -1.6, np.nan], nan_ok=True
    )
    assert "No score for row 5, as age is not a number." in result.stderr
