"""An excess that depends on blank outcomes, from its alarm to the outcomes' arrival."""

import numpy as np
import pytest

from monitoring.alerts.incidents import ALARM_REASON, NEW_EVIDENCE_REASON
from monitoring.cli.common import open_store
from monitoring.domain.findings import Cause
from monitoring.reports.verdicts import build_verdict_banner
from monitoring.store import alerts, outbox
from monitoring.web.case_lists import build_case_list
from tests.commands import read_export
from tests.incident_factories import list_incidents
from tests.pipeline.factories import create_workspace, make_history, run_monitoring


def get_hospital_incident(store):
    [incident] = [item for item in list_incidents(store) if item.cause == Cause.HOSPITAL]
    return incident


def get_history_notes(store, incident):
    with store.begin_read() as db:
        return " ".join(event.note for event in alerts.list_incident_events(db, incident.id))


@pytest.mark.parametrize(
    ("blank_ratio", "expected_verdict", "expected_kind", "expected_state", "expected_reasons"),
    [
        (0, "as expected", "unconfirmed-excess", "cleared", {ALARM_REASON}),
        (0.8, "watch", "unconfirmed-excess", "cleared", {ALARM_REASON}),
        (2, "alarm", "worse-outcomes", "open", {ALARM_REASON, NEW_EVIDENCE_REASON}),
    ],
)
def test_completed_outcomes_clear_or_confirm_the_alarm(
    tmp_path, blank_ratio, expected_verdict, expected_kind, expected_state, expected_reasons
):
    directory = create_workspace(tmp_path)
    cases = make_history("2016-10-01", "2017-04-30", 2800)
    is_affected = (cases["site"] == "B") & (cases["day"] >= "2017-01")
    is_blank = is_affected & (cases.index % 4 == 0)
    # Deaths are spread evenly, so that each hospital's count is exact.
    ratios = np.where(is_blank, blank_ratio, np.where(is_affected, 1.85, 1))
    death_totals = np.floor((cases["risk"] * ratios).groupby([cases["site"], is_blank]).cumsum())
    cases["died"] = (death_totals.groupby([cases["site"], is_blank]).diff() > 0).astype("Int64")
    run_monitoring(directory, "2017-05-31", cases.assign(died=cases["died"].mask(is_blank)))

    store = open_store(directory)
    incident = get_hospital_incident(store)
    assert (incident.kind, incident.severity) == ("unconfirmed-excess", "alarm")
    standing = read_export(directory, "standings").query("hospital == 'B'").iloc[-1]
    assert (standing["verdict"], standing["is_reliable"]) == ("watch", False)
    assert "whose outcome is overdue come first" in build_case_list(store, incident).description
    banner = build_verdict_banner(standing["verdict"], standing["reason"], "deaths", [incident])
    assert banner.title == "Alarm: blank outcomes are needed to rule out an excess"

    run_monitoring(directory, "2017-06-01", cases[is_blank])
    standing = read_export(directory, "standings").query("hospital == 'B'").iloc[-1]
    assert standing["verdict"] == expected_verdict
    incident = get_hospital_incident(store)
    assert (incident.kind, incident.state) == (expected_kind, expected_state)
    assert ("have since been corrected" in get_history_notes(store, incident)) == (
        expected_state == "cleared"
    )
    with store.begin_read() as db:
        messages = outbox.list_incident_messages(db, incident.id)
    assert {message.reason for message in messages} == expected_reasons
