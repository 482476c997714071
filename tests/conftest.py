import os
import uuid
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import settings

from tests.prerequisites import skip_missing_dependency

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# The workers already fill the cores, and OpenMP's idle threads would spin on them.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start with the slowest files, so that the workers finish together."""
    test_counts = Counter(item.path for item in items)
    slow_paths = {
        item.path
        for item in items
        if item.get_closest_marker("airflow") or item.get_closest_marker("browser")
    }
    items.sort(key=lambda item: (item.path not in slow_paths, -test_counts[item.path], item.path))


@pytest.fixture(autouse=True)
def _clear_workspace_environment(monkeypatch):
    monkeypatch.delenv("RISKWATCH_WORKSPACE", raising=False)
    monkeypatch.delenv("RISKWATCH_DATABASE_URL", raising=False)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def postgres_url():
    """A new, empty PostgreSQL database."""
    server_url = os.environ.get("RISKWATCH_TEST_POSTGRES")
    if not server_url:
        skip_missing_dependency("RISKWATCH_TEST_POSTGRES does not name a PostgreSQL server")
    name = f"riskwatch_{uuid.uuid4().hex}"
    admin_engine = sa.create_engine(server_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with admin_engine.connect() as db:
        db.exec_driver_sql(f"CREATE DATABASE {name}")
    yield admin_engine.url.set(database=name).render_as_string(hide_password=False)
    with admin_engine.connect() as db:
        db.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, monkeypatch):
    """Parametrize a test so that its workspaces use SQLite, then PostgreSQL."""
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgres_url")
    monkeypatch.setenv("RISKWATCH_DATABASE_URL", url)
    return url
