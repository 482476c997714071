from datetime import date, timedelta

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from monitoring.alerts.incidents import clear_reported_incident, record_findings, report_finding
from monitoring.alerts.messages import format_headline, select_key_events
from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import FindingKind
from monitoring.domain.findings.evidence import OutcomeEvidence, VariableEvidence
from monitoring.store import alerts, outbox
from monitoring.store.alerts import IncidentAction
from monitoring.surveillance.incident_tracker import IncidentTracker
from tests.incident_factories import (
    create_store,
    get_month_end,
    list_incidents,
    make_finding,
    record_monthly_run,
)


@pytest.fixture
def store(tmp_path, database_url):
    return create_store(tmp_path)


def list_queued_messages(store):
    with store.begin_read() as db:
        return [
            (message.incident[0], message.audience) for message in outbox.list_pending_messages(db)
        ]


def test_findings_with_same_key_form_one_incident_with_highest_severity(store):
    for month, severity in enumerate(["watch", "alarm", "watch"], 1):
        record_monthly_run(store, month, make_finding("model", severity, subject=f"metric {month}"))
    (incident,) = list_incidents(store)
    assert (incident.opened, incident.alarmed) == (get_month_end(1), get_month_end(2))
    assert (incident.severity, incident.state, incident.subject) == ("alarm", "open", "metric 2")
    assert incident.finding == make_finding("model", "alarm", subject="metric 2")
    assert (incident.finding_as_of, incident.last_seen) == (get_month_end(2), get_month_end(3))


def test_regrouped_variables_stay_in_one_incident(store):
    def make_coding_finding(subject, **overrides):
        return make_finding("data", kind=FindingKind.CODING, subject=subject, **overrides)

    grouped_finding = make_coding_finding(
        "several variables recoded", evidence=VariableEvidence(variables=("a", "b", "c"))
    )
    separate_findings = [
        make_coding_finding("a"),
        make_coding_finding("b"),
        make_coding_finding("c"),
    ]
    for month, findings in enumerate(
        [
            separate_findings[:1],
            [grouped_finding],
            separate_findings,
            separate_findings[1:],
            [grouped_finding],
        ],
        1,
    ):
        record_monthly_run(store, month, *findings)
    (incident,) = list_incidents(store)
    assert (incident.opened, set(incident.finding.variables)) == (get_month_end(1), {"a", "b", "c"})
    record_monthly_run(
        store,
        6,
        make_coding_finding("d"),
        make_coding_finding("a", hospital="B"),
        make_finding("data", subject="b"),
    )
    assert len(list_incidents(store)) == 4


def test_key_events_are_severity_changes_and_latest_finding(store):
    for month, severity in enumerate(["watch"] * 2 + ["alarm"] * 4, 1):
        record_monthly_run(store, month, make_finding("model", severity))
    with store.begin_read() as db:
        key_events = select_key_events(alerts.list_incident_events(db, list_incidents(store)[0].id))
    assert [event.as_of for event in key_events] == [
        get_month_end(1),
        get_month_end(3),
        get_month_end(6),
    ]


def test_incident_id_depends_only_on_key_and_date(store):
    record_monthly_run(store, 1, make_finding())
    assert [incident.id for incident in list_incidents(store)] == ["H-7F3HJ"]


def test_alarm_takes_precedence_over_watch_in_same_run(store):
    record_monthly_run(
        store, 1, make_finding("model", "watch"), make_finding("model", subject="slope")
    )
    assert [(incident.severity, incident.subject) for incident in list_incidents(store)] == [
        ("alarm", "slope")
    ]


def test_months_without_findings_clear_all_but_hospital_alarms(store):
    record_monthly_run(
        store,
        1,
        make_finding("model"),
        make_finding(),
        make_finding(severity="watch", hospital="B"),
    )
    record_monthly_run(store, 3)
    assert len(list_incidents(store, open_only=True)) == 3
    record_monthly_run(store, 4)
    assert [
        (incident.cause, incident.hospital) for incident in list_incidents(store, open_only=True)
    ] == [("hospital", "A")]
    record_monthly_run(store, 5, make_finding("model"))
    assert [incident.state for incident in list_incidents(store) if incident.cause == "model"] == [
        "cleared",
        "open",
    ]


