import shutil

import pytest
from argon2 import PasswordHasher

from monitoring.domain.workspace import Workspace
from monitoring.store.database import Store
from monitoring.web import accounts
from tests.browser import browser  # noqa: F401
from tests.notification_servers import webhook  # noqa: F401
from tests.outliers import factories
from tests.web.factories import PASSWORD, USERS, PortalHarness


@pytest.fixture(scope="session")
def review_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        factories.build_audit(directory).engine.dispose()
    return directory


@pytest.fixture
def store(review_directory, tmp_path):
    """Yield a copy of the audit, which the test may modify."""
    audit_store = Store(Workspace.open(shutil.copytree(review_directory, tmp_path / "audit")))
    yield audit_store
    audit_store.engine.dispose()


@pytest.fixture
def portal(store, monkeypatch):
    monkeypatch.setattr(accounts, "HASHER", PasswordHasher(1, 8, 1))  # minimal cost, for speed
    for user in USERS.values():
        accounts.add_user(store, user, PASSWORD, "test")
    return PortalHarness(store)
