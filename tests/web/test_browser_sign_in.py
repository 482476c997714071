"""Single sign-on behind a TLS proxy, and one-time codes, in Chromium."""

import pytest
from playwright.sync_api import expect

from monitoring.domain.workspace import Workspace
from monitoring.store.database import Store
from monitoring.web.app import create_app
from tests.browser import VIEWPORTS, serve_app
from tests.ports import find_free_ports
from tests.web.browser_support import (
    assert_page_contains,
    click_button,
    click_link,
    sign_in,
)
from tests.web.factories import LEAD_HOSPITAL, LEAD_HOSPITAL_NAME, PASSWORD
from tests.web.sign_in_support import (
    compute_code,
    run_tls_proxy,
    set_portal_settings,
)

pytestmark = pytest.mark.browser


@pytest.fixture
def proxied_urls(portal, provider, tmp_path, monkeypatch):
    """Yield the https URLs of a portal and of its provider, both behind nginx."""
    ports = find_free_ports(2)
    portal_url, issuer_url = (f"https://127.0.0.1:{port}" for port in ports)
    oidc = provider.register_client(portal_url, issuer_url) | {"label": "Trust ID"}
    set_portal_settings(portal, url=portal_url, oidc=oidc)
    store = Store(Workspace.open(portal.store.workspace.root))
    with (
        serve_app(create_app(store)) as upstream_url,
        run_tls_proxy(tmp_path, dict(zip(ports, [upstream_url, provider.url], strict=True))) as ca,
    ):
        monkeypatch.setenv("SSL_CERT_FILE", str(ca))
        yield portal_url, issuer_url
    store.engine.dispose()


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_single_sign_on_behind_tls_proxy(browser, provider, proxied_urls, viewport):
    def sign_in_as(subject):
        click_link(browser_page, "Sign in with Trust ID")
        browser_page.get_by_label("Account").fill(subject)
        click_button(browser_page, "Authorize")

    portal_url, _ = proxied_urls
    lead_claims = {"groups": ["audit-leads"], "organisation": {"code": LEAD_HOSPITAL}}
    provider.claims_by_subject = {
        "visitor": {"email": "visitor@example.org", "groups": ["staff"]},
        "lead": {"email": "sam@example.org", **lead_claims},
    }
    # Chromium does not read SSL_CERT_FILE. The portal does, and verifies the provider with it.
    with browser.new_context(viewport=VIEWPORTS[viewport], ignore_https_errors=True) as context:
        context.route(lambda url: not url.startswith(proxied_urls), lambda route: route.abort())
        browser_page = context.new_page()
        browser_page.goto(f"{portal_url}/files")
        assert_page_contains(browser_page, "Or use a local account")
        sign_in_as("visitor")
        assert_page_contains(browser_page, "You have no access: no role")
        sign_in_as("lead")
        expect(browser_page).to_have_url(f"{portal_url}/files", timeout=60_000)
        (cookie,) = context.cookies()
        assert (cookie["name"], cookie["secure"]) == ("__Host-riskwatch", True)
        click_link(browser_page, "sam@example.org")
        assert_page_contains(browser_page, LEAD_HOSPITAL_NAME)
        assert browser_page.goto(f"{portal_url}/models").status == 403
        click_button(browser_page, "Sign out")
        assert_page_contains(browser_page, "You have signed out.", check_usability=False)


def test_lead_sets_up_and_uses_one_time_codes(page, base_url):
    sign_in(page, f"{base_url}/account", "lead")
    assert_page_contains(page, "Protect your account")
    click_link(page, "Set up codes")
    assert_page_contains(page, "Scan this")
    key = page.locator("#key").inner_text()
    page.get_by_label("Current password").fill(PASSWORD)
    page.get_by_label("Six-digit code").fill(compute_code(key))
    click_button(page, "Turn on")
    assert_page_contains(page, "One-time codes are on", check_usability=False)
    sign_in(page, f"{base_url}/files", "lead")
    assert_page_contains(page, "Enter your code")
    page.get_by_label("Six-digit code").fill(compute_code(key, 1))
    click_button(page, "Sign in")
    expect(page).to_have_url(f"{base_url}/files", timeout=60_000)
