from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from sklearn.metrics import brier_score_loss, roc_auc_score

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.pipeline import planning
from monitoring.pipeline.execution import RunExecutor
from monitoring.store.database import Store
from tests.commands import assert_same_results, read_export, run_cli
from tests.pipeline.factories import create_workspace, make_history, run_monitoring


def get_metric_row(metrics, as_of, window, hospital, metric):
    matching_rows = metrics.query(
        "as_of == @as_of and window == @window and hospital == @hospital and metric == @metric"
    )
    assert len(matching_rows) == 1
    return matching_rows.iloc[0]


def test_stored_metrics_use_only_cases_past_follow_up(tmp_path, database_url):
    cases = make_history()
    run_monitoring(create_workspace(tmp_path), "2017-12-31", cases)
    metrics = read_export(tmp_path, "metrics")

    assert metrics["as_of"].nunique() == 12
    for window, start_date in (
        ("month", "2017-11-01"),
        ("12m", "2016-12-01"),
        ("36m", "2016-01-01"),
    ):
        for hospital in ("", "B"):
            rows = cases[cases["day"].between(start_date, "2017-11-30")]
            rows = rows[rows["site"] == hospital] if hospital else rows
            died, risk = rows["died"].astype(int), rows["risk"]
            expected_values = {
                "auc": roc_auc_score(died, risk),
                "brier": brier_score_loss(died, risk),
                "oe": died.sum() / risk.sum(),
            }
            for metric, expected in expected_values.items():
                metric_row = get_metric_row(metrics, "2017-12-31", window, hospital, metric)
                assert (metric_row["n"], metric_row["events"]) == (len(rows), died.sum())
                assert metric_row["value"] == pytest.approx(expected)
                assert (
                    metric_row["low"] < expected < metric_row["high"]
                    or "for an interval" in metric_row["note"]
                )


def test_replay_matches_monthly_submissions(tmp_path):
    cases = make_history(end="2017-06-30", odds_ratio=2.5)
    replay_workspace = create_workspace(tmp_path / "replayed")
    monthly_workspace = create_workspace(tmp_path / "monthly")
    run_monitoring(replay_workspace, "2017-06-30", cases)
    submitted_until = "2000"
    for day in pd.date_range("2017-01-31", "2017-06-30", freq="ME").strftime("%F"):
        run_monitoring(
            monthly_workspace, day, cases[(cases["day"] > submitted_until) & (cases["day"] <= day)]
        )
        submitted_until = day

    assert_same_results(
        replay_workspace, monthly_workspace, tables=("cases", "metrics", "alerts", "standings")
    )


def test_repeated_run_is_idempotent(tmp_path):
    run_monitoring(create_workspace(tmp_path), "2017-03-31", make_history(end="2017-03-31"))
    original_metrics = read_export(tmp_path, "metrics")

    assert (
        "Nothing new since the run of 2017-03-31" in run_monitoring(tmp_path, "2017-03-31").stderr
    )
    pd.testing.assert_frame_equal(read_export(tmp_path, "metrics"), original_metrics)


def test_run_interrupted_after_detection_resumes_with_original_data(tmp_path):
    cases = make_history(end="2017-06-30")
    late_deaths = cases.query("day >= '2017-02-01' and died == 0").head(5).assign(died=1)
    uninterrupted_workspace = create_workspace(tmp_path / "whole")
    interrupted_workspace = create_workspace(tmp_path / "cut")
    run_monitoring(uninterrupted_workspace, "2017-06-30", cases)
    cases.to_csv(tmp_path / "cases.csv", index=False)
    run_cli("ingest", tmp_path / "cases.csv", "-w", interrupted_workspace, "--as-of", "2017-06-30")
    store = Store(Workspace.open(interrupted_workspace))
    executor = RunExecutor(store, planning.plan_runs(store, date(2017, 6, 30)).work)
    executor.score_model("given")
    executor.detect_incidents()
    with pytest.raises(Refusal, match="not finished"):
        run_cli("report", "-w", interrupted_workspace)

    for directory in (uninterrupted_workspace, interrupted_workspace):
        run_monitoring(directory, "2017-07-31", late_deaths)
    assert_same_results(
        uninterrupted_workspace, interrupted_workspace, tables=("cases", "metrics", "standings")
    )


