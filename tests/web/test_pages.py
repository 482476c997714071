import re
from datetime import date

import pytest

from monitoring.alerts.incidents import report_finding
from monitoring.domain.findings import Scope
from monitoring.store.alerts import IncidentAction, IncidentEvent, add_incidents
from tests.incident_factories import list_incidents, make_finding
from tests.web.factories import AS_OF, LEAD_HOSPITAL, make_submission, submit_cases


def test_hospital_page_banner_shows_open_alarms(portal):
    operator = portal.create_session_client("operator")

    def fetch_hospital_page():
        return operator.get("/hospital?code=C").text

    assert "need checking" not in fetch_hospital_page()
    assert "check data" not in operator.get("/hospitals").text
    report_finding(portal.store, make_finding("data", hospital="C"), AS_OF)
    assert 'data-incomplete">As expected; check data<' in operator.get("/hospitals").text
    assert ", but your data need checking</h2>" in fetch_hospital_page()
    assert 'class="verdict data-incomplete"' in fetch_hospital_page()
    report_finding(portal.store, make_finding(hospital="C"), AS_OF)
    assert "<h2>Alarm of 30 June 2018 is still open</h2>" in fetch_hospital_page()
    assert operator.get("/hospitals").text.count("Alarm still open") == 1


def test_data_incident_says_when_corrections_await_a_run(portal):
    on_call, notice = portal.create_session_client("on-call"), "since the latest run. The next run"
    path = f"/incidents/{portal.find_incident('missing-values', LEAD_HOSPITAL).id}"
    submit_cases(portal.store, make_submission("C"), "other.csv")
    assert notice not in on_call.get(path).text
    submit_cases(portal.store, make_submission(), "july.csv")
    assert notice in on_call.get(path).text


def test_overview_shows_reply_until_operator_responds(portal):
    operator = portal.create_session_client("operator")
    path = f"/incidents/{portal.find_incident('worse-outcomes', LEAD_HOSPITAL).id}"
    portal.create_session_client("lead").submit_form(
        path, action="replied", note="The records are right."
    )
    assert f'<strong>lee</strong> has replied to <a href="{path}">' in operator.get("/").text
    operator.submit_form(path, action="acknowledged")
    assert "has replied" not in operator.get("/").text


@pytest.mark.parametrize(("role", "causes"), [("operator", "SHHDD"), ("on-call", "SDDHH")])
def test_incident_list_is_sorted_by_priority_for_each_role(portal, role, causes):
    cause_prefixes = re.findall(
        r'href="/incidents/([SHD])-', portal.create_session_client(role).get("/incidents").text
    )
    assert "".join(cause_prefixes).startswith(causes)


@pytest.mark.parametrize(
    ("role", "is_visible"), [("operator", True), ("lead", True), ("on-call", False)]
)
def test_surgeon_incident_is_hidden_from_on_call(portal, role, is_visible):
    scope = Scope.for_surgeon("S1")
    report_finding(portal.store, make_finding(scope=scope, surgeon_hospital=LEAD_HOSPITAL), AS_OF)
    [incident] = list_incidents(portal.store, scope=scope)
    client = portal.create_session_client(role)
    assert client.get(f"/incidents/{incident.id}").status_code == (200 if is_visible else 404)
    assert (incident.id in client.get("/incidents").text) == is_visible
    api_response = portal.create_token_client(role).get("/api/v1/incidents")
    assert (incident.id in api_response.text) == is_visible


@pytest.mark.parametrize(
    ("cause", "kind", "chart_title"),
    [
        ("model", "calibration", "Observed ÷ expected of risk"),
        ("data", "submission", "Cases received for each month"),
        ("case_mix", "case-mix", "Drift of all inputs together"),
    ],
)
def test_incident_page_has_the_chart_of_its_cause(portal, cause, kind, chart_title):
    finding = make_finding(cause, kind=kind, model="risk", hospital="", since=date(2018, 3, 1))
    with portal.store.begin_write() as db:
        event = IncidentEvent("X-1", IncidentAction.FOUND, AS_OF, 1, finding)
        add_incidents(db, {"X-1": finding}, [event], is_monitored=True)
    page = portal.create_session_client("operator").get("/incidents/X-1").text
    assert f'role="img" aria-label="{chart_title}' in page
