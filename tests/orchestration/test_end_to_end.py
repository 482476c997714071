"""End-to-end test of `riskwatch up`, with a real scheduler, DAG processor and API server."""

import shutil
from datetime import date

import httpx
import psutil
import pytest

from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from monitoring.simulator import NationalOdds, simulate
from tests.airflow_support import is_alive, start_services
from tests.commands import RESULT_TABLES, assert_same_results, read_export, run_cli

pytestmark = pytest.mark.airflow

TODAY = "2018-06-30"
SETTINGS = """
monitor_from = 2017-01-01
[intake]
settle_seconds = 1
[models.xgboost]
outcome = "death"
kind = "xgboost"
benchmark = true
[models.stay]
outcome = "length_of_stay"
kind = "xgboost"
"""


def test_inbox_file_triggers_monitoring_reports_retraining_and_approval(tmp_path):
    drift = NationalOdds(start=date(2017, 3, 1), ratio=0.5)
    date_range = {"start": date(2015, 1, 1), "end": date.fromisoformat(TODAY)}
    registry = simulate(
        seed=1, operations=20_000, hospitals=4, event_rate=0.1, faults=[drift], **date_range
    )
    airflow_workspace, cli_workspace = tmp_path / "scheduled", tmp_path / "direct"
    run_cli("init", "--profile", "nacsa", "-w", airflow_workspace)
    (airflow_workspace / "riskwatch.toml").write_text(SETTINGS)
    shutil.copytree(airflow_workspace, cli_workspace)  # with its key, so that pseudonyms agree

    with start_services(airflow_workspace, "--as-of", TODAY) as airflow:
        for directory in (airflow_workspace, cli_workspace):
            registry.write_export(directory / "inbox" / "history.csv")
        run_cli("run", "-w", cli_workspace, "--as-of", TODAY, "--no-reports")
        [approval_request] = airflow.wait_until("a question", airflow.list_pending_approvals)
        [edition] = airflow.wait_until(
            "reports", lambda: editions.list_editions(Workspace.open(airflow_workspace))
        )

        assert_same_results(cli_workspace, airflow_workspace, tables=(*RESULT_TABLES, "drift"))
        alarms = read_export(airflow_workspace, "alerts").query("severity == 'alarm'")
        assert alarms[["cause", "model"]].values.tolist() == [["model", "xgboost"]]
        assert airflow.list_dag_runs("riskwatch_retrain")[0]["run_type"] == "asset_triggered"
        assert (edition.directory / "national.html").is_file()
        assert all(edition.list_hospital_files(code) for code in registry.hospitals)

        assert approval_request["subject"] == "Make xgboost version 2 live?"
        assert "O/E" in approval_request["body"]
        assert list_version_states(airflow_workspace) == ["live", "candidate"]
        airflow.respond_to_approval(approval_request, "Approve")
        airflow.wait_until(
            "the approval", lambda: list_version_states(airflow_workspace) == ["retired", "live"]
        )

        [plugin] = [
            entry
            for entry in airflow.get_json("plugins")["plugins"]
            if entry["name"] == "riskwatch"
        ]
        assert f"{airflow.portal}/runbook" in [view["href"] for view in plugin["external_views"]]
        assert not plugin["fastapi_apps"]
        assert httpx.get(f"{airflow.http.base_url}/api/v2/dags", trust_env=False).status_code == 401
        descendants = psutil.Process(airflow.process.pid).children(recursive=True)
        assert get_listening_addresses(descendants) == {"127.0.0.1"}
    assert not [process for process in descendants if is_alive(process)]

    run_cli("run", "-w", airflow_workspace, "--as-of", "2018-07-31", "--no-reports")
    run_cli("models", "rollback", "xgboost", "--by", "operator", "-w", airflow_workspace)
    assert list_version_states(airflow_workspace, "--as-of", "2018-06-30") == ["live", "candidate"]
    assert list_version_states(airflow_workspace, "--as-of", "2018-07-15") == ["retired", "live"]
    assert list_version_states(airflow_workspace, "--as-of", "2018-08-01")[:2] == [
        "live",
        "retired",
    ]
    assert airflow.user in run_cli("models", "history", "xgboost", "-w", airflow_workspace).stdout


def list_version_states(workspace, *options):
    return read_export(workspace, "models", *options).query("name == 'xgboost'")["state"].tolist()


def get_listening_addresses(processes):
    pids = {process.pid for process in processes}
    sockets = [connection for connection in psutil.net_connections() if connection.pid in pids]
    return {
        connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN
    }
