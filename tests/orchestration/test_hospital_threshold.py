"""A threshold on one hospital starts the retraining DAG, under real Airflow."""

from datetime import date

import pytest

from monitoring.simulator import simulate
from tests.airflow_support import start_services
from tests.commands import read_export, run_cli

pytestmark = [pytest.mark.airflow, pytest.mark.deployment]

TODAY = date(2017, 6, 30)
SETTINGS = """
monitor_from = 2017-01-01
intake.settle_seconds = 1
models.euroscore2 = {outcome = "death", kind = "score", score = "euroscore2", benchmark = true}

[[surveillance.thresholds]]
hospital = "H02"
metric = "distance"
variable = "AGE_AT_OP"
above = 0.2
"""


def test_hospital_threshold_starts_the_retraining_dag(tmp_path):
    registry = simulate(seed=1, operations=4500, hospitals=3, start=date(2016, 1, 1), end=TODAY)
    rows, truth = registry.export.astype(str), registry.truth
    is_monitored = (truth["hospital"] == "H02") & (truth["date"] >= "2017-01-01")
    rows = rows[~is_monitored | (rows["AGE_AT_OP"].astype(float) > 60)]
    workspace = tmp_path / "workspace"
    run_cli("init", "--profile", "nacsa", "-w", workspace)
    (workspace / "riskwatch.toml").write_text(SETTINGS)
    rows.to_csv(workspace / "inbox" / "history.csv", index=False)

    with start_services(workspace, "--as-of", str(TODAY)) as airflow:
        airflow.wait_until(
            "the retrain task",
            lambda: airflow.list_task_instances(task_id="retrain", state=["success"]),
        )
        assert airflow.list_dag_runs("riskwatch_retrain")[0]["run_type"] == "asset_triggered"
        airflow.wait_until(
            "Evidently's page", lambda: [*workspace.glob("reports/drift/*/evidently-national.html")]
        )
    incidents = read_export(workspace, "alerts").query("cause == 'model'")
    assert incidents[["kind", "hospital", "subject"]].values.tolist() == [
        ["threshold", "H02", "AGE_AT_OP"]
    ]