def test_only_live_runs_queue_messages_once_per_audience(store):
    findings = [make_finding(cause) for cause in ("hospital", "model", "data", "case_mix")]
    findings += [make_finding(severity="watch", hospital="B"), make_finding("data", hospital="")]
    record_monthly_run(store, 1, *findings)
    assert list_queued_messages(store) == []
    record_monthly_run(store, 2, *findings, live=True)
    record_monthly_run(store, 3, *findings, live=True)
    assert sorted(list_queued_messages(store)) == [
        *[("D", "lead"), ("D", "on-call"), ("D", "on-call")],
        *[("H", "lead"), ("H", "operator"), ("M", "operator")],
    ]


def test_recording_a_run_is_idempotent(store):
    run = record_monthly_run(store, 1, make_finding(), live=True)
    with store.begin_write() as db:
        record_findings(db, store.workspace, run, [make_finding()])
        assert len(alerts.list_incident_events(db, alerts.list_incidents(db)[0].id)) == 1
    assert len(list_queued_messages(store)) == 2


def test_earlier_states_stay_readable_by_date_and_by_run(store):
    record_monthly_run(store, 1, make_finding(severity="watch"))
    second_run = record_monthly_run(store, 2, make_finding())
    apply_incident_action(
        store, list_incidents(store)[0].id.lower(), IncidentAction.RESOLVED, "ann", "Reviewed."
    )
    record_monthly_run(store, 3)
    assert list_incidents(store, as_of=date(2017, 1, 30)) == []
    assert list_incidents(store, as_of=get_month_end(1))[0].severity == "watch"
    assert list_incidents(store, as_of=get_month_end(2), open_only=True)[0].state == "open"
    assert list_incidents(store, run_id=second_run.id, open_only=True)[0].state == "open"
    assert list_incidents(store, as_of=get_month_end(3))[0].state == "resolved"


def test_resolving_an_alarm_restarts_its_monitor_but_resolving_a_watch_does_not(store):
    run = record_monthly_run(store, 1, make_finding(), make_finding(severity="watch", hospital="B"))
    for incident in list_incidents(store):
        with pytest.raises(Refusal, match="needs a note"):
            apply_incident_action(store, incident.id, IncidentAction.RESOLVED, "ann")
        apply_incident_action(store, incident.id, IncidentAction.RESOLVED, "ann", "Reviewed.")
    with store.begin_read() as db:
        assert alerts.get_restart_dates(db) == {make_finding().incident_key: get_month_end(1)}
        assert alerts.get_restart_dates(db, run.id) == {}


def test_resolving_a_complication_alarm_does_not_restart_the_primary_outcome(store):
    record_monthly_run(store, 1, make_finding(outcome="stroke", primary_outcome="death"))
    (incident,) = list_incidents(store)
    assert incident.key == make_finding().incident_key
    apply_incident_action(store, incident.id, IncidentAction.RESOLVED, "ann", "Reviewed.")
    with store.begin_read() as db:
        assert [key.topic for key in alerts.get_restart_dates(db)] == ["complications of death"]


def test_acknowledgement_resets_when_watch_becomes_alarm(store):
    record_monthly_run(store, 1, make_finding(severity="watch"))
    assert apply_incident_action(
        store, list_incidents(store)[0].id, IncidentAction.ACKNOWLEDGED, "ann"
    ).is_acknowledged
    record_monthly_run(store, 2, make_finding())
    assert list_incidents(store)[0].state == "open"


@pytest.mark.parametrize("days", [-1, 400])
def test_a_silence_must_end_within_a_year(tmp_path, days):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding())
    until = date.today() + timedelta(days)
    with pytest.raises(Refusal, match="last day"):
        apply_incident_action(
            store, list_incidents(store)[0].id, IncidentAction.SILENCED, "ann", until=until
        )


