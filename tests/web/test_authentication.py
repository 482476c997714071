import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from monitoring.cli.main import app
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import Refusal
from monitoring.store import access, users
from monitoring.web import accounts, throttle
from tests.incident_factories import create_store
from tests.web.factories import OTHER_HOSPITAL, PASSWORD, PortalClient, PortalHarness


def test_new_workspace_has_no_users_and_shows_setup_instructions(tmp_path):
    client = PortalHarness(create_store(tmp_path)).create_session_client()
    assert "riskwatch users add" in client.get("/sign-in").text
    assert client.sign_in("admin", "").status_code == 400
    assert client.get("/").status_code == 303


def test_every_page_of_empty_workspace_returns_200(tmp_path):
    portal = PortalHarness(create_store(tmp_path))
    accounts.add_user(portal.store, users.User("olive", users.Role.OPERATOR), PASSWORD, "test")
    session_client = portal.create_session_client("operator")
    token_client = portal.create_token_client("operator")
    for page in ("", "incidents", "hospitals", "hospital?code=A", "reports", "files", "models"):
        assert session_client.get(f"/{page}").status_code == 200, page
    assert "EuroSCORE II" in session_client.get("/calculator").text
    for name in ("incidents", "hospitals", "metrics", "batches", "models"):
        assert token_client.get(f"/api/v1/{name}").json() == [], name


def test_sign_in_normalises_name_and_redirects_to_next_url(portal):
    response = portal.create_session_client().sign_in("Olive ", next="/incidents?all=1")
    assert response.headers["location"] == "/incidents?all=1"
    assert "httponly" in response.headers["set-cookie"].lower()


@pytest.mark.parametrize("next_url", ["//example.org", "https://example.org", "/\\example.org"])
def test_sign_in_rejects_external_redirect(portal, next_url):
    assert portal.create_session_client().sign_in("olive", next=next_url).headers["location"] == "/"


def test_sixth_failed_sign_in_is_rate_limited(portal):
    client = portal.create_session_client()
    assert [client.sign_in("olive", "wrong").status_code for _ in range(6)] == [400] * 5 + [429]
    assert client.sign_in("olive").status_code == 429
    assert client.sign_in("lee").status_code == 303


def test_sign_in_limit_is_shared_with_another_process_and_expires(portal, monkeypatch):
    client = portal.create_session_client()
    assert [client.sign_in("olive", "wrong").status_code for _ in range(5)] == [400] * 5
    script = (
        "import sys; from pathlib import Path;"
        "from tests.web.factories import PortalHarness, Store, Workspace;"
        "portal = PortalHarness(Store(Workspace.open(Path(sys.argv[1]))));"
        "print(portal.create_session_client().sign_in('olive').status_code)"
    )
    command = [sys.executable, "-c", script, portal.store.workspace.root]
    repository_root = Path(__file__).parents[2]
    assert subprocess.check_output(command, cwd=repository_root, text=True).strip() == "429"
    monkeypatch.setattr(throttle, "get_utc_now", lambda: get_utc_now() + timedelta(minutes=16))
    assert client.sign_in("olive").status_code == 303


def test_concurrent_attempts_cannot_exceed_the_limit(portal):
    def attempt_sign_in(_):
        return portal.create_session_client().sign_in("olive", "wrong").status_code

    with ThreadPoolExecutor(8) as executor:
        assert sorted(executor.map(attempt_sign_in, range(8))) == [400] * 5 + [429] * 3


def test_a_password_typed_as_a_name_is_not_logged(portal):
    portal.create_session_client().sign_in("my-secret-password", "")
    with portal.store.begin_read() as db:
        assert access.list_recent_entries(db, 1)[0][2:] == ("unknown", "failed to sign in", "")


def test_form_requires_csrf_token_of_same_session(portal):
    operator = portal.create_session_client("operator")
    path = f"/incidents/{portal.find_incident('task-failed').id}"
    other_session_token = (
        portal.create_session_client()
        .get("/sign-in")
        .text.partition('csrf_token"')[2]
        .split('"')[3]
    )
    for fields in ({}, {"csrf_token": other_session_token}):
        assert operator.post(path, data={"action": "resolved", **fields}).status_code == 400
    assert portal.find_incident("task-failed").state == "open"


@pytest.mark.parametrize("ending", ["sign-out", "password", "removal", "time"])
def test_copied_cookie_is_invalid_after_session_ends(portal, ending, monkeypatch):
    lead = portal.create_session_client("lead")
    cloned_client = PortalClient(portal.app, cookies=dict(lead.cookies), follow_redirects=False)
    assert cloned_client.get("/files").status_code == 200
    if ending == "sign-out":
        lead.submit_form("/sign-out")
    elif ending == "password":
        new_password = "some other long words"
        lead.submit_form("/account", password=PASSWORD, new=new_password, again=new_password)
        assert lead.sign_in("lee", new_password).status_code == 303
    elif ending == "removal":
        accounts.remove_user(portal.store, "lee", "test")
    else:
        monkeypatch.setattr(accounts, "get_utc_now", lambda: get_utc_now() + timedelta(hours=9))
    assert cloned_client.get("/files").status_code == 303


def test_https_sets_secure_cookie_and_hsts(tmp_path):
    portal = PortalHarness(create_store(tmp_path, portal={"url": "https://audit.example.org"}))
    headers = portal.create_session_client().get("/sign-in").headers
    assert headers["set-cookie"].startswith("__Host-")
    assert "secure" in headers["set-cookie"]
    assert "strict-transport-security" in headers


def test_users_and_tokens_are_managed_from_the_command_line(portal):
    def run_users_command(*command_arguments, stdin_text=""):
        arguments = ["users", *command_arguments, "-w", str(portal.store.workspace.root)]
        return CliRunner().invoke(app, arguments, input=stdin_text, catch_exceptions=False)

    with pytest.raises(Refusal, match="12 to 256 characters"):
        run_users_command("add", "zoe", "--role", "operator", stdin_text="short\n")
    with pytest.raises(Refusal, match="needs --hospital"):
        run_users_command("add", "zoe", "--role", "lead", stdin_text=PASSWORD)
    run_users_command(
        "add",
        "Zoe",
        "--role",
        "lead",
        "--hospital",
        OTHER_HOSPITAL.lower(),
        stdin_text=f"{PASSWORD}\r\n",
    )
    assert portal.create_session_client().sign_in("zoe").status_code == 303
    token = run_users_command("token", "zoe").stdout.strip()
    token_client = PortalClient(portal.app, headers={"Authorization": f"Bearer {token}"})
    assert [row["hospital"] for row in token_client.get("/api/v1/hospitals").json()] == [
        OTHER_HOSPITAL
    ]
    database_bytes = b"".join(
        path.read_bytes() for path in portal.store.workspace.root.glob("riskwatch.db*")
    )
    assert token.encode() not in database_bytes
    assert PASSWORD.encode() not in database_bytes
    run_users_command("revoke", "zoe")
    assert token_client.get("/api/v1/hospitals").status_code == 401
