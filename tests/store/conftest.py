import shutil

import pytest

from tests import simulated_audit
from tests.commands import run_cli


@pytest.fixture(scope="session")
def monitored_workspace_template(tmp_path_factory):
    directory = simulated_audit.create_workspace(tmp_path_factory.mktemp("monitored"))
    simulated_audit.submit_cases(directory, simulated_audit.END_DATE)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        run_cli("run", "-w", directory, "--as-of", simulated_audit.END_DATE, "--no-reports")
    return directory


@pytest.fixture
def monitored_workspace(monitored_workspace_template, tmp_path):
    return shutil.copytree(monitored_workspace_template, tmp_path / "monitored")