def test_reported_incident_is_not_cleared_by_runs_and_can_reopen_same_day(store):
    failure_finding = make_finding("system", subject="monitor")
    report_finding(store, failure_finding, get_month_end(1))
    report_finding(store, failure_finding, get_month_end(1))
    record_monthly_run(store, 1, make_finding("model"))
    record_monthly_run(store, 9)
    assert [incident.cause for incident in list_incidents(store, open_only=True)] == ["system"]
    clear_reported_incident(store, failure_finding.incident_key, get_month_end(1))
    report_finding(store, failure_finding, get_month_end(1))
    assert [incident.state for incident in list_incidents(store) if incident.cause == "system"] == [
        "cleared",
        "open",
    ]
    assert list_queued_messages(store) == [("S", "on-call")] * 2


def test_evidence_from_numpy_is_stored(store):
    record_monthly_run(
        store,
        1,
        make_finding(
            evidence=OutcomeEvidence(case_count=np.int64(3), expected=np.float32(0.5), oe=np.nan)
        ),
    )
    assert list_incidents(store)[0].finding.evidence.get_labelled_values() == {
        "cases": 3,
        "expected": 0.5,
        "three-year O/E": "undefined",
    }


def test_recording_1000_findings_executes_under_20_statements(store):
    findings = [make_finding(hospital=str(number)) for number in range(1000)]
    statements = []
    sa.event.listen(store.engine, "before_execute", lambda *call: statements.append(call))
    record_monthly_run(store, 1, *findings, live=True)
    assert len({incident.id for incident in list_incidents(store)}) == 1000
    assert len(statements) < 20


@settings(max_examples=15)
@given(st.lists(st.sampled_from([None, None, "watch", "alarm"]), min_size=1, max_size=14))
def test_three_months_without_findings_separate_incidents(tmp_path_factory, months):
    store = create_store(tmp_path_factory.mktemp("workspace"))
    for month, severity in enumerate(months, 1):
        record_monthly_run(store, month, *([make_finding("model", severity)] if severity else []))
    episodes = "".join((severity or ".")[0] for severity in months).split("...")
    expected = [
        "alarm" if "a" in episode else "watch" for episode in episodes if episode.strip(".")
    ]
    assert [incident.severity for incident in list_incidents(store)] == expected


def test_watch_cannot_be_silenced(tmp_path):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding(severity="watch"))
    with pytest.raises(Refusal, match="is a watch"):
        apply_incident_action(
            store, list_incidents(store)[0].id, IncidentAction.SILENCED, "ann", until=date.today()
        )


def test_headline_labels_numeric_hospital_code(tmp_path):
    store = create_store(tmp_path)
    report_finding(store, make_finding(hospital="2"), date(2018, 1, 31))
    with store.begin_read() as db:
        (incident,) = alerts.list_incidents(db)
    assert format_headline(incident, store.workspace).endswith(": hospital 2, death")


def test_further_fault_in_open_incident_is_sent_once(store):
    finding = make_finding("data")
    recurrence = finding.with_evidence(recurred_on=date(2017, 2, 1))
    for month, monthly_finding in enumerate([finding, recurrence, recurrence], 1):
        record_monthly_run(store, month, monthly_finding, live=True)
    assert sorted(list_queued_messages(store)) == [("D", "lead")] * 2 + [("D", "on-call")] * 2


@settings(max_examples=6)
@given(
    st.lists(
        st.lists(
            st.builds(
                make_finding,
                st.sampled_from(["data", "model", "hospital"]),
                st.sampled_from(["watch", "alarm"]),
            ),
            max_size=2,
        ),
        min_size=4,
        max_size=8,
    )
)
def test_simulated_incidents_agree_with_stored_ones(tmp_path_factory, monthly_findings):
    store, tracker = create_store(tmp_path_factory.mktemp("workspace")), IncidentTracker()
    for month, findings in enumerate(monthly_findings, 1):
        record_monthly_run(store, month, *findings)
        tracker.record_findings(month, findings)
        stored_findings = {incident.finding for incident in list_incidents(store, open_only=True)}
        assert set(tracker.open_findings) == stored_findings
