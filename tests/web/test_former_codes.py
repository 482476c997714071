"""What the portal shows after a hospital is renamed, or merges with another."""

from datetime import date

from monitoring.alerts.user_actions import apply_incident_action
from monitoring.intake.restatement import apply_configuration
from monitoring.pipeline.runner import run_pipeline
from monitoring.reports import editions, trends
from monitoring.store import runs
from monitoring.store.alerts import IncidentAction
from monitoring.web.case_lists import build_case_file, build_case_list
from monitoring.web.incident_charts import build_incident_figures
from tests.incident_factories import list_incidents
from tests.renames import rename_hospitals
from tests.web.factories import AS_OF, LEAD_HOSPITAL, OTHER_HOSPITAL, make_submission, submit_cases
from tests.web.test_case_lists import download_case_list

LATER_DATE = date(2018, 7, 5)


def load_drift_series(store, *codes):
    with store.begin_read() as db:
        return trends.load_overall_series(db, runs.get_latest_run(db).id, codes)


def test_earlier_reports_and_drift_follow_a_rename_and_merged_drift_is_omitted(portal):
    series = load_drift_series(portal.store, LEAD_HOSPITAL)
    (edition,) = editions.list_editions(portal.store.workspace)
    store = rename_hospitals(portal.store, "NEW", [LEAD_HOSPITAL])
    run_pipeline(store, LATER_DATE, reports=False)
    renamed_series = load_drift_series(store, "NEW")
    assert set(renamed_series["hospital"]) == {"NEW"}
    assert len(renamed_series) == len(series) + 1 > 1
    assert renamed_series["value"][:-1].equals(series["value"])

    lead = portal.create_session_client("lead")
    for code, expected_status in ((LEAD_HOSPITAL, 200), (OTHER_HOSPITAL, 404)):
        name = next(iter(edition.list_hospital_files(code)))
        assert lead.get(f"/reports/{edition.run}/{name}").status_code == expected_status

    store = rename_hospitals(store, "NEW", [LEAD_HOSPITAL, "C"])
    run_pipeline(store, LATER_DATE, reports=False)
    assert len(load_drift_series(store, "NEW")) == 1


def test_case_file_distinguishes_merged_hospitals_cases_with_equal_ids(portal):
    expected_table = download_case_list(portal, "worse-outcomes")
    operation_id = expected_table["id"][0].removeprefix("'")
    submission = make_submission("C", [operation_id], date="2018-06-01", age=19)
    assert submit_cases(portal.store, submission, "other.csv").counts["new"] == 1
    apply_configuration(rename_hospitals(portal.store, LEAD_HOSPITAL, ["C"]), AS_OF)
    assert download_case_list(portal, "worse-outcomes").equals(expected_table)


def test_incident_closed_before_a_rename_keeps_its_cases_and_charts(portal):
    incident = portal.find_incident("worse-outcomes", LEAD_HOSPITAL)
    apply_incident_action(portal.store, incident.id, IncidentAction.RESOLVED, "ann", "Reviewed.")
    expected_table = download_case_list(portal, "worse-outcomes")
    expected_figures = build_incident_figures(portal.store, incident)
    store = rename_hospitals(portal.store, "NEW", [LEAD_HOSPITAL])
    run_pipeline(store, LATER_DATE, reports=False)
    (incident,) = list_incidents(store, incident_ids=[incident.id])
    table = build_case_file(store, incident)
    assert set(table["hospital"]) == {"NEW"}
    assert len(table) == len(build_case_list(store, incident).table) == len(expected_table) > 0
    assert build_incident_figures(store, incident) == expected_figures