def test_month_without_events_has_exact_oe_interval_and_undefined_auc_note(tmp_path):
    cases = make_history(end="2017-03-31", case_count=2400)
    month_mask = (cases["site"] == "A") & cases["day"].str.startswith("2017-01")
    cases.loc[month_mask, "died"] = 0
    run_monitoring(create_workspace(tmp_path), "2017-03-02", cases[cases["day"] <= "2017-03-02"])
    metrics = read_export(tmp_path, "metrics")

    oe = get_metric_row(metrics, "2017-03-02", "month", "A", "oe")
    assert (oe["value"], oe["low"]) == (0, 0)
    assert oe["high"] == pytest.approx(chi2.ppf(0.975, 2) / 2 / cases["risk"][month_mask].sum())
    for metric in ("auc", "cem"):
        metric_row = get_metric_row(metrics, "2017-03-02", "month", "A", metric)
        assert np.isnan(metric_row["value"])
        assert "no events" in metric_row["note"]


def test_late_deaths_restate_month_and_preserve_earlier_metrics(tmp_path, database_url):
    cases = make_history(end="2017-05-31")
    march_cases = cases[(cases["site"] == "A") & cases["day"].str.startswith("2017-03")]
    late_outcomes = march_cases.head(8).assign(died=[1, 1, 1, 0, 0, 0, 0, 0])
    cases.loc[late_outcomes.index, "died"] = pd.NA
    run_monitoring(create_workspace(tmp_path), "2017-04-30", cases[cases["day"] <= "2017-04-30"])
    original_metrics = read_export(tmp_path, "metrics")
    run_monitoring(
        tmp_path, "2017-05-31", pd.concat([late_outcomes, cases[cases["day"] > "2017-04-30"]])
    )

    original_row = get_metric_row(original_metrics, "2017-04-30", "month", "A", "oe")
    assert original_row["note"] == "provisional: 8 missing"
    restated_row = get_metric_row(
        read_export(tmp_path, "metrics"), "2017-05-31", "restated", "A", "oe"
    )
    assert (restated_row["month"], restated_row["note"]) == ("2017-03-01", "")
    assert (restated_row["n"], restated_row["events"]) == (
        original_row["n"] + 8,
        original_row["events"] + 3,
    )
    pd.testing.assert_frame_equal(
        read_export(tmp_path, "metrics", "--as-of", "2017-04-30"), original_metrics
    )


def test_correction_older_than_every_window_is_restated(tmp_path):
    cases = make_history("2012-01-01", "2017-01-31")
    run_monitoring(create_workspace(tmp_path, monitor_from=date(2012, 6, 1)), "2017-01-31", cases)
    old_correction = (
        cases.query("day >= '2012-08-01' and died == 0 and site == 'C'").head(1).assign(died=1)
    )
    run_monitoring(tmp_path, "2017-02-10", old_correction)

    restated_rows = read_export(tmp_path, "metrics").query(
        "as_of == '2017-02-10' and window == 'restated' and metric == 'oe'"
    )
    assert restated_rows[["month", "hospital"]].values.tolist() == [
        ["2012-08-01", ""],
        ["2012-08-01", "C"],
    ]


def test_rejected_file_alarm_clears_on_resubmission(tmp_path):
    cases = make_history(end="2017-03-31")
    run_monitoring(create_workspace(tmp_path), "2017-01-31", cases[cases["day"] <= "2017-01-31"])
    february, march = (
        cases[cases["day"].str.startswith(month) & (cases["site"] == "B")]
        for month in ("2017-02", "2017-03")
    )

    def get_rejection_incidents():
        incidents = read_export(tmp_path, "alerts").query("kind == 'rejected-file'")
        return incidents[["hospital", "severity", "state"]].values.tolist()

    february.eval("risk = 100 * risk").to_csv(tmp_path / "inbox" / "B-02.csv", index=False)
    run_monitoring(tmp_path, "2017-03-31", march)
    run_monitoring(tmp_path, "2017-03-31")
    assert get_rejection_incidents() == [["B", "alarm", "open"]]
    february.to_csv(tmp_path / "inbox" / "b-02.CSV", index=False)
    run_monitoring(tmp_path, "2017-03-31")
    assert get_rejection_incidents() == [["B", "alarm", "cleared"]]


