"""Commands read standard input and pipes as they read files."""

import gzip
import json
import os
import threading

import pytest
from typer.testing import CliRunner

from monitoring.cli.main import app
from tests.commands import run_cli
from tests.intake.harness import format_csv, make_case

CASES = format_csv([make_case("1", died=1), make_case("2", risk=0.5)]).encode()
OPTIONS = ["--outcome", "died", "--metric", "oe", "--json", "--risk", "risk"]


def run_with_input(content, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), content, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("arguments", [["-", *OPTIONS], [*OPTIONS, "-"]], ids=["first", "last"])
def test_evaluate_reads_standard_input(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (record,) = json.loads(run_with_input(gzip.compress(CASES), "evaluate", *arguments).stdout)
    assert (record["n"], record["events"]) == (2, 1)
    assert not list(tmp_path.iterdir())


def test_ingest_reads_standard_input_and_keeps_no_copy(registry):
    run_with_input(CASES, "ingest", "-", "-w", registry.workspace.root)
    assert registry.get_values("died") == {"1": 1, "2": 0}
    assert CASES not in registry.read_workspace_bytes()


def test_ingest_reads_a_named_pipe(registry, tmp_path):
    os.mkfifo(pipe_path := tmp_path / "pipe")
    threading.Thread(target=pipe_path.write_bytes, args=[CASES], daemon=True).start()
    run_cli("ingest", pipe_path, "-w", registry.workspace.root)
    assert len(registry.export_cases()) == 2
