"""A hung lock holder and a full disk each raise a system alarm."""

import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from monitoring.alerts import health, watchdog
from monitoring.domain.errors import DatabaseError
from monitoring.domain.locks import LockTimeoutError, hold_lock
from monitoring.pipeline import timeouts
from monitoring.pipeline.runner import run_pipeline
from monitoring.store import database
from tests.incident_factories import create_store, list_incidents


def test_database_lock_timeout_notifies_on_call_once(tmp_path, database_url, webhook, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(watchdog, "MAX_WAIT_SECONDS", 0.1)
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    portal_watchdog = watchdog.Watchdog()
    with store.begin_write():
        for _ in range(2):
            with pytest.raises(DatabaseError, match="lock"):
                portal_watchdog.run_checks(store)
    portal_watchdog.run_checks(store)
    assert [message["title"] for message in webhook.received_messages] == [
        "[system alarm] The database cannot be used"
    ]


def test_run_behind_hung_run_raises_alarm_until_one_succeeds(tmp_path, webhook, monkeypatch):
    monkeypatch.setattr(timeouts, "BASE_TIMEOUT", timedelta(seconds=0.1))
    store = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()})
    with hold_lock(store.workspace.private_directory / "run.lock"), pytest.raises(LockTimeoutError):
        run_pipeline(store)
    [message] = webhook.received_messages
    assert "riskwatch run" in message["message"]
    run_pipeline(store)
    assert [incident.state for incident in list_incidents(store)] == ["cleared"]


def test_step_timeout_grows_with_pending_data(tmp_path):
    store = create_store(tmp_path, alerts={"timeout_factor": 2})
    assert timeouts.estimate_step_timeout(store) == timedelta(hours=2)
    with (store.workspace.inbox_directory / "history.csv").open("wb") as file:
        file.truncate(20_000_000)
    assert timeouts.estimate_step_timeout(store) == timedelta(hours=4)


def test_low_disk_space_raises_one_alarm_until_space_is_well_above_minimum(tmp_path, webhook):
    workspace = create_store(tmp_path, alerts={"on_call": webhook.get_route_url()}).workspace
    levels = []
    for free_to_minimum_ratio in (1.5, 0.5, 1.5, 0.5, 4):
        min_gigabytes = shutil.disk_usage(tmp_path).free / 1e9 / free_to_minimum_ratio
        alerts = workspace.settings.alerts.model_copy(update={"min_free_gigabytes": min_gigabytes})
        settings = workspace.settings.model_copy(update={"alerts": alerts})
        store = database.Store(replace(workspace, settings=settings))
        health.run_health_checks(store)
        levels += [check.level for check in health.get_health_checks(store) if check.name == "disk"]
    assert levels == ["warning", "failed", "warning", "failed", "ok"]
    assert [(incident.kind, incident.state) for incident in list_incidents(store)] == [
        ("low-disk-space", "cleared")
    ]
    assert len(webhook.received_messages) == 1
