"""Reopening an incident, and ending a silence."""

from datetime import date, timedelta

import pytest

from monitoring.alerts.delivery import deliver_messages
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.errors import Refusal
from monitoring.store import alerts
from monitoring.store.alerts import IncidentAction
from tests.incident_factories import create_store, list_incidents, make_finding, record_monthly_run
from tests.notification_servers import webhook  # noqa: F401


@pytest.fixture
def store(tmp_path, webhook):  # noqa: F811
    store = create_store(tmp_path, alerts={"operator": [webhook.get_route_url()]})
    record_monthly_run(store, 1, make_finding(), live=True)
    deliver_messages(store)
    return store


def apply_action(store, action, until=None):
    incident_id = list_incidents(store)[0].id
    return apply_incident_action(store, incident_id, IncidentAction(action), "ann", "Why.", until)


def get_restart_dates(store, run_id=None):
    with store.begin_read() as db:
        return list(alerts.get_restart_dates(db, run_id).values())


def test_reopening_cancels_the_restart_and_keeps_past_states(store):
    apply_action(store, "resolved")
    closed_run = record_monthly_run(store, 2)
    assert apply_action(store, "reopened").closed is None
    assert get_restart_dates(store) == []
    assert get_restart_dates(store, closed_run.id) == [date(2017, 1, 31)]
    assert list_incidents(store, run_id=closed_run.id)[0].state == "resolved"
    record_monthly_run(store, 3, make_finding())
    [incident] = list_incidents(store, open_only=True)
    assert (len(list_incidents(store)), incident.last_seen) == (1, date(2017, 3, 31))
    assert apply_action(store, "resolved").closed == date(2017, 3, 31)
    assert get_restart_dates(store) == [date(2017, 3, 31)]
    with store.begin_read() as db:
        rows = db.exec_driver_sql("SELECT state, closed FROM analyst_alerts").all()
    assert rows == [("resolved", "2017-03-31")]


def test_incident_with_an_open_successor_cannot_be_reopened(store):
    with pytest.raises(Refusal, match="only a resolved one"):
        apply_action(store, "reopened")
    apply_action(store, "resolved")
    record_monthly_run(store, 2, make_finding())
    with pytest.raises(Refusal, match=f"{list_incidents(store)[1].id} is open"):
        apply_action(store, "reopened")


def test_each_reversal_notifies_the_owner_once(store, webhook):  # noqa: F811
    apply_action(store, "silenced", date.today() + timedelta(days=9))
    for action in ("unsilenced", "resolved", "reopened", "resolved", "reopened"):
        apply_action(store, action)
        deliver_messages(store)
    assert [message["title"].partition("]")[0] for message in webhook.received_messages] == [
        "[hospital alarm",
        "[hospital alarm, silence ended",
        "[hospital alarm, reopened",
        "[hospital alarm, reopened (2)",
    ]
