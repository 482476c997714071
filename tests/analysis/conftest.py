import shutil
from datetime import date

import numpy as np
import pytest

from monitoring.domain.cohort import HOSPITAL
from tests.analysis import factories
from tests.commands import run_cli
from tests.surveillance.factories import make_since_mask, resample_outcomes


@pytest.fixture(scope="session")
def audit_cases():
    """Surgeon H01-1 has an excess at H01 from January 2018, and also operates at H02."""
    cases = factories.make_cases(9_000, 4, start="2017-01-01")
    is_visiting = (cases["surgeon"] == "H02-5") & (np.arange(len(cases)) % 2 == 0)
    cases.loc[is_visiting, "surgeon"] = "H01-1"
    is_faulty = make_since_mask(cases, date(2018, 1, 1), "H01") & (cases["surgeon"] == "H01-1")
    assert set(cases.loc[cases["surgeon"] == "H01-1", HOSPITAL]) == {"H01", "H02"}
    return resample_outcomes(cases, is_faulty, 14)


@pytest.fixture(scope="session")
def shared_workspace(audit_cases, tmp_path_factory):
    """A workspace made by `riskwatch audit`. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("analysis")
    factories.format_submission(audit_cases).to_csv(directory / "cases.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        run_cli(
            *("audit", directory / "cases.csv", "-w", directory / "audit", "--no-reports"),
            *("--id", "id", "--hospital", "hospital", "--date", "date", "--outcome", "died"),
            *("--risk", "risk", "--surgeon", "SURGEON", "--complications", "bleed"),
            *("--monitor-from", "2018-05-01"),
        )
    with (directory / "audit" / "dictionary.toml").open("a") as file:
        file.write("""\n[groups]\nCABG = 'procedure == "cabg"'\n""")
    return directory / "audit"


@pytest.fixture
def workspace(shared_workspace, tmp_path):
    return shutil.copytree(shared_workspace, tmp_path / "audit")
