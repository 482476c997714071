from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from monitoring.alerts import health
from monitoring.domain.clock import get_utc_now
from monitoring.store import batches
from tests.incident_factories import create_store
from tests.web.factories import LEAD_HOSPITAL, PortalHarness, generate_cases


def test_lead_token_returns_only_own_hospital_data(portal):
    token_client = portal.create_token_client("lead")
    (standing,) = token_client.get("/api/v1/hospitals").json()
    due_cases = generate_cases().query("hospital == @LEAD_HOSPITAL and date <= '2018-05-31'")
    assert (standing["verdict"], standing["as_of"]) == ("alarm", "2018-06-30")
    assert (standing["n"], standing["observed"]) == (len(due_cases), due_cases["died"].sum())
    for name in ("metrics", "incidents"):
        assert {row["hospital"] for row in token_client.get(f"/api/v1/{name}").json()} == {
            LEAD_HOSPITAL
        }
    assert token_client.get("/api/v1/metrics?hospital=").json() == []


def test_filters_restrict_results_and_invalid_filter_returns_400(portal):
    token_client = portal.create_token_client("operator")
    rows = token_client.get(
        "/api/v1/metrics?model=risk&metric=oe&hospital=&as_of=2018-04-30"
    ).json()
    assert {(row["as_of"], row["model"], row["metric"], row["hospital"]) for row in rows} == {
        ("2018-04-30", "risk", "oe", "")
    }
    assert token_client.get("/api/v1/incidents?as_of=2017-01-01").json() == []
    error_response = token_client.get("/api/v1/metrics?as_of=soon")
    assert (error_response.status_code, "as_of" in error_response.json()["error"]) == (400, True)


def test_prometheus_can_read_the_metrics(portal):
    families = text_string_to_metric_families(
        portal.create_token_client("on-call").get("/metrics").text
    )
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["riskwatch_open_incidents", "hospital", "alarm"] == 2
    assert values["riskwatch_check_failed", "tasks"] == 1


def test_stale_heartbeat_fails_health_endpoint(tmp_path):
    portal = PortalHarness(create_store(tmp_path))
    health.record_heartbeat(portal.store)
    assert portal.create_session_client().get("/health").status_code == 200
    health.record_heartbeat(portal.store, get_utc_now() - timedelta(hours=1))
    response = portal.create_session_client().get("/health")
    assert (response.status_code, response.json()["checks"]["scheduler"]) == (503, "failed")
    assert portal.create_session_client().get("/health/live").status_code == 200


def test_unhandled_exception_is_logged_without_its_message(portal, monkeypatch, caplog):
    def raise_value_error(*_):
        raise ValueError("Mrs " + "Quince")

    monkeypatch.setattr(batches, "list_batches", raise_value_error)
    response = portal.create_session_client("operator").get("/files")
    assert response.status_code == 500
    assert "ValueError" in caplog.text
    assert "Mrs Quince" not in caplog.text + response.text
