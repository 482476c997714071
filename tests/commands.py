"""Helpers that run the command line in-process, which is faster than a subprocess."""

import io

import pandas as pd
from typer.testing import CliRunner

from monitoring.cli.main import app

RESULT_TABLES = ("cases", "metrics", "alerts", "models", "standings")


def run_cli(*arguments):
    """Run `riskwatch`; return a result with `.stdout` and `.stderr`. A `Refusal` propagates."""
    argv = [str(argument) for argument in arguments]
    result = CliRunner().invoke(app, argv, catch_exceptions=False, env={"COLUMNS": "200"})
    assert result.exit_code == 0, result.output
    return result


def read_export(workspace, table, *options):
    text = run_cli("export", table, "--workspace", workspace, *options).stdout
    string_dtypes = dict.fromkeys(["hospital", "subject", "model", "note"], str)
    frame = pd.read_csv(io.StringIO(text), dtype=string_dtypes)
    return frame.fillna({name: "" for name in string_dtypes if name in frame})


def assert_same_results(expected_workspace, actual_workspace, *options, tables=RESULT_TABLES):
    for table in tables:
        expected = read_export(expected_workspace, table, *options)
        assert len(expected), f"there are no {table} to compare"
        pd.testing.assert_frame_equal(
            read_export(actual_workspace, table, *options), expected, obj=table
        )
