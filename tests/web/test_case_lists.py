import io

import pandas as pd
import pytest

from monitoring.intake.erasure import erase_case
from monitoring.store import access
from tests.web.factories import AS_OF, LEAD_HOSPITAL, generate_cases, upload_files


def download_case_list(portal, kind):
    response = portal.create_session_client("lead").get(
        f"/incidents/{portal.find_incident(kind, LEAD_HOSPITAL).id}/cases.csv"
    )
    return pd.read_csv(io.BytesIO(response.content))


def test_case_list_matches_alarm_totals_and_source_rows(portal):
    table = download_case_list(portal, "worse-outcomes")
    evidence = portal.find_incident("worse-outcomes", LEAD_HOSPITAL).finding.evidence
    deaths = table.head(evidence.observed)
    assert (len(table), (table["died"] == "Yes").sum()) == (evidence.case_count, len(deaths))
    assert table["Note: Risk at other hospitals (%)"].sum() / 100 == pytest.approx(
        evidence.expected, abs=0.06
    )
    assert (deaths["died"] == "Yes").all()
    assert deaths["Note: Risk at other hospitals (%)"].is_monotonic_increasing
    submission = pd.read_csv(portal.store.workspace.root / "own.csv")
    row_indices = table["Note: Sent in"].str.removeprefix("own.csv, row ").astype(int) - 2
    # The ids begin with "=".
    assert list(table["id"]) == list("'" + submission["id"][row_indices])
    assert list(table["age"]) == list(submission["age"][row_indices])


def test_cases_with_missing_value_are_sorted_first(portal):
    table = download_case_list(portal, "missing-values")
    since = portal.find_incident("missing-values", LEAD_HOSPITAL).since
    hospital_cases = generate_cases().query(
        f"hospital == @LEAD_HOSPITAL and date >= {str(since)!r}"
    )
    missing_count = hospital_cases["weight"].isna().sum()
    assert table["weight"].isna().tolist() == [True] * missing_count + [False] * (
        len(hospital_cases) - missing_count
    )


def test_each_view_and_download_is_logged(portal):
    incident_id = portal.find_incident("worse-outcomes", LEAD_HOSPITAL).id
    lead = portal.create_session_client("lead")
    lead.get(f"/incidents/{incident_id}/cases?page=2")
    lead.get(f"/incidents/{incident_id}/cases.csv")
    with portal.store.begin_read() as db:
        assert [entry[2:] for entry in access.list_recent_entries(db, 2)] == [
            ("lee", "downloaded case list", f"{incident_id} ({LEAD_HOSPITAL})"),
            ("lee", "viewed case list", f"{incident_id} ({LEAD_HOSPITAL}), page 2"),
        ]


def test_erased_case_is_removed_from_case_list_immediately(portal):
    operation_id = download_case_list(portal, "worse-outcomes")["id"][0]
    erase_case(
        portal.store, LEAD_HOSPITAL, operation_id.removeprefix("'"), AS_OF, "test", "request 1"
    )
    assert operation_id not in set(download_case_list(portal, "worse-outcomes")["id"])


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_unedited_download_changes_nothing_and_undoes_no_correction(portal, extension):
    lead = portal.create_session_client("lead")
    incident = portal.find_incident("worse-outcomes", LEAD_HOSPITAL)
    edited_row = download_case_list(portal, "worse-outcomes").head(1).assign(age=99)
    assert "1 row: 1 corrected" in upload_files(lead, edited_row)
    content = lead.get(f"/incidents/{incident.id}/cases.{extension}").content
    page = upload_files(lead, content, name=f"cases.{extension}")
    case_count = incident.finding.evidence.case_count
    assert f"{case_count} rows: {case_count} already stored and counted once." in page
    assert "What the checks found" not in page
