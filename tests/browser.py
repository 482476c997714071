"""Headless Chromium, with the checks that every page must pass."""

import re
import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn

from tests.prerequisites import skip_missing_dependency

VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 375, "height": 740}}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    # The headless shell has no window to draw, and so takes a third of the CPU time.
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if path is None:
        skip_missing_dependency("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


# Module scope: Playwright keeps an event loop running, which would break other tests.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium_browser:
        yield chromium_browser


@contextmanager
def serve_app(app):
    """Serve `app` on a free loopback port, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def open_checked_page(browser, viewport_name, base_url):
    """Yield a page that fails the test on a console error or a request outside `base_url`."""
    errors = []

    def abort_request(route):
        errors.append(f"outside request: {route.request.url}")
        route.abort()

    def record_console_error(message):
        # A refused form is a normal page, with status 400.
        if message.type == "error" and "status of 400" not in message.text:
            errors.append(message.text)

    context = browser.new_context(viewport=VIEWPORTS[viewport_name])
    # A pattern is matched in the driver, whereas a predicate sends every request to Python.
    context.route(re.compile(f"^(?!{re.escape(base_url)}|data:|blob:)"), abort_request)
    context.on("console", record_console_error)
    context.on("weberror", lambda error: errors.append(str(error.error)))
    try:
        yield context.new_page()
    finally:
        context.close()
    assert errors == []


def assert_accessible(page):
    """Assert that `page` has no serious accessibility violation and no horizontal overflow."""
    from axe_playwright_python.sync_playwright import Axe

    violations = Axe().run(page).response["violations"]
    serious_violations = [
        (violation["id"], [node["html"][:200] for node in violation["nodes"][:3]])
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    ]
    assert serious_violations == [], f"{page.url}: {serious_violations}"
    overflow = page.evaluate("document.documentElement.scrollWidth - window.innerWidth")
    assert overflow <= 0, f"{page.url} is {overflow} px too wide"
