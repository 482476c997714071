"""`export predictions`, the Python API and the example notebook."""

import ast
import json
from pathlib import Path

import pandas as pd
import pytest

import monitoring
from monitoring.domain.errors import InputError
from monitoring.pipeline.exports import PREDICTION_COLUMNS
from tests.analysis.factories import read_command_csv
from tests.commands import read_export

NOTEBOOK_PATH = Path(__file__).parents[2] / "examples" / "audit.ipynb"


@pytest.mark.parametrize("as_of", ["2018-12-31", "2018-08-31"])
def test_exported_expected_risks_add_up_to_standings(shared_workspace, audit_cases, as_of):
    predictions = read_export(shared_workspace, "predictions", "--as-of", as_of)
    standings = read_export(shared_workspace, "standings").query("as_of == @as_of")
    assert list(predictions) == PREDICTION_COLUMNS
    totals = predictions.groupby("hospital")["expected"].agg(["count", "sum"])
    assert totals.to_numpy() == pytest.approx(standings[["n", "expected"]].to_numpy(), rel=1e-9)
    submitted_risks = audit_cases["risk"].to_numpy()[predictions["id"] - 1]
    assert predictions["risk"].to_numpy() == pytest.approx(submitted_risks)


def test_api_returns_the_commands_tables(shared_workspace):
    audit = monitoring.open_workspace(str(shared_workspace))
    pd.testing.assert_frame_equal(
        audit.compare("2018-01-01", "2018-06-30", by="groups", level="surgeon"),
        read_command_csv(
            *("compare", "-w", shared_workspace, "--from", "2018-01-01", "--to", "2018-06-30"),
            *("--by", "groups", "--level", "surgeon"),
        ),
        check_dtype=False,
    )
    pd.testing.assert_frame_equal(
        audit.explain("H01"), read_command_csv("explain", "H01", "-w", shared_workspace)
    )
    with pytest.raises(InputError, match="there is no table 'users'"):
        audit.export("users")


def test_example_notebook_runs_and_changes_nothing(workspace, monkeypatch):
    monkeypatch.setenv("RISKWATCH_WORKSPACE", str(workspace))
    database_content = (workspace / "riskwatch.db").read_bytes()
    namespace, outputs = {}, []
    for cell in json.loads(NOTEBOOK_PATH.read_text())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last_expression = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements), "cell", "exec"), namespace)
            outputs.append(eval(ast.unparse(last_expression), namespace))
    pages = [output._repr_html_() for output in outputs]
    assert all("<td" in page or "<svg" in page for page in pages)
    assert sum("<svg" in page for page in pages) == 3
    assert (workspace / "riskwatch.db").read_bytes() == database_content
