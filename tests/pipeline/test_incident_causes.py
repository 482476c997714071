"""Late files, corrections and late deaths, through the real commands."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.reporting_delay import compute_ages
from monitoring.domain.workspace import Workspace
from monitoring.intake import decisions
from monitoring.pipeline.history import load_run_cohort
from monitoring.store import alerts, models, outbox, runs
from monitoring.store.database import Store
from tests.commands import read_export
from tests.pipeline.factories import create_workspace, make_history, run_monitoring


def get_alarm(store, kind):
    with store.begin_read() as db:
        incidents = alerts.list_incidents(db)
    (incident,) = (item for item in incidents if item.kind == kind and item.alarmed)
    return incident


def test_late_file_closes_its_alarm_at_next_run_and_stops_its_messages(tmp_path):
    directory, cases = create_workspace(tmp_path), make_history(end="2017-04-30", case_count=4000)
    is_late = (cases["site"] == "A") & cases["day"].str.startswith("2017-02")
    run_monitoring(directory, "2017-04-30", cases[~is_late])
    store = Store(Workspace.open(directory))
    assert get_alarm(store, "submission").state == "open"

    run_monitoring(directory, "2017-05-01", cases[is_late])
    incident, note = get_alarm(store, "submission"), f"{is_late.sum()} cases for February 2017"
    assert (incident.state, incident.closed) == ("cleared", date(2017, 5, 1))
    assert note in " ".join(read_export(directory, "alerts")["summary"])
    with store.begin_read() as db:
        assert note in alerts.list_incident_events(db, incident.id)[-1].note
        assert incident.id not in {item.incident for item in outbox.list_pending_messages(db)}
        query = f"SELECT summary FROM analyst_alerts WHERE id = '{incident.id}'"
        assert db.exec_driver_sql(query).scalar() == incident.summary


def test_hospital_alarm_gives_current_counts_after_correction(tmp_path):
    directory, cases = create_workspace(tmp_path), make_history(end="2017-04-30", case_count=4000)
    is_wrong = (cases["site"] == "A") & (cases["day"] >= "2017-01") & (cases.index % 3 == 0)
    run_monitoring(directory, "2017-04-30", cases.assign(died=cases["died"].mask(is_wrong, 1)))
    store = Store(Workspace.open(directory))
    since = str(get_alarm(store, "worse-outcomes").since)

    run_monitoring(directory, "2017-05-01", cases[is_wrong])
    decisions.confirm_held_rows(store, 2, date(2017, 5, 1), "operator")
    run_monitoring(directory, "2017-05-02")
    run_monitoring(directory, "2017-05-03")
    incident = get_alarm(store, "worse-outcomes")
    deaths = cases["died"][(cases["site"] == "A") & cases["day"].between(since, "2017-03-31")]
    assert incident.state == "open"
    assert f"now {deaths.sum()} events in {len(deaths)} cases" in incident.summary
    with store.begin_read() as db:
        actions = [event.action for event in alerts.list_incident_events(db, incident.id)]
    assert actions.count("revised") == 1


def hide_late_deaths(cases, as_of):
    """Return the cases up to `as_of`. Half of the deaths are reported 60 days after follow-up."""
    age_days = (pd.Timestamp(as_of) - pd.to_datetime(cases["day"])).dt.days
    is_late = (cases.index % 2 == 0) & (age_days < 91)
    return cases.assign(died=cases["died"].mask(is_late & (cases["died"] == 1)))[age_days >= 0]


def test_history_whose_newest_deaths_are_late_gives_no_candidate(tmp_path):
    directory = create_workspace(tmp_path, retraining={"automatic_promotion": True})
    cases = hide_late_deaths(make_history(end="2017-06-30", case_count=20_000), "2017-06-30")
    run_monitoring(directory, "2017-06-30", cases.fillna({"died": 0}))
    with Store(Workspace.open(directory)).begin_read() as db:
        (incident,) = (item for item in alerts.list_incidents(db) if item.cause == "model")
        decisions = models.list_decisions(db)
    assert incident.severity == "watch"
    assert "may still be arriving" in incident.summary
    assert [decision.candidate for decision in decisions] == [None] * len(decisions) != []


def test_reporting_delay_is_measured_from_live_runs(tmp_path):
    directory, cases = create_workspace(tmp_path), make_history(end="2017-10-31", case_count=6000)
    store = Store(Workspace.open(directory))
    for as_of in ("2017-01-31", "2017-02-28", "2017-03-31", "2017-10-31"):
        run_monitoring(directory, as_of, hide_late_deaths(cases, as_of))
    with store.begin_read() as db:
        cohort = load_run_cohort(store, runs.get_latest_run(db))
    ages = compute_ages(cohort.day, cohort.as_of, 30)
    completeness = np.array([cohort.get_completeness("death")[ages == age][0] for age in range(4)])
    assert completeness == pytest.approx([0.55, 0.55, 1, 1], abs=0.15)
