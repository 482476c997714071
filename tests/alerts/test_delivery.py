import logging
import subprocess
import sys
from datetime import date, timedelta

import pytest

from monitoring.alerts import health
from monitoring.alerts.delivery import deliver_messages
from monitoring.alerts.routes import Route
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.clock import get_utc_now
from monitoring.store.alerts import IncidentAction
from tests.incident_factories import create_store, list_incidents, make_finding, record_monthly_run


def get_future_time(**interval):
    return get_utc_now() + timedelta(**interval)


def get_health_levels(store, now=None):
    return {check.name: check.level for check in health.get_health_checks(store, now)}


def test_alarm_is_delivered_once_by_mail_and_webhook(tmp_path, database_url, mailbox, webhook):
    routes = {
        "operator": [mailbox.get_route_url("audit"), webhook.get_route_url()],
        "on_call": mailbox.get_route_url("on-call"),
        "leads": {"A": mailbox.get_route_url("lead-a"), "B": mailbox.get_route_url("lead-b")},
    }
    store = create_store(tmp_path, alerts=routes)
    for month in (1, 2):
        record_monthly_run(
            store, month, make_finding(), make_finding(severity="watch", hospital="B"), live=True
        )
        deliver_messages(store)
    assert [mail["To"] for mail in mailbox.received_messages] == [
        "audit@example.org",
        "lead-a@example.org",
    ]
    (payload,) = webhook.received_messages
    incident_id = list_incidents(store)[0].id
    assert (
        payload["title"]
        == f"[hospital alarm] Outcomes worse than expected: A, death ({incident_id})"
    )
    links = [f"/incidents/{incident_id}", "/runbook#worse-outcomes"]
    for expected_text in ["31 deaths", "Expected: 16.2", "Likely cause", "First step", *links]:
        assert expected_text in payload["message"]
        assert expected_text in mailbox.received_messages[0].get_body(["plain"]).get_content()


def test_failed_route_is_retried_without_duplicates_on_other_routes(tmp_path, mailbox, webhook):
    store = create_store(
        tmp_path, alerts={"operator": [mailbox.get_route_url("audit"), webhook.get_route_url()]}
    )
    mailbox.stop()
    record_monthly_run(store, 1, make_finding("model"), live=True)
    assert deliver_messages(store) == (1, 1, 1)
    assert get_health_levels(store)["delivery"] == "failed"
    mailbox.start()
    assert deliver_messages(store) == (0, 0, 1)
    assert deliver_messages(store, now=get_future_time(minutes=2)) == (1, 0, 0)
    assert (len(mailbox.received_messages), len(webhook.received_messages)) == (1, 1)
    assert get_health_levels(store)["delivery"] == "ok"


def test_repeated_delivery_failure_opens_system_alarm_until_recovery(tmp_path, mailbox, webhook):
    routes = {"operator": webhook.get_route_url(), "on_call": mailbox.get_route_url("on-call")}
    store = create_store(tmp_path, alerts=routes)
    webhook.status_code = 500
    record_monthly_run(store, 1, make_finding("model"), live=True)
    for _ in range(4):
        deliver_messages(store, skip_backoff=True)
    assert ["not getting through" in mail["Subject"] for mail in mailbox.received_messages] == [
        True
    ]
    webhook.status_code = 200
    deliver_messages(store, skip_backoff=True)
    assert [incident.state for incident in list_incidents(store)] == ["open", "cleared"]
    assert len(webhook.received_messages) == 1


@pytest.mark.parametrize(
    ("routes", "variable"), [({}, "RISKWATCH_ALERTS_OPERATOR"), ({"operator": "env:HOOK"}, "HOOK")]
)
def test_unrouted_alarm_stays_pending_and_fails_health_check(
    tmp_path, webhook, monkeypatch, routes, variable
):
    store = create_store(tmp_path, alerts=routes)
    record_monthly_run(store, 1, make_finding("model"), live=True)
    assert deliver_messages(store) == (0, 0, 1)
    expected_detail = "undelivered messages: 1 with no route; set one for operator"
    assert ("delivery", "failed", expected_detail) in health.get_health_checks(store)
    monkeypatch.setenv(variable, webhook.get_route_url())
    assert deliver_messages(store) == (1, 0, 0)


