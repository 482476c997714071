"""Messages, as the mail, PagerDuty and Teams receivers see them."""

import json
from datetime import date, timedelta

import pytest
from aiosmtpd.smtp import AuthResult
from apprise.plugins import pagerduty
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from monitoring.alerts import health, outage
from monitoring.alerts.delivery import deliver_messages
from monitoring.alerts.notifications import escape_markdown
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.clock import get_utc_now
from monitoring.store.alerts import IncidentAction
from tests.incident_factories import create_store, list_incidents, make_finding, record_monthly_run
from tests.notification_servers import FakePagerDutyServer, FakeWebhookServer, create_tls_context

PAGER_ROUTE = f"pagerduty://{'k' * 32}@unused"


@pytest.fixture
def pager(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakePagerDutyServer().serve_in_background() as server:
        url = f"http://127.0.0.1:{server.server_port}/v2/enqueue"
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", url)
        yield server


def raise_model_alarm(directory, route, **settings):
    store = create_store(directory, alerts={"operator": route}, **settings)
    record_monthly_run(store, 1, make_finding("model"), live=True)
    return store


def respond_to_alarm(store, action, **options):
    apply_incident_action(store, list_incidents(store)[0].id, action, "ann", **options)
    deliver_messages(store)


@pytest.mark.parametrize("dead_field", ["to", "cc", "bcc"])
def test_dead_mail_address_causes_no_repeat_to_other_recipients(tmp_path, mailbox, dead_field):
    recipients = {"to": "a@example.org", "cc": "b@example.org", "bcc": "c@example.org"}
    recipients[dead_field] += ",dead@example.org"
    query = "&".join(f"{name}={addresses}" for name, addresses in recipients.items())
    store = raise_model_alarm(
        tmp_path, f"mailto://127.0.0.1:{mailbox.port}?from=r@example.org&{query}"
    )
    mailbox.dead_addresses = {"dead@example.org"}
    for _ in range(4):
        deliver_messages(store, skip_backoff=True)
    assert list_incidents(store)[-1].kind == "undelivered"
    mailbox.dead_addresses = set()
    assert deliver_messages(store, skip_backoff=True).sent_count == 1
    assert sorted(mail["To"] for mail in mailbox.received_messages) == [
        f"{name}@example.org" for name in ("a", "b", "c", "dead")
    ]


@pytest.mark.parametrize(
    ("has_tls", "options", "expected_logins"),
    [(False, "", []), (True, "", ["encrypted"]), (False, "&mode=insecure", ["plain"])],
)
def test_mail_password_needs_tls_by_default(
    tmp_path, mailbox, monkeypatch, has_tls, options, expected_logins
):
    logins = []

    def record_login(server, session, *_):
        logins.append("encrypted" if session.ssl else "plain")
        return AuthResult(success=True)

    tls_context, certificate_path = create_tls_context(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    mailbox.stop()
    mailbox.start(
        authenticator=record_login,
        auth_require_tls=False,
        tls_context=tls_context if has_tls else None,
    )
    route = mailbox.get_route_url("audit").replace("//", "//ann:s3cret@") + options
    deliver_messages(raise_model_alarm(tmp_path / "audit", route))
    assert logins == expected_logins
    assert len(mailbox.received_messages) == len(expected_logins)


@pytest.mark.parametrize(
    "route", ["msteams://a/s3cret/c", "s3cret", "mailto://127.0.0.1?to=s3cret"]
)
def test_unusable_route_fails_health_check_without_being_shown(tmp_path, webhook, route):
    store = create_store(tmp_path, alerts={"leads": {"A": [webhook.get_route_url(), route]}})
    [check] = [check for check in health.get_health_checks(store) if check.name == "routes"]
    assert check.level == "failed"
    assert "route 2 of the lead of A" in check.detail
    assert "s3cret" not in check.detail


def test_pager_gets_one_alert_per_incident_within_its_limits(tmp_path, pager):
    store = create_store(
        tmp_path, alerts={"operator": PAGER_ROUTE}, hospitals={"A": {"name": "St Anne " * 200}}
    )
    record_monthly_run(store, 1, make_finding(), make_finding("model"), live=True)
    deliver_messages(store)
    deliver_messages(store, now=get_utc_now() + timedelta(hours=73))  # escalates both
    severities = [event["payload"]["severity"] for event in pager.received_messages]
    assert severities == ["critical", "error"] * 2
    assert list(pager.states_by_dedup_key.values()) == ["trigger"] * 2
    assert "31 deaths" in pager.received_messages[0]["payload"]["custom_details"]["details"]


def test_pager_alert_follows_its_incident_through_an_outage(tmp_path, database_url, pager):
    store = raise_model_alarm(tmp_path, PAGER_ROUTE)
    deliver_messages(store)
    respond_to_alarm(store, IncidentAction.ACKNOWLEDGED)
    pager.status_code = 500
    respond_to_alarm(store, IncidentAction.RESOLVED)
    assert list(pager.states_by_dedup_key.values()) == ["acknowledge"]
    pager.status_code = 200
    for _ in range(2):
        deliver_messages(store)
    assert list(pager.states_by_dedup_key.values()) == ["resolve"]
    assert len(pager.received_messages) == 3


def test_pager_alert_reopens_after_a_silence(tmp_path, pager):
    store = raise_model_alarm(tmp_path, PAGER_ROUTE)
    deliver_messages(store)
    respond_to_alarm(store, IncidentAction.SILENCED, until=date.today() + timedelta(days=3))
    assert list(pager.states_by_dedup_key.values()) == ["resolve"]
    deliver_messages(store, now=get_utc_now() + timedelta(days=5))
    assert list(pager.states_by_dedup_key.values()) == ["trigger"]


def test_pager_alert_for_database_outage_resolves_on_recovery(tmp_path, pager):
    workspace = create_store(tmp_path, alerts={"on_call": PAGER_ROUTE}).workspace
    notifier = outage.OutageNotifier()
    for _ in range(outage.FAILURES_BEFORE_ALARM + 2):
        notifier.record_failure(workspace)
    notifier.record_recovery(workspace)
    assert [event["event_action"] for event in pager.received_messages] == ["trigger", "resolve"]
    assert list(pager.states_by_dedup_key.values()) == ["resolve"]


def test_teams_card_has_working_links_and_no_injected_markup(tmp_path, monkeypatch):
    tls_context, certificate_path = create_tls_context(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate_path))
    server = FakeWebhookServer()
    server.socket = tls_context.wrap_socket(server.socket, server_side=True)
    route = f"workflows://127.0.0.1:{server.server_port}/workflow/signature"
    portal_url = "https://risk-watch.example.org"
    store = create_store(tmp_path / "audit", alerts={"operator": route}, portal={"url": portal_url})
    summary = "O/E of lv_function is 1.9 (1.3-2.7). <at>ann</at> [x](https://example.org)"
    record_monthly_run(store, 1, make_finding("model", summary=summary), live=True)
    with server.serve_in_background():
        deliver_messages(store)
    [message] = server.received_messages
    card = message["attachments"][0]["content"]
    title, body = (block["text"] for block in card["body"])
    assert len(json.dumps(message)) < 28_000
    assert "entities" not in card["msteams"]
    assert title.startswith("[model alarm] ")
    assert body.startswith("O/E of lv_function is 1.9 (1.3-2.7).")
    [paragraphs] = MarkdownIt().parseInline(body)
    assert [token.attrs["href"] for token in paragraphs.children if token.type == "link_open"] == [
        f"{portal_url}/incidents/{list_incidents(store)[0].id}",
        f"{portal_url}/runbook#calibration",
    ]


@given(st.text(alphabet="a1 *_`~[]()<>\\:/!", max_size=20))
def test_escaped_text_renders_as_itself(text):
    [paragraph] = MarkdownIt().parseInline(escape_markdown(f"a{text}a"))
    assert [(token.type, token.content) for token in paragraph.children] == [("text", f"a{text}a")]
