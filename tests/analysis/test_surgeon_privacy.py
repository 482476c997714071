"""Only operators, the hospital's lead and the surgeon see a surgeon's results."""

import shutil
from datetime import timedelta
from unittest import mock

import pytest
from argon2 import PasswordHasher
from typer.testing import CliRunner

from monitoring.alerts import delivery, escalation
from monitoring.alerts.audiences import get_audiences
from monitoring.alerts.incidents import ALARM_REASON
from monitoring.cli.main import app
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import InputError
from monitoring.domain.findings import FindingKind
from monitoring.domain.workspace import Workspace
from monitoring.pipeline.history import load_run_cohort
from monitoring.reports import editions
from monitoring.store import alerts, outbox, runs, views
from monitoring.store.database import Store
from monitoring.store.users import Role, User
from monitoring.web import accounts
from monitoring.web.app import VIEW_MODULES
from monitoring.web.authorization import get_access_policy
from tests.commands import read_export, run_cli
from tests.notification_servers import mailbox  # noqa: F401
from tests.web.factories import PASSWORD, PortalHarness
from tests.web.test_access import extract_response_text

SURGEON = "H01-1"  # has an alarm at H01, and also operates at H02
USERS = [
    User("operator", Role.OPERATOR),
    User("on-call", Role.ON_CALL),
    User("lead", Role.LEAD, "H01"),
    User("second-lead", Role.LEAD, "H02"),
    User("surgeon", Role.SURGEON, surgeon="h01-1"),
    User("colleague", Role.SURGEON, surgeon="H01-2"),
]


def find_incident(store, kind):
    with store.begin_read() as db:
        return next(
            incident
            for incident in alerts.list_incidents(db, open_only=True, hospital="H01")
            if incident.kind == kind
        )


def queue_alarm(store, incident):
    keys = [(incident.id, audience, ALARM_REASON) for audience in get_audiences(incident.finding)]
    with store.begin_write() as db:
        outbox.enqueue_messages(db, keys, get_utc_now())


@pytest.fixture(scope="module")
def store(shared_workspace, tmp_path_factory):
    directory = shutil.copytree(shared_workspace, tmp_path_factory.mktemp("privacy") / "audit")
    store = Store(Workspace.open(directory, f"sqlite:///{directory}/riskwatch.db"))
    queue_alarm(store, find_incident(store, FindingKind.SURGEON_OUTCOMES))
    return store


@pytest.fixture(scope="module")
def clients(store):
    portal, clients = PortalHarness(store), {}
    with mock.patch.object(accounts, "HASHER", PasswordHasher(1, 8, 1)):
        for user in USERS:
            accounts.add_user(store, user, PASSWORD, "test")
            client = clients[user.name] = portal.create_session_client()
            client.sign_in(user.name)
            token = accounts.issue_token(store, user.name, 1, "test")
            client.headers["Authorization"] = f"Bearer {token}"
    return clients


@pytest.mark.parametrize(
    ("path", "readers"),
    [
        ("/incidents/{id}", {"operator", "lead", "surgeon"}),
        ("/api/v1/incidents/{id}", {"operator", "lead", "surgeon"}),
        ("/incidents/{id}/cases", {"operator", "lead"}),
        ("/surgeon?code=H01-1", {"operator", "surgeon"}),
        ("/surgeon/report.pdf?code=H01-1", {"operator", "surgeon"}),
        ("/surgeon?code=H01-2", {"operator", "lead", "colleague"}),
        ("/surgeons", {"operator", "lead", "second-lead"}),
        ("/compare?start=2018-01-01&end=2018-06-30&level=surgeon", {"operator"}),
    ],
)
def test_page_has_only_its_readers(store, clients, path, readers):
    path = path.format(id=find_incident(store, FindingKind.SURGEON_OUTCOMES).id)
    assert {name for name, client in clients.items() if client.get(path).is_success} == readers


@pytest.mark.parametrize("name", ["on-call", "colleague", "second-lead"])
def test_other_users_find_no_trace_of_the_alarm(store, clients, name):
    incident = find_incident(store, FindingKind.SURGEON_OUTCOMES)
    hospital_incident = find_incident(store, FindingKind.WORSE_OUTCOMES)
    paths = ["/incidents?all=1", f"/incidents/{hospital_incident.id}", "/api/v1/incidents"]
    for path in (*paths, "/system", "/hospital", "/surgeon", "/metrics"):
        text = clients[name].get(path).text
        assert SURGEON not in text, path
        assert incident.id not in text, path


def test_surgeon_role_has_only_its_own_routes():
    paths = {
        route.path
        for view in VIEW_MODULES
        for route in view.router.routes
        if Role.SURGEON in get_access_policy(route).roles
    }
    assert paths == {
        *("/", "/account", "/account/code", "/sign-out", "/runbook"),
        *("/surgeon", "/surgeon/report.pdf"),
        *("/incidents", "/incidents/{incident_id}"),
        *("/api/v1/incidents", "/api/v1/incidents/{incident_id}"),
    }


