import pytest

from tests.intake.harness import IntakeHarness


@pytest.fixture
def registry(tmp_path):
    return IntakeHarness(tmp_path)


@pytest.fixture
def backend_registry(tmp_path, database_url):
    """Yield a registry on each database backend."""
    registry = IntakeHarness(tmp_path)
    yield registry
    registry.store.engine.dispose()
