import runpy

import pytest

from monitoring.alerts.user_actions import apply_incident_action
from monitoring.domain.files import shipped
from monitoring.domain.findings import Scope, get_kind_spec
from monitoring.store import alerts
from monitoring.store.alerts import IncidentAction
from tests.incident_factories import (
    create_store,
    get_month_end,
    list_incidents,
    make_finding,
    record_monthly_run,
)

MIGRATION_PATH = shipped("sql") / "migrations/versions/0005_add_scopes_and_typed_evidence.py"
HOSPITALS = {"Hospitals most affected": "H01; H02"}
RELEASED_EVIDENCE = [
    ("worse-outcomes", {"cases": 9, "observed": 3, "expected": 0.5, "CUSUM": 6.1, "limit": 5.2}),
    ("worse-outcomes", {"three-year O/E": "undefined"}),
    (
        "discrimination",
        {"version": 2, "standard errors": 4.2, "auc": 0.6, "auc at deployment": 0.8},
    ),
    ("threshold", {"version": 1, "cases": 900, "calibration_slope": 0.5}),
    ("units", {"Cases since": 9, "Cases before": 99, "Median before": 88.0, "Median since": 1.0}),
    ("coding", {"Share since": 0.5, "Share before": 0.1, "Variables": "a; b", **HOSPITALS}),
    ("missing-outcomes", {"Blank outcomes": 7, "Cases since": 70, "Share before": 0.0}),
    ("missing-outcomes", {"Recorded": 1.0, "Usual": 12.5}),
    ("submission", {"Cases received": 0.0, "Usual": 60, **HOSPITALS}),
    ("held-rows", {"batch": 4}),
    ("case-mix", {"Standardised difference in Age": 0.2, "Change in the importance of BMI": -0.1}),
    ("task-failed", {}),
]


def migrate_evidence(kind, labelled_values, subject=""):
    convert_evidence = runpy.run_path(str(MIGRATION_PATH))["convert_evidence"]
    document = convert_evidence({"kind": kind, "subject": subject, "evidence": labelled_values})
    return get_kind_spec(kind).evidence_type.model_validate(document)


@pytest.mark.parametrize(("kind", "labelled_values"), RELEASED_EVIDENCE)
def test_migrated_evidence_displays_as_released(kind, labelled_values):
    displayed_values = migrate_evidence(kind, labelled_values).get_labelled_values()
    assert list(displayed_values.items()) == list(labelled_values.items())


def test_migration_stores_subgroup_variable_and_level():
    evidence = migrate_evidence("subgroup", {}, subject="lvef = <= 30")
    assert (evidence.subgroup_variable, evidence.subgroup_level) == ("lvef", "<= 30")


def test_view_and_store_show_latest_alarm_after_later_watch(tmp_path, database_url):
    store = create_store(tmp_path)
    record_monthly_run(store, 1, make_finding(summary="31 deaths."))
    record_monthly_run(store, 2, make_finding(severity="watch", summary="33 deaths."))
    [incident] = list_incidents(store)
    with store.begin_read() as db:
        row = db.exec_driver_sql("SELECT summary, severity, last_seen FROM analyst_alerts").one()
    assert (
        (row.summary, row.severity)
        == (incident.summary, incident.severity)
        == ("31 deaths.", "alarm")
    )
    assert str(row.last_seen) == str(incident.last_seen) == str(get_month_end(2))


def test_surgeon_has_one_incident_across_hospitals_and_none_in_view(tmp_path, database_url):
    store = create_store(tmp_path)
    scope = Scope.for_surgeon("A")  # a hospital has the same code
    record_monthly_run(store, 1, make_finding(), make_finding(scope=scope, surgeon_hospital="B"))
    record_monthly_run(store, 2, make_finding(scope=scope, surgeon_hospital="C"))
    hospital_incident, surgeon_incident = list_incidents(store)
    assert (
        list_incidents(store, scope=scope)
        == list_incidents(store, hospital="B")
        == [surgeon_incident]
    )
    assert surgeon_incident.last_seen == get_month_end(2)

    apply_incident_action(store, surgeon_incident.id, IncidentAction.RESOLVED, "operator", "Done.")
    with store.begin_read() as db:
        assert [key.scope for key in alerts.get_restart_dates(db)] == [scope]
        assert db.exec_driver_sql("SELECT id FROM analyst_alerts").all() == [
            (hospital_incident.id,)
        ]
