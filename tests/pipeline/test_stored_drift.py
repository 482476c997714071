"""Drift and estimates, from the run that stores them to the exports and Evidently's page."""

from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import wasserstein_distance

from monitoring.domain.errors import Refusal
from tests.commands import read_export, run_cli
from tests.pipeline.factories import create_workspace, make_history, run_monitoring


@pytest.fixture
def cases():
    cases = make_history()
    cases.loc[(cases["site"] == "B") & (cases["day"] >= "2017"), "age"] += 5
    return cases


def test_export_has_every_hospital_variable_and_month_end(tmp_path, cases, database_url):
    run_monitoring(create_workspace(tmp_path), "2017-12-31", cases)
    drift = read_export(tmp_path, "drift").set_index(["as_of", "hospital", "variable"])
    month_ends = pd.date_range("2017-01-31", "2017-12-31", freq="ME").strftime("%F")
    expected_index = pd.MultiIndex.from_product(
        [month_ends, ["", *"ABCD"], ["age", "prediction: given"]]
    )
    assert drift.index.tolist() == expected_index.tolist()

    ages = cases[cases["site"] == "B"].set_index("day")["age"]
    reference, current = ages[:"2016-12-31"], ages["2017-01-01":"2017-06-30"]
    row = drift.loc["2017-06-30", "B", "age"]
    expected = wasserstein_distance(reference, current) / reference.std(ddof=0)
    assert row["distance"] == pytest.approx(expected, abs=0.001)
    assert (row["n"], row["reference"]) == (len(current), "hospital")
    assert 0 < row["low"] < 0.5 < row["high"]

    estimate = read_export(tmp_path, "estimates").query("hospital == 'B'").iloc[-1]
    pending_risks = cases["risk"][(cases["site"] == "B") & (cases["day"] > "2017-12-01")]
    assert (estimate["as_of"], estimate["n"]) == ("2017-12-31", len(pending_risks))
    assert estimate["expected"] == pytest.approx(pending_risks.sum())
    assert estimate["estimated_auc"] == pytest.approx(0.75, abs=0.06)


def test_replay_equals_live_runs_after_the_reference_has_left_the_window(tmp_path):
    cases = make_history(end="2020-06-30", case_count=5000)
    replay, live = create_workspace(tmp_path / "replay"), create_workspace(tmp_path / "live")
    run_monitoring(replay, "2020-06-30", cases)
    run_monitoring(live, "2020-05-31", cases[cases["day"] <= "2020-05-31"])
    run_monitoring(live, "2020-06-30", cases[cases["day"] > "2020-05-31"])
    for table in ("drift", "estimates"):
        pd.testing.assert_frame_equal(read_export(live, table), read_export(replay, table))


def test_drift_command_writes_any_hospitals_page(tmp_path, cases):
    workspace = create_workspace(tmp_path / "workspace")
    with pytest.raises(Refusal, match="no monitoring run"):
        run_cli("drift", "-w", workspace)
    run_monitoring(workspace, "2017-12-31", cases)
    assert not (workspace / "reports" / "drift").exists()
    path = Path(run_cli("drift", "B", "--as-of", "2017-07-15", "-w", workspace).stdout.strip())
    assert "Case mix: B, as of 2017-06-30" in path.read_text(encoding="utf-8")
    with pytest.raises(Refusal, match="no drift for the hospital code 'Z'"):
        run_cli("drift", "Z", "-w", workspace)


def test_hospital_threshold_leads_to_a_retraining_decision(tmp_path, cases):
    rule = {"metric": "distance", "variable": "age", "hospital": "*", "above": 0.2}
    workspace = create_workspace(tmp_path, surveillance={"thresholds": [rule]})
    assert "Retraining given:" in run_monitoring(workspace, "2017-12-31", cases).stderr
    incidents = read_export(workspace, "alerts").query("cause == 'model'")
    assert incidents[["kind", "hospital", "model"]].values.tolist() == [["threshold", "B", "given"]]


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"variable": "aeg"}, "'aeg', which is not measured: choose from age, prediction: given"),
        ({"hospital": "b"}, "hospital 'b', which has no cases"),
    ],
)
def test_threshold_that_could_never_alarm_is_refused(tmp_path, cases, rule, reason):
    thresholds = [{"metric": "distance", "above": 0.2} | rule]
    workspace = create_workspace(tmp_path, surveillance={"thresholds": thresholds})
    with pytest.raises(Refusal, match=reason):
        run_monitoring(workspace, "2017-12-31", cases.head(200))
