"""The ingest task polls due sources with the credentials of an Airflow connection."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.intake.harness import IntakeHarness
from tests.intake.sources.polling import configure_source

pytestmark = pytest.mark.airflow

INGEST_SCRIPT = """
from monitoring.orchestration import context, tasks

context._get_database_url = lambda: None  # there is no API server to ask for this connection
tasks.take_files.function()
"""


def test_ingest_task_polls_source_through_connection(run_python, tmp_path):
    registry = IntakeHarness(tmp_path)
    with closing(sqlite3.connect(tmp_path / "source.db", autocommit=True)) as db:
        db.execute(
            "CREATE TABLE operations AS SELECT '1' op, 'A' site, '2019-03-15' day, 0.02 risk, "
            "1 died"
        )
    configure_source(
        registry, database="sqlite://", connection="warehouse", query="SELECT * FROM operations"
    )
    connection = {"conn_type": "sqlite", "schema": str(tmp_path / "source.db")}
    run_python(
        "-c",
        INGEST_SCRIPT,
        RISKWATCH_WORKSPACE=str(registry.workspace.root),
        AIRFLOW_VAR_RISKWATCH_AS_OF="2020-01-01",
        AIRFLOW_CONN_WAREHOUSE=json.dumps(connection),
    )
    assert registry.get_values("died") == {"1": 1}