def test_surgeon_sees_no_other_incident_or_surgeon(store, clients):
    client = clients["surgeon"]
    assert [row["surgeon"] for row in client.get("/api/v1/incidents").json()] == [SURGEON]
    assert client.get("/").headers["location"] == "/surgeon"
    incident = find_incident(store, FindingKind.SURGEON_OUTCOMES)
    assert "H01-2" not in client.get(f"/incidents/{incident.id}").text
    assert client.submit_form(f"/incidents/{incident.id}", action="resolved").status_code == 403
    report_text = extract_response_text(client.get("/surgeon/report.pdf"))
    assert "Alarm: more deaths than expected" in report_text


def test_lead_sees_no_result_from_the_surgeons_other_hospital(store, clients):
    standing = read_export(store.workspace.root, "surgeons").query("surgeon == @SURGEON").iloc[-1]
    incident = find_incident(store, FindingKind.SURGEON_OUTCOMES)
    pooled_texts = [f'"num">{standing["n"]:,}<', standing["reason"].partition(",")[0], "H01; H02"]
    assert pooled_texts[0] in clients["operator"].get("/surgeons").text
    assert pooled_texts[1] in clients["operator"].get(f"/surgeon?code={SURGEON}").text
    for path in ("/surgeons", "/hospital", f"/incidents/{incident.id}"):
        page = clients["lead"].get(path).text
        assert SURGEON in page
        assert not any(text in page for text in pooled_texts), path
    case_list = clients["lead"].get(f"/incidents/{incident.id}/cases.csv").text
    assert len(case_list.splitlines()) - 1 == incident.finding.evidence.case_count


def test_hospital_and_surgeon_incidents_link_to_each_other(store, clients):
    ids = [
        find_incident(store, kind).id
        for kind in (FindingKind.SURGEON_OUTCOMES, FindingKind.WORSE_OUTCOMES)
    ]
    pages = [clients["lead"].get(f"/incidents/{incident_id}").text for incident_id in ids]
    assert f"/incidents/{ids[1]}" in pages[0]
    assert f"/incidents/{ids[0]}" in pages[1]
    assert f"Surgeon: {SURGEON}" in pages[1]
    assert "failure to rescue" in pages[1]


def test_edition_names_surgeons_only_in_their_hospitals_explanation(store):
    with store.begin_read() as db:
        run = runs.get_latest_run(db)
    directory = editions.publish_edition(store, run, load_run_cohort(store, run))
    incident_id = find_incident(store, FindingKind.SURGEON_OUTCOMES).id
    texts = {
        path: path.read_text() for path in directory.rglob("*") if path.suffix in (".html", ".csv")
    }
    assert not any(incident_id in text for text in texts.values())
    hospital_files = editions.get_edition(store.workspace, run.id).list_hospital_files("H01")
    paths = {path for path, text in texts.items() if SURGEON in text}
    assert paths < set(hospital_files.values())
    report_text = texts[next(iter(hospital_files.values()))]
    assert f"Surgeon: {SURGEON}" in report_text
    assert "Results by procedure group" in report_text


def test_analysts_views_and_drift_omit_surgeons(store):
    with store.begin_read() as db:
        for name in views.load_view_definitions():
            rows_text = str(db.exec_driver_sql(f"SELECT * FROM {name}").all())
            assert SURGEON not in rows_text, name
            assert "surgeon" not in rows_text.lower(), name
    assert "age" in set(read_export(store.workspace.root, "drift")["variable"])


def test_messages_and_escalations_disclose_nothing(workspace, mailbox, monkeypatch):  # noqa: F811
    for audience in ("OPERATOR", "ESCALATION"):
        monkeypatch.setenv(f"RISKWATCH_ALERTS_{audience}", mailbox.get_route_url(audience))
    store = Store(Workspace.open(workspace))
    incident = find_incident(store, FindingKind.SURGEON_OUTCOMES)
    queue_alarm(store, incident)
    delivery.deliver_messages(store)
    escalation.queue_escalations(store, get_utc_now() + timedelta(days=4))
    delivery.deliver_messages(store)
    texts = [message.as_string().lower() for message in mailbox.received_messages]
    assert len(texts) == 2
    for text in texts:
        assert incident.id.lower() in text
        assert not any(word in text for word in ("h01", "surgeon", "deaths"))


def test_command_writes_the_private_report(shared_workspace, tmp_path):
    run_cli("surgeon", SURGEON, "-w", shared_workspace, "--out", tmp_path / "report.html")
    assert "Evidence over time (CUSUM)" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="no results for the surgeon"):
        run_cli("surgeon", "X", "-w", shared_workspace, "--out", tmp_path / "other.html")


def test_surgeon_account_needs_a_code(workspace):
    arguments = ["users", "add", "kim", "--role", "surgeon", "-w", str(workspace)]
    assert "needs --surgeon" in str(CliRunner().invoke(app, arguments, PASSWORD).exception)
    assert CliRunner().invoke(app, [*arguments, "--surgeon", SURGEON], PASSWORD).exit_code == 0
    assert SURGEON in run_cli("users", "list", "-w", workspace).stdout