def test_route_shared_by_audiences_receives_one_message(tmp_path, webhook):
    routes = {"operator": webhook.get_route_url(), "leads": {"A": webhook.get_route_url()}}
    store = create_store(tmp_path, alerts=routes)
    record_monthly_run(store, 1, make_finding(), live=True)
    assert deliver_messages(store) == (1, 0, 0)


def test_concurrent_process_skips_claimed_message(tmp_path, database_url, webhook):
    store = create_store(tmp_path, alerts={"operator": webhook.get_route_url() + "?rto=60"})
    record_monthly_run(store, 1, make_finding("model"), live=True)
    command = [sys.executable, "-m", "monitoring", "alerts", "deliver", "-w", tmp_path]
    concurrent_outputs = []
    webhook.on_request = lambda: concurrent_outputs.append(
        subprocess.check_output(command, text=True)
    )
    deliver_messages(store)
    assert concurrent_outputs == ["Sent: 0. Failed: 0. Still waiting: 1.\n"]
    assert len(webhook.received_messages) == 1


def test_message_is_resent_after_claim_expires(tmp_path, webhook, monkeypatch):
    store = create_store(tmp_path, alerts={"operator": webhook.get_route_url()})
    record_monthly_run(store, 1, make_finding("model"), live=True)
    with monkeypatch.context() as patch:
        patch.setattr(Route, "send_message", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            deliver_messages(store)
    assert deliver_messages(store, now=get_future_time(minutes=6)) == (1, 0, 0)


def test_only_unacknowledged_alarm_escalates_and_only_once(tmp_path, webhook):
    routes = {
        "operator": webhook.get_route_url("audit"),
        "escalation": webhook.get_route_url("chair"),
    }
    store = create_store(tmp_path, alerts=routes)
    record_monthly_run(
        store, 1, make_finding("model", model="a"), make_finding("model", model="b"), live=True
    )
    deliver_messages(store)
    acknowledged_incident, unacknowledged_incident = list_incidents(store)
    apply_incident_action(store, acknowledged_incident.id, IncidentAction.ACKNOWLEDGED, "ann")
    assert [
        deliver_messages(store, now=get_future_time(hours=hours)).sent_count
        for hours in (71, 73, 500)
    ] == [0, 1, 0]
    assert webhook.received_messages[-1]["path"] == "/chair"
    assert "unanswered" in webhook.received_messages[-1]["title"]
    assert unacknowledged_incident.id in webhook.received_messages[-1]["title"]


@pytest.mark.parametrize("is_notified", [False, True])
def test_silenced_alarm_is_sent_once_when_silence_expires(tmp_path, webhook, is_notified):
    store = create_store(tmp_path, alerts={"operator": webhook.get_route_url()})
    record_monthly_run(store, 1, make_finding("model"), live=True)
    if is_notified:
        deliver_messages(store)
    until = date.today() + timedelta(days=10)
    apply_incident_action(
        store, list_incidents(store)[0].id, IncidentAction.SILENCED, "ann", until=until
    )
    assert [
        deliver_messages(store, now=get_future_time(days=days)).sent_count
        for days in (0, 9, 12, 13)
    ] == [0, 0, 1, 0]


def test_pending_message_is_dropped_when_alarm_is_resolved(tmp_path):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding("model"), live=True)
    apply_incident_action(store, list_incidents(store)[0].id, IncidentAction.RESOLVED, "ann")
    assert deliver_messages(store) == (0, 0, 0)


def test_hospital_name_cannot_inject_mail_headers_or_html(tmp_path, mailbox):
    name = "<b>St Anne’s</b>\r\nBcc: other@example.org"
    routes = {"operator": mailbox.get_route_url("audit")}
    store = create_store(tmp_path, alerts=routes, hospitals={"A": {"name": name}})
    record_monthly_run(store, 1, make_finding(summary=f"{name} differs."), live=True)
    deliver_messages(store)
    (mail,) = mailbox.received_messages
    assert mail["Bcc"] is None
    assert "<b>St Anne’s</b> Bcc" in mail["Subject"]
    assert not [
        part for part in mail.walk() if part.get_content_subtype() == "html" and "<b>" in str(part)
    ]


