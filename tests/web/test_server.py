import socket
from datetime import timedelta
from unittest import mock

import pytest
import sqlalchemy as sa

from monitoring.alerts import health, watchdog
from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import Refusal
from monitoring.domain.findings.kinds import list_kind_specs
from monitoring.web import server
from monitoring.web.reloading import ConfigReloader
from tests.incident_factories import create_store


def test_port_in_use_error_names_the_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(Refusal, match=f"port {port} .address already in use"):
            server.run_server(create_store(tmp_path), "127.0.0.1", port, print)


@pytest.mark.parametrize(("minutes_up", "alarms"), [(1, 0), (31, 1)])
def test_watchdog_reports_stopped_scheduler_after_grace_period(
    tmp_path, webhook, minutes_up, alarms
):
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    health.record_heartbeat(store, get_utc_now() - timedelta(hours=2))
    with mock.patch.object(server, "time") as clock, mock.patch.object(watchdog, "time", clock):
        clock.monotonic.side_effect = [0, 60 * minutes_up]
        clock.sleep.side_effect = [None, KeyboardInterrupt]
        with pytest.raises(KeyboardInterrupt):
            server._run_watchdog(ConfigReloader(store))
    assert [
        "Monitoring has stopped" in message["title"] for message in webhook.received_messages
    ] == [True] * alarms


def test_watchdog_notifies_on_call_once_per_sustained_database_outage(tmp_path, webhook):
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    outage_schedule, notification_counts = iter("xxxx.xxxxxxx.xxxxx"), []
    working_engine = store.engine
    broken_engine = sa.create_engine(f"sqlite:///{tmp_path}/gone/riskwatch.db")
    reloader = ConfigReloader(store)

    def advance_minute(_):
        notification_counts.append(len(webhook.received_messages))
        reloader.get_store().engine = (
            broken_engine if next(outage_schedule) == "x" else working_engine
        )

    clock = mock.Mock(monotonic=lambda: 0, sleep=advance_minute)
    with mock.patch.object(server, "time", clock), pytest.raises(StopIteration):
        server._run_watchdog(reloader)
    assert "".join(map(str, notification_counts[1:])) == "000000000111111112"
    assert webhook.received_messages[0]["title"] == "[system alarm] The database cannot be used"


def test_every_kind_of_incident_has_guidance_and_a_runbook_entry(portal):
    runbook = portal.create_session_client("on-call").get("/runbook").text
    assert not [spec.name for spec in list_kind_specs() if f'<h2 id="{spec.name}">' not in runbook]
