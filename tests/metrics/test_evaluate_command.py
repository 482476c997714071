import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from monitoring import metrics
from monitoring.cli.evaluate import app
from monitoring.domain.errors import Refusal
from tests.metrics.factories import make_calibrated_sample


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, p = make_calibrated_sample(200)
    frame = pd.DataFrame({"died": y, "a": p.round(4), "b": p.round(1), "unit": ["10", "007"] * 100})
    frame.to_csv("cases.csv", index=False)
    return frame


def run_evaluate(command_line, *extra_arguments):
    result = CliRunner().invoke(
        app, [*command_line.split(), *extra_arguments], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def run_evaluate_json(options, *extra_arguments, frame=None):
    if frame is not None:
        frame.to_csv("cases.csv", index=False)
    return json.loads(
        run_evaluate(f"cases.csv --outcome died --bootstrap 50 --json {options}", *extra_arguments)
    )


def test_json_output_matches_python_api(cases):
    expected = metrics.evaluate(cases["died"], cases["a"], threshold=0.2, bootstrap=50, seed=4)
    assert run_evaluate_json("--risk a --threshold 0.2 --seed 4") == [
        {"model": "a", "group": None, "metric": name, **vars(estimate)}
        for name, estimate in expected.items()
    ]


@pytest.mark.parametrize(
    "line",
    [
        "cases.csv --risk a --risk b --metric auc --metric oe",
        "cases.csv --risk a b --metric auc oe",
        "cases.csv --risk a,b --metric AUC, oe",
        "--risk=a b --metric auc oe cases.csv",
        "--risk a b --metric auc oe --seed 0 cases.csv",
    ],
)
def test_list_options_accept_repeated_space_and_comma_syntax(cases, line):
    rows = json.loads(run_evaluate(f"--outcome died --json {line}"))
    assert [row["model"] + row["metric"] for row in rows] == ["aauc", "aoe", "bauc", "boe"]


def test_a_column_may_have_a_comma_in_its_name(cases):
    frame = cases.rename(columns={"a": "risk, new"})
    assert (
        run_evaluate_json("--metric oe --risk", "risk, new", frame=frame)[0]["model"] == "risk, new"
    )


def test_group_labels_are_preserved_and_missing_labels_form_a_group(cases):
    cases.loc[[0, 2], "unit"] = [None, "NA"]
    rows = run_evaluate_json("--risk a --by unit --metric oe", frame=cases)
    sizes = [(row["group"], row["n"]) for row in rows]
    assert sizes == [(None, 200), ("007", 100), ("10", 98), ("(missing)", 2)]
    assert rows[1]["value"] == pytest.approx(cases["died"][1::2].sum() / cases["a"][1::2].sum())


def test_rows_with_missing_values_are_excluded_and_counted(cases):
    cases.loc[:2, "died"] = None
    cases.loc[2:3, "a"] = None
    row_a, row_b = run_evaluate_json("--risk a b --metric oe", frame=cases)
    assert (row_a["n"], row_b["n"]) == (196, 197)
    assert row_b["note"] == "3 rows with a missing outcome left out"
    assert row_a["note"] == row_b["note"] + "; 1 row with a missing prediction left out"


def test_outcome_coded_1_and_2_requires_event_option(cases):
    expected = run_evaluate_json("--risk a")
    for event, coded_outcomes in (("2", cases["died"] + 1), ("1", 2 - cases["died"])):
        with pytest.raises(Refusal, match="--event"):
            run_evaluate_json("--risk a", frame=cases.assign(died=coded_outcomes))
        assert run_evaluate_json(f"--risk a --event {event}") == expected


def test_percentages_require_percent_sign_or_option(cases):
    expected, percent = run_evaluate_json("--risk a"), (cases["a"] * 100).round(2)
    assert (
        run_evaluate_json("--risk a", frame=cases.assign(a=percent.astype(str) + "%")) == expected
    )
    with pytest.raises(Refusal, match="--risk-in-percent"):
        run_evaluate_json("--risk a", frame=cases.assign(a=percent))
    assert run_evaluate_json("--risk a --risk-in-percent") == expected


def test_duration_outcome_uses_duration_metrics(cases):
    stays = pd.DataFrame({"died": [4, 6, 11], "a": [5, 6, 9]})
    metric_values = {
        row["metric"]: row["value"] for row in run_evaluate_json("--risk a --duration", frame=stays)
    }
    assert metric_values == pytest.approx({"r2": 1 - 5 / 26, "mae": 1, "oe": 21 / 20})
    assert run_evaluate_json("--risk a --metric mae")[0]["value"] == pytest.approx(1)


def test_an_outcome_with_many_values_is_a_duration_unless_the_predictions_are_risks(cases):
    stays = cases.assign(died=range(200), b=range(1, 201))
    assert [row["metric"] for row in run_evaluate_json("--risk b", frame=stays)] == [
        "r2",
        "mae",
        "oe",
    ]
    with pytest.raises(Refusal, match="too many values"):
        run_evaluate_json("--risk a")


def test_the_table_ends_with_delongs_test(cases):
    delong_result = metrics.delong_test(cases["died"], cases["a"], cases["b"])
    delong_output = run_evaluate("cases.csv --outcome died --risk a b --metric auc").partition(
        "DeLong"
    )[2]
    assert f"{delong_result.p_value:#.4g}" in delong_output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--risk c", "no column named c"),
        ("--risk died", "other than the outcome"),
        ("--risk a --metric accuracy", "Choose from auc"),
        ("--risk a --duration --threshold 0.1", "Durations take no"),
    ],
)
def test_invalid_options_raise_error_naming_cause(cases, options, cause):
    with pytest.raises(Refusal, match=cause):
        run_evaluate_json(options)