def test_routes_are_never_stored_logged_or_shown(tmp_path, webhook, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    store = create_store(
        tmp_path, alerts={"operator": [webhook.get_route_url("s3cret"), "unknown://s3cret"]}
    )
    record_monthly_run(store, 1, make_finding("model"), live=True)
    assert deliver_messages(store) == (1, 1, 1)
    outputs = [
        caplog.text,
        *capfd.readouterr(),
        repr(store.workspace),
        repr(health.get_health_checks(store)),
    ]
    assert not [text for text in outputs if "s3cret" in text]
    assert not [path for path in tmp_path.glob("*.db*") if b"s3cret" in path.read_bytes()]


def test_missing_heartbeat_opens_alarm_until_next_heartbeat(tmp_path, webhook):
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    assert get_health_levels(store)["scheduler"] == "warning"
    health.record_heartbeat(store)
    assert get_health_levels(store)["scheduler"] == "ok"
    assert get_health_levels(store, get_future_time(minutes=31))["scheduler"] == "failed"
    health.run_health_checks(store, get_future_time(minutes=31))
    health.record_heartbeat(store, get_future_time(minutes=40))
    assert [(incident.subject, incident.state) for incident in list_incidents(store)] == [
        ("scheduler", "cleared")
    ]
    assert len(webhook.received_messages) == 1


def test_overdue_check_uses_finish_time_not_as_of_date(tmp_path):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, live=True)
    health.record_heartbeat(store, get_future_time(days=34))
    assert list_incidents(store) == []
    health.record_heartbeat(store, get_future_time(days=36))
    assert [(incident.kind, incident.subject) for incident in list_incidents(store)] == [
        ("run-overdue", "runs")
    ]


def test_task_failure_notifies_on_call_once_and_clears_on_success(tmp_path, webhook):
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    health.report_task_failure(store, "monitor.run")
    health.report_task_failure(store, "monitor.run")
    assert (get_health_levels(store)["tasks"], len(webhook.received_messages)) == ("failed", 1)
    health.clear_task_failure(store, "monitor.run")
    assert get_health_levels(store)["tasks"] == "ok"


@pytest.mark.parametrize("on_call", ["down", "not set"])
def test_alarm_with_unreachable_owner_escalates(tmp_path, mailbox, webhook, on_call):
    routes = {"on_call": mailbox.get_route_url("on-call")} if on_call == "down" else {}
    store = create_store(tmp_path, alerts=routes | {"operator": webhook.get_route_url()})
    mailbox.stop()
    health.report_task_failure(store, "monitor.run")
    assert [
        deliver_messages(store, now=get_future_time(hours=hours)).sent_count for hours in (3, 5)
    ] == [0, 1]
    assert "unanswered] Task failed" in webhook.received_messages[0]["title"]


def test_routes_configured_late_receive_alarm_without_escalation(tmp_path, webhook, monkeypatch):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding("model"), live=True)
    deliver_messages(store, now=get_future_time(days=10))
    for audience in ("OPERATOR", "ESCALATION"):
        monkeypatch.setenv(f"RISKWATCH_ALERTS_{audience}", webhook.get_route_url(audience))
    deliver_messages(store, now=get_future_time(days=11))
    assert [payload["path"] for payload in webhook.received_messages] == ["/OPERATOR"]


def test_escalated_alarm_is_not_resent_to_new_escalation_route(tmp_path, webhook, monkeypatch):
    store = create_store(tmp_path, alerts={"operator": webhook.get_route_url()})
    record_monthly_run(store, 1, make_finding("model"), live=True)
    assert [
        deliver_messages(store, now=get_future_time(hours=hours)).sent_count for hours in (0, 73)
    ] == [1, 1]
    monkeypatch.setenv("RISKWATCH_ALERTS_ESCALATION", webhook.get_route_url("chair"))
    assert deliver_messages(store, now=get_future_time(hours=74)).sent_count == 0


def test_failing_route_alarm_is_not_delayed_by_queue_length(tmp_path, webhook):
    store = create_store(tmp_path, alerts={"operator": webhook.get_route_url()})
    webhook.status_code = 500
    record_monthly_run(
        store, 1, *(make_finding("model", model=name) for name in "abcde"), live=True
    )
    for _ in range(3):
        deliver_messages(store)
    assert list_incidents(store)[-1].kind == "undelivered"
