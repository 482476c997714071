"""Tests the shared DAG settings and task failure handling, in a child process."""

import json

import pytest

from tests.commands import assert_same_results, read_export, run_cli
from tests.orchestration.conftest import DAGS_DIRECTORY
from tests.pipeline.factories import create_workspace, make_history, run_monitoring

pytestmark = pytest.mark.airflow

DESCRIBE_DAGS_SCRIPT = """
import json, sys
from airflow.dag_processing.dagbag import DagBag

def notifier(given):  # mapped tasks keep it as it was given, and others put it in a list
    return type(given[0] if isinstance(given, list) else given).__name__

bag = DagBag(sys.argv[1])
described = {
    name: {
        "documented": bool(dag.doc_md),
        "retries": min(task.retries for task in dag.tasks),
        "has_timeouts": all([dag.dagrun_timeout, *(task.execution_timeout for task in dag.tasks)]),
        "notifiers": sorted({notifier(task.on_failure_callback) for task in dag.tasks}),
    }
    for name, dag in bag.dags.items()
}
heavy = sorted({"pandas", "xgboost", "evidently", "great_expectations"} & set(sys.modules))
print(json.dumps({"errors": bag.import_errors, "dags": described, "heavy": heavy}))
"""


def test_dags_parse_without_heavy_imports_and_set_retries_and_notifier(run_python):
    description = json.loads(
        run_python("-c", DESCRIBE_DAGS_SCRIPT, DAGS_DIRECTORY).splitlines()[-1]
    )

    expected_settings = {
        "documented": True,
        "retries": 3,
        "has_timeouts": True,
        "notifiers": ["FailureNotifier"],
    }
    dag_ids = [
        f"riskwatch_{name}" for name in ("housekeeping", "ingest", "monitor", "publish", "retrain")
    ]
    assert description == {
        "errors": {},
        "dags": dict.fromkeys(dag_ids, expected_settings),
        "heavy": [],
    }


def test_dags_store_the_same_results_as_the_run_command(run_python, tmp_path):
    as_of = "2017-01-31"
    make_history(end=as_of, case_count=500).to_csv(tmp_path / "cases.csv", index=False)
    cli_workspace, dag_workspace = (create_workspace(tmp_path / name) for name in ("cli", "dag"))
    for workspace in (cli_workspace, dag_workspace):
        run_cli("ingest", tmp_path / "cases.csv", "--as-of", as_of, "-w", workspace)
    run_monitoring(cli_workspace, as_of)
    script = """
import runpy, sys
for name in ("monitor", "publish"):
    dag = runpy.run_path(f"{sys.argv[1]}/{name}.py")[f"riskwatch_{name}"]()
    assert dag.test().state == "success"
"""
    run_python(
        *("-c", script, DAGS_DIRECTORY),
        RISKWATCH_WORKSPACE=str(dag_workspace),
        AIRFLOW_VAR_RISKWATCH_AS_OF=as_of,
    )

    assert_same_results(cli_workspace, dag_workspace, tables=("metrics", "standings", "drift"))
    assert list(dag_workspace.glob("reports/*/national.html"))


def test_task_failure_opens_system_incident_until_next_success(run_python, tmp_path):
    workspace = tmp_path / "audit"
    run_cli("init", "--profile", "nacsa", "-w", workspace)
    script = """
import runpy, sys
dag = runpy.run_path(sys.argv[1])["riskwatch_monitor"]()
for task in dag.tasks:
    if task.task_id == "plan":
        task.retries = 0
dag.test()
"""
    monitor_arguments = ("-c", script, DAGS_DIRECTORY / "monitor.py")

    run_python(
        *monitor_arguments,
        RISKWATCH_WORKSPACE=str(workspace),
        AIRFLOW_VAR_RISKWATCH_AS_OF="2999-01-01",
    )
    [incident] = read_export(workspace, "alerts").to_dict("records")
    assert (incident["cause"], incident["state"]) == ("system", "open")
    assert incident["subject"] == "riskwatch_monitor.plan"

    run_python(*monitor_arguments, RISKWATCH_WORKSPACE=str(workspace))
    assert read_export(workspace, "alerts")["state"].tolist() == ["cleared"]


def test_hung_task_times_out_and_raises_alarm_before_its_retry(run_python, tmp_path):
    workspace = tmp_path / "audit"
    run_cli("init", "--profile", "nacsa", "-w", workspace)
    # The first try hangs. The second finds nothing to do, and so clears the incident.
    script = """
import runpy, sys, time
from datetime import timedelta
from monitoring.pipeline import planning, timeouts
timeouts.BASE_TIMEOUT = timedelta(seconds=5)
plan_runs = planning.plan_runs
def hang_once(*arguments):
    planning.plan_runs = plan_runs
    time.sleep(600)
planning.plan_runs = hang_once
dag = runpy.run_path(sys.argv[1])["riskwatch_monitor"]()
dag.get_task("plan").retry_delay = timedelta(0)
dag.test()
"""
    run_python("-c", script, DAGS_DIRECTORY / "monitor.py", RISKWATCH_WORKSPACE=str(workspace))
    assert read_export(workspace, "alerts")[["cause", "subject", "state"]].values.tolist() == [
        ["system", "riskwatch_monitor.plan", "cleared"]
    ]


def test_dag_run_timeout_raises_alarm_but_other_dag_failures_do_not(run_python, tmp_path):
    workspace = tmp_path / "audit"
    run_cli("init", "--profile", "nacsa", "-w", workspace)
    script = """
import runpy, sys
from monitoring.orchestration import context
context._get_database_url = lambda: None  # there is no Airflow to ask for a connection
for name, reason in [("monitor", "task_failure"), ("publish", "timed_out")]:
    dag = runpy.run_path(f"{sys.argv[1]}/{name}.py")[f"riskwatch_{name}"]()
    dag.on_failure_callback({"dag": dag, "reason": reason})
"""
    run_python("-c", script, DAGS_DIRECTORY, RISKWATCH_WORKSPACE=str(workspace))
    assert read_export(workspace, "alerts")["subject"].tolist() == ["riskwatch_publish"]


def test_an_unexpected_exception_is_logged_without_its_message(run_python):
    script = """
import traceback
from monitoring.orchestration.error_redaction import redact_exceptions
try:
    redact_exceptions(float)("".join(["MAR", "KER"]))
except RuntimeError as error:
    print("".join(traceback.format_exception(error)), repr(error.__context__))
"""
    output = run_python("-c", script)

    assert "ValueError" in output
    assert "MARKER" not in output


def test_only_one_dag_run_requests_each_approval(run_python, tmp_path):
    script = """
import pathlib, sys, types
from monitoring.orchestration.approval import claim_request
workspace = types.SimpleNamespace(private_directory=pathlib.Path(sys.argv[1]))
requests = [(2, "first"), (2, "second"), (2, "first"), (3, "second")]
print([claim_request(workspace, "xgboost", version, run_id) for version, run_id in requests])
"""
    assert run_python("-c", script, tmp_path).splitlines()[-1] == "[True, False, True, True]"
