import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.errors import Refusal
from monitoring.domain.expressions.evaluator import evaluate_expression
from tests.commands import run_cli
from tests.intake.harness import make_dictionary

FRAME = pd.DataFrame(
    {
        "age": [17, 70, np.nan],
        "shock": [1.0, 0.0, 1.0],
        "done": pd.Categorical(["CABG;Valve", "CABG", None]),
        "left on": pd.to_datetime(["2019-03-02 01:00", "2019-03-11 00:00", None]),
        "day": pd.to_datetime(["2019-03-01 23:00"] * 3),
    }
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("age < 18", [1, 0, None]),
        ("age < 18 or shock", [1, 0, 1]),
        ("age < 18 and not shock", [0, 0, 0]),
        ("18 <= age < 80", [0, 1, None]),
        ("age / shock", [17, None, None]),
        ("coalesce(age, 65)", [17, 70, 65]),
        ("missing(done)", [0, 0, 1]),
        ('has(done, "Valve")', [1, 0, None]),
        ('done not in ["CABG"]', [1, 0, None]),
        ('days(field("left on"), day)', [1, 10, None]),
        ("band(age, [18, 70])", [0, 2, None]),
        ('"child" if age < 18 else None', ["child", None, None]),
    ],
)
def test_missing_values_propagate_unless_result_is_determined(expression, expected):
    result = evaluate_expression(expression, FRAME).astype(object)
    assert result.where(result.notna(), None).tolist() == expected


@pytest.mark.parametrize(
    "expression", ['open("x")', "age.real", "done[0]", "lambda: 1", "age +", "age + done", "agee"]
)
def test_unsupported_expressions_are_rejected(expression):
    with pytest.raises(Refusal, match="expression"):
        evaluate_expression(expression, FRAME)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fields": {"age": {"type": "number", "maximum": 9}}}, "age.maximum: there is no such"),
        ({"fields": {"AGE": {"type": "number"}}}, "share a header"),
        ({"fields": {"x": {"type": "number", "derive": "x2"}}}, "x2 is not a stored field"),
        ({"fields": {"x": {"type": "text", "derive": "surname"}}}, "surname is not a stored"),
        ({"exclusions": {"Odd": 'urgency == "urgnt"'}}, "'urgnt' is not a level of urgency"),
        ({"outcomes": {"death": {"field": "age"}}}, "age must be a boolean"),
        ({"timezone": "London"}, "not a time zone"),
    ],
)
def test_invalid_dictionary_error_names_the_cause(change, message):
    with pytest.raises(Refusal, match=message):
        make_dictionary(**change)


def test_documented_dictionary_example_produces_documented_export(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "dictionary.md").read_text(encoding="utf-8")
    (example, *_), (input_csv, expected_csv) = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("toml", "csv")
    )
    workspace = tmp_path / "audit"
    run_cli("init", "--profile", "sts", "-w", workspace)
    (workspace / "riskwatch.toml").write_text("")
    (workspace / "dictionary.toml").write_text(example, encoding="utf-8")
    (tmp_path / "march.csv").write_text(input_csv, encoding="utf-8")
    run_cli("ingest", tmp_path / "march.csv", "-w", workspace)
    assert run_cli("export", "cases", "-w", workspace).stdout == expected_csv
