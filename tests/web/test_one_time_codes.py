"""The second factor of local accounts. Codes come from an independent RFC 6238 implementation."""

import re
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from monitoring.cli.main import app
from monitoring.domain.clock import get_utc_now
from monitoring.web import accounts
from tests.web.factories import PASSWORD
from tests.web.sign_in_support import compute_code, set_portal_settings


def read_key(response):
    return re.search(r'id="key">([^<]+)', response.text)[1]


def submit_code(client, code, path="/sign-in/code"):
    return client.submit_form(path, code=code)


@pytest.fixture
def enrolment(portal):
    """Turn on codes for the lead, and return the key and the code that was used."""
    client = portal.create_session_client("lead")
    key = read_key(client.get("/account/code"))
    code = compute_code(key)
    assert client.submit_form("/account/code", password=PASSWORD, code=code).status_code == 303
    return key, code


def test_sign_in_needs_an_unused_code_and_returns_to_next_url(portal, enrolment):
    key, used_code = enrolment
    client = portal.create_session_client()
    code_path = client.sign_in("lee", next="/files?page=2").headers["location"]
    assert client.get("/files").status_code == 303
    assert 'id="key"' not in client.get(code_path).text
    for code in (used_code, compute_code(key, 20), "", "not a cöde"):
        assert submit_code(client, code, code_path).status_code == 400
    code = compute_code(key, 1)
    response = submit_code(client, f"{code[:3]} {code[3:]}", code_path)
    assert response.headers["location"] == "/files?page=2"
    assert client.get("/files").status_code == 200


def test_enrolment_needs_the_password_and_a_code_and_ends_other_sessions(portal):
    client, other_client = (portal.create_session_client("lead") for _ in range(2))
    key = read_key(client.get("/account/code"))
    for password, code in (("wrong", compute_code(key)), (PASSWORD, compute_code(key, 20))):
        assert read_key(client.submit_form("/account/code", password=password, code=code)) == key
    assert other_client.get("/files").status_code == 200
    client.submit_form("/account/code", password=PASSWORD, code=compute_code(key))
    assert other_client.get("/files").status_code == 303


def test_repeating_the_password_does_not_reset_the_code_limit(portal, enrolment):
    key, _ = enrolment
    status_codes = [
        submit_code(portal.create_session_client("lead"), compute_code(key, offset)).status_code
        for offset in (20, 20, 20, 20, 20, 1)
    ]
    assert status_codes == [400] * 5 + [429]


@pytest.mark.parametrize("cause", ["no password", "timeout", "new password"])
def test_code_needs_a_recent_and_current_password(portal, enrolment, cause, monkeypatch):
    client = portal.create_session_client(None if cause == "no password" else "lead")
    if cause == "timeout":
        monkeypatch.setattr(accounts, "get_utc_now", lambda: get_utc_now() + timedelta(minutes=11))
    elif cause == "new password":
        accounts.set_password(portal.store, "lee", "some other long words", "test")
    response = submit_code(client, compute_code(enrolment[0], 1))
    assert response.headers["location"].startswith("/sign-in?")
    assert client.get("/files").status_code == 303


def test_required_codes_are_set_up_at_sign_in_and_cannot_be_turned_off(portal):
    set_portal_settings(portal, require_one_time_code=True)
    client = portal.create_session_client("lead")
    assert client.get("/files").status_code == 303
    key = read_key(client.get("/sign-in/code"))
    assert submit_code(client, compute_code(key)).headers["location"] == "/"
    fields = {"password": PASSWORD, "code": compute_code(key, 1)}
    assert client.submit_form("/account/code", **fields).status_code == 409
    set_portal_settings(portal)
    assert client.submit_form("/account/code", **fields).status_code == 303
    assert portal.create_session_client("lead").get("/files").status_code == 200


def test_operator_resets_a_lost_authenticator(portal, enrolment):
    def run_users_command(*arguments):
        arguments = ["users", *arguments, "-w", str(portal.store.workspace.root)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    assert "password and code" in run_users_command("list")
    run_users_command("reset-code", "Lee")
    assert portal.create_session_client("lead").get("/files").status_code == 200
