"""An audit with declared complications, from the file to the incident's messages and pages."""

from datetime import date

import numpy as np
import pandas as pd

from monitoring.alerts.incidents import ALARM_REASON, NEW_EVIDENCE_REASON
from monitoring.cli.common import open_store
from monitoring.domain.findings import Finding, Scope, Severity
from monitoring.store import outbox
from monitoring.surveillance.monitors.complications import MORE_COMPLICATIONS, ComplicationEvidence
from monitoring.web.case_lists import build_case_list
from tests.commands import read_export, run_cli
from tests.incident_factories import create_store, list_incidents, make_finding, record_monthly_run
from tests.pipeline.factories import COLUMN_OPTIONS, make_history

COMPLICATION_ALARM = Finding(
    MORE_COMPLICATIONS.name,
    Severity.ALARM,
    "More complications.",
    Scope.for_hospital("A"),
    outcome="death",
    evidence=ComplicationEvidence(complication_count=40, expected_complications=20),
)


def list_message_reasons(store):
    [incident] = list_incidents(store)
    with store.begin_read() as db:
        return sorted(message.reason for message in outbox.list_incident_messages(db, incident.id))


def test_complication_alarm_is_stored_charted_and_not_shown_as_excess_deaths(tmp_path):
    cases, rng = make_history(end="2017-05-31", case_count=4000), np.random.default_rng(0)
    is_affected = (cases["site"] == "B") & (cases["day"] >= "2017-01")
    # Deaths at exactly 1.4 times the expected count support the rise, but cannot alarm alone.
    cumulative_deaths = np.floor((cases["risk"] * 1.4 * is_affected).cumsum())
    cases["died"] = cases["died"].mask(is_affected, (cumulative_deaths.diff() > 0) * 1)
    cases["bled"] = pd.array(rng.random(len(cases)) < np.where(is_affected, 0.4, 0.14), "Int64")
    cases.to_csv(tmp_path / "cases.csv", index=False)
    directory = tmp_path / "audit"
    options = "--risk", "risk", "--complications", "bled", "--monitor-from", "2017-01-01"
    run_cli("audit", tmp_path / "cases.csv", *COLUMN_OPTIONS, *options, "-w", directory)

    store = open_store(directory)
    [incident] = [incident for incident in list_incidents(store) if incident.alarmed]
    assert (incident.kind, incident.hospital) == ("more-complications", "B")
    assert incident.since == date(2017, 1, 1)
    assert "alarm" not in set(read_export(directory, "standings")["verdict"])
    assert len(build_case_list(store, incident).table) == is_affected.sum()
    [report] = directory.glob("reports/2017-*/hospitals/B/B.html")
    assert "Alarm: more complications recorded" in report.read_text()
    assert "With complications (early evidence)" in report.read_text()


def test_later_excess_of_deaths_is_sent_once_in_the_same_incident(tmp_path):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, COMPLICATION_ALARM, live=True)
    for month_number in (2, 3):
        record_monthly_run(store, month_number, make_finding(), live=True)
    assert list_message_reasons(store) == [ALARM_REASON] * 2 + [NEW_EVIDENCE_REASON] * 2


def test_replay_sends_only_the_final_alarm(tmp_path):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, COMPLICATION_ALARM)
    record_monthly_run(store, 2, make_finding(), live=True)
    assert list_message_reasons(store) == [ALARM_REASON] * 2
