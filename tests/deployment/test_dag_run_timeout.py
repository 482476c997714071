"""A real scheduler ends a DAG run whose task never starts, and on-call is notified."""

import pytest

from monitoring.orchestration import local_airflow
from tests.airflow_support import TIMEOUT_SECONDS
from tests.incident_factories import create_store, list_incidents
from tests.notification_servers import webhook  # noqa: F401
from tests.ports import find_free_ports

pytestmark = pytest.mark.deployment

STUCK_DAG = """
from datetime import timedelta
from airflow.sdk import dag
from monitoring.orchestration import tasks
from monitoring.orchestration.dag_defaults import DAG_DEFAULTS

@dag(schedule="@once", **DAG_DEFAULTS | {"dagrun_timeout": timedelta(seconds=3)})
def riskwatch_stuck():
    tasks.rotate_logs.override(pool="missing")()

riskwatch_stuck()
"""


def test_dag_run_timeout_notifies_on_call(tmp_path, webhook, monkeypatch):  # noqa: F811
    store = create_store(tmp_path / "audit", alerts={"on_call": webhook.get_route_url()})
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags" / "stuck.py").write_text(STUCK_DAG)
    monkeypatch.setattr(local_airflow, "shipped", tmp_path.joinpath)
    with local_airflow.LocalAirflow(
        store.workspace, *find_free_ports(2)
    ).run_services() as services:
        services.wait_until(lambda: webhook.received_messages, TIMEOUT_SECONDS)
    (incident,) = list_incidents(store)
    assert (incident.cause, incident.subject) == ("system", "riskwatch_stuck")
    assert "riskwatch_stuck" in webhook.received_messages[0]["message"]
