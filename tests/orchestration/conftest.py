import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from monitoring.domain.files import shipped

DAGS_DIRECTORY = shipped("dags")


def run_with_airflow_home(home_directory, *arguments, **environment):
    environment |= {
        "AIRFLOW_HOME": str(home_directory),
        "AIRFLOW__CORE__DAGS_FOLDER": str(DAGS_DIRECTORY),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    }
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process.stdout


@pytest.fixture(scope="session")
def migrated_airflow_home(tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("airflow")
    run_with_airflow_home(home_directory, "-m", "airflow", "db", "migrate")
    return home_directory


@pytest.fixture
def run_python(migrated_airflow_home, tmp_path):
    """Return a function that runs Python with a private Airflow home, and returns its output."""
    # The configuration file holds the path of its own database.
    shutil.copytree(
        migrated_airflow_home, tmp_path / "airflow", ignore=shutil.ignore_patterns("airflow.cfg")
    )
    return partial(run_with_airflow_home, tmp_path / "airflow")
