import shutil

import pytest

from monitoring.domain.workspace import Workspace
from monitoring.store.database import Store
from monitoring.web.app import attach_store, create_app
from tests.browser import launch_chromium
from tests.notification_servers import mailbox, webhook  # noqa: F401
from tests.web import factories
from tests.web.browser_support import base_url, page  # noqa: F401
from tests.web.openid_provider import provider  # noqa: F401


# Not session scope: Playwright's running event loop would break other packages' tests.
@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as chromium_browser:
        yield chromium_browser


@pytest.fixture(scope="session")
def audit_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        factories.build_audit(directory).engine.dispose()
    return directory


@pytest.fixture(scope="session")
def audit_app(audit_directory):
    """Create the app once per session: route setup takes longer than most tests."""
    store = Store(Workspace.open(audit_directory, f"sqlite:///{audit_directory}/riskwatch.db"))
    store.engine.dispose()
    return create_app(store)


@pytest.fixture
def portal(audit_directory, audit_app, tmp_path):
    """Yield a portal on a copy of the audit, which the test may modify."""
    store = Store(Workspace.open(shutil.copytree(audit_directory, tmp_path / "audit")))
    attach_store(audit_app, store)
    yield factories.PortalHarness(store, audit_app)
    store.engine.dispose()