def test_old_history_gives_same_results_from_split_and_single_files(tmp_path):
    cases = make_history(end="2017-06-30")
    single_file_workspace = create_workspace(tmp_path / "whole")
    split_workspace = create_workspace(tmp_path / "parts")
    run_monitoring(single_file_workspace, "2017-06-30", cases)
    for name, part in cases.groupby(cases["day"] > "2017-02-28"):
        part.to_csv(split_workspace / "inbox" / f"{name}.csv", index=False)
        stderr = run_cli("run", "-w", split_workspace, "--no-reports").stderr

    assert "monitoring stops at 2017-06-30" in stderr
    assert_same_results(single_file_workspace, split_workspace, tables=("metrics", "standings"))

    cases.query("died == 0").tail(1).assign(died=1).to_csv(
        split_workspace / "inbox" / "late.csv", index=False
    )
    assert f"to {date.today()}" in run_cli("run", "-w", split_workspace, "--no-reports").stderr


def test_long_catch_up_keeps_missing_submission_alarm(tmp_path):
    run_monitoring(
        create_workspace(tmp_path), "2017-02-28", make_history(end="2017-02-28", case_count=3000)
    )
    run_monitoring(tmp_path, "2018-02-28")

    alarms = read_export(tmp_path, "alerts").query("severity == 'alarm'")
    assert alarms[["kind", "hospital"]].values.tolist() == [["submission", ""]]


def test_run_fails_if_live_model_outcome_is_missing_from_dictionary(tmp_path):
    run_monitoring(
        create_workspace(tmp_path), "2017-01-31", make_history(end="2017-01-31", case_count=1000)
    )
    dictionary_path = tmp_path / "dictionary.toml"
    dictionary_path.write_text(
        dictionary_path.read_text().replace("outcomes.death", "outcomes.mortality")
    )

    with pytest.raises(Refusal, match="given predicts death"):
        run_monitoring(tmp_path, "2017-02-28")
    with pytest.raises(Refusal, match="settings"):
        run_cli("status", "-w", tmp_path, "--strict")


def test_model_training_is_deferred_until_enough_cases_exist(tmp_path):
    cases = make_history("2017-01-01", "2018-06-30", case_count=3000)
    create_workspace(
        tmp_path, models={"own": {"outcome": "death", "kind": "xgboost", "benchmark": True}}
    )

    first_result = run_monitoring(tmp_path, "2017-01-31", cases[cases["day"] <= "2017-01-31"])
    assert "The model own is not deployed yet" in first_result.stderr
    run_monitoring(tmp_path, "2018-06-30", cases[cases["day"] > "2017-01-31"])

    [model] = read_export(tmp_path, "models").to_dict("records")
    is_held_out = cases["day"].between(model["trained_to"], "2018-05-31", inclusive="right")
    auc_row = get_metric_row(read_export(tmp_path, "metrics"), "2018-06-30", "36m", "", "auc")
    assert auc_row["n"] == is_held_out.sum() > 0


def test_automatic_promotion_takes_effect_during_catch_up(tmp_path):
    cases = make_history(end="2018-06-30", case_count=20_000, odds_ratio=0.4)
    run_monitoring(
        create_workspace(tmp_path, retraining={"automatic_promotion": True}), "2018-06-30", cases
    )

    assert read_export(tmp_path, "models", "--as-of", "2017-12-31")["state"].iloc[0] == "retired"
    oe = read_export(tmp_path, "metrics").query(
        "window == 'month' and hospital == '' and metric == 'oe'"
    )
    assert oe["value"].iloc[1] < 0.7
    assert oe["value"].tail(6).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("as_of", "reason"), [("2017-01-31", "monitored up to 2017-02-28"), ("2999-01-01", "future")]
)
def test_invalid_as_of_date_is_rejected_before_ingestion(tmp_path, as_of, reason):
    cases = make_history(end="2017-02-28", case_count=1000)
    run_monitoring(create_workspace(tmp_path), "2017-02-28", cases)

    with pytest.raises(Refusal, match=reason):
        run_monitoring(tmp_path, as_of, cases)
    assert (tmp_path / "inbox" / f"{as_of}.csv").exists()


def test_empty_workspace_prints_guidance_and_exports_empty_tables(tmp_path):
    assert "no cases yet" in run_cli("run", "-w", create_workspace(tmp_path)).stderr
    for table in ("cases", "batches", "metrics", "alerts", "models", "standings", "drift"):
        assert read_export(tmp_path, table).empty
    assert "none yet" in run_cli("status", "-w", tmp_path, "--strict").stdout


def test_strict_status_fails_when_alarm_has_no_route(tmp_path):
    run_monitoring(
        create_workspace(tmp_path), "2017-06-30", make_history(end="2017-06-30", odds_ratio=3)
    )

    assert "with no route" in run_cli("status", "-w", tmp_path).stdout
    with pytest.raises(Refusal, match="delivery"):
        run_cli("status", "-w", tmp_path, "--strict")
