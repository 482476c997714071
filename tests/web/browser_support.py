"""Fixtures and steps for the tests that drive a running portal in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser import VIEWPORTS, assert_accessible, open_checked_page, serve_app
from tests.web.factories import PASSWORD, USERS


@pytest.fixture(scope="session")
def base_url(audit_app):
    """Serve the app once. The `portal` fixture attaches each test's own workspace to it."""
    with serve_app(audit_app) as url:
        yield url


@pytest.fixture(params=VIEWPORTS)
def page(browser, base_url, portal, request):
    with open_checked_page(browser, request.param, base_url) as browser_page:
        yield browser_page


def sign_in(page, url, role):
    """Sign in as `role`, after opening `url` unless it is None."""
    if url:
        page.goto(url)
    page.get_by_label("Name").fill(USERS[role].name)
    page.get_by_label("Password").fill(PASSWORD)
    click_button(page, "Sign in")


def switch_user(page, url, role):
    click_button(page, "Sign out")
    expect(page.locator("main")).to_contain_text("You have signed out.", timeout=60_000)
    sign_in(page, url, role)


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()
    page.wait_for_load_state()  # the next step may need the page's script


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()
    page.wait_for_load_state()


def confirm_action(page, button_name, reason):
    page.get_by_label("Reason").fill(reason)
    click_button(page, button_name)


def upload_table(page, table, name="july.csv"):
    file = {"name": name, "mimeType": "text/csv", "buffer": table.to_csv(index=False).encode()}
    page.locator("[type=file]").set_input_files(file)
    click_button(page, "Send and check")


def download_file(page, link_name):
    with page.expect_download() as download:
        click_link(page, link_name)
    return download.value.path()


def assert_page_contains(page, text, check_usability=True):
    expect(page.locator("main")).to_contain_text(text, timeout=60_000)
    if check_usability:
        page.wait_for_load_state()
        assert_accessible(page)
