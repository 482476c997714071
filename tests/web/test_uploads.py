import io
from datetime import date, timedelta

import pytest

from monitoring.domain.cohort import Cohort, get_cutoff_month
from monitoring.domain.months import get_month
from monitoring.pipeline.batch_outlook import list_pending_cases
from monitoring.store import access, cases
from tests.incident_factories import create_store
from tests.web.factories import (
    DICTIONARY,
    LEAD_HOSPITAL,
    OTHER_HOSPITAL,
    PortalHarness,
    make_submission,
    upload_files,
)


def load_uploaded_cases(portal):
    return portal.export_cases().filter(regex="^n", axis=0)


def test_validation_result_shows_row_number_but_not_value(portal):
    lead = portal.create_session_client("lead")
    page = upload_files(lead, make_submission(died=[0, "perhaps", 1]))
    assert "with rows to correct" in page
    assert "Row 3<" in page
    issues_csv = lead.get("/files/5/remarks.csv").text
    assert "3,quarantined,died" in issues_csv
    assert "perhaps" not in page + issues_csv
    assert "1 corrected" in upload_files(lead, make_submission(died=[0, 0, 1]))
    assert load_uploaded_cases(portal)["died"].to_dict() == {"n1": 0, "n2": 0, "n3": 1}
    with portal.store.begin_read() as db:
        assert access.list_recent_entries(db, 1)[0][2:] == (
            "lee",
            "uploaded file",
            "batch 6 (accepted)",
        )


def test_lead_cannot_upload_rows_for_another_hospital(portal):
    page = upload_files(
        portal.create_session_client("lead"),
        make_submission([LEAD_HOSPITAL, OTHER_HOSPITAL, LEAD_HOSPITAL]),
    )
    assert "send only your own" in page
    assert load_uploaded_cases(portal).empty


def test_other_hospital_file_is_rejected_without_duplicate_notice(portal):
    page = upload_files(
        portal.create_session_client("lead"),
        (portal.store.workspace.root / "zebra.csv").read_bytes(),
    )
    assert "Rejected" in page
    assert "already" not in page


def test_duplicate_workbook_is_ingested_once(portal):
    lead, workbook = portal.create_session_client("lead"), io.BytesIO()
    make_submission().to_excel(workbook, index=False)
    assert "3 new" in upload_files(lead, workbook.getvalue(), name="july.xlsx")
    assert "already been received" in upload_files(lead, workbook.getvalue(), name="copy.xlsx")
    assert len(load_uploaded_cases(portal)) == 3


@pytest.mark.parametrize("content", [b"", b"\x89PNG\r\n\x1a\n\0\0", b"a,b\n1,2\n"])
def test_invalid_file_is_rejected_without_disclosing_paths(portal, content):
    page = upload_files(portal.create_session_client("lead"), content)
    assert "Correct the file" in page
    assert str(portal.store.workspace.root) not in page


def test_rejected_file_does_not_block_other_uploads(portal):
    page = upload_files(
        portal.create_session_client("operator"), b"nonsense", make_submission(OTHER_HOSPITAL)
    )
    assert "2 files were checked: 1 rejected, 1 accepted." in page


def test_file_name_is_escaped_and_cannot_traverse_paths(portal):
    page = upload_files(
        portal.create_session_client("lead"), make_submission(), name="../../<img src=x>.csv"
    )
    assert "<h1>&lt;img src=x&gt;.csv</h1>" in page
    private_directory = portal.store.workspace.private_directory
    assert [path.parent.name for path in private_directory.parent.parent.rglob("*IMG*")] == [
        "received"
    ]
    assert not list(private_directory.glob("upload-*"))


@pytest.mark.parametrize(("action", "age"), [("confirm", 70), ("discard", 71)])
def test_operator_confirms_or_discards_rows_that_revert_a_correction(portal, action, age):
    lead = portal.create_session_client("lead")
    upload_files(lead, make_submission())
    upload_files(lead, make_submission(age=71))
    page = upload_files(lead, make_submission().head(2))
    assert "Rows waiting for a decision: 2" in page
    assert "Record decisions" not in lead.get("/files/7/held").text
    assert (
        portal.create_session_client("operator")
        .submit_form("/files/7/held", others=action)
        .status_code
        == 303
    )
    assert load_uploaded_cases(portal)["age"]["n1"] == age


def test_bulk_confirmation_skips_rows_that_change_an_outcome(portal):
    lead, operator = map(portal.create_session_client, ("lead", "operator"))
    upload_files(lead, make_submission())
    upload_files(lead, make_submission(age=71, died=[1, 0, 0]))
    upload_files(lead, make_submission().head(2))
    operator.submit_form("/files/7/held", others="confirm")
    stored_values = load_uploaded_cases(portal).sort_index()[["age", "died"]]
    assert stored_values.to_numpy().tolist() == [[71, 1], [70, 0], [71, 0]]
    assert "Rows waiting for a decision: 1" in operator.get("/files/7").text


def test_upload_that_repeats_an_open_fault_is_flagged_only_if_it_has_the_fault(portal):
    lead, ids = portal.create_session_client("lead"), [f"n{index}" for index in range(20)]
    assert "Weight is blank in 20 of 20" in upload_files(
        lead, make_submission(ids=ids, weight=None)
    )
    outcomes = make_submission(ids=ids, stay=7)[["id", "hospital", "died", "stay"]]
    assert "repeats an open fault" not in upload_files(lead, outcomes)
    page = upload_files(lead, make_submission(ids=ids, weight=None, stay=7))
    assert "20 already stored" in page
    assert "Weight is blank in 20 of 20" in page
    assert "repeats an open fault" not in upload_files(lead, make_submission(ids=ids, stay=7))
    other_hospital_cases = make_submission("C", ids=ids, weight=None)
    page = upload_files(portal.create_session_client("operator"), other_hospital_cases)
    assert "repeats an open fault" not in page


def test_recent_case_counts_on_the_date_that_its_page_gives(portal):
    operated_on = date.today() - timedelta(days=3)
    upload_files(portal.create_session_client("lead"), make_submission(date=str(operated_on)))
    [pending] = list_pending_cases(portal.store, 5, date.today())
    with portal.store.begin_read() as db:
        revisions = cases.load_revisions(db, DICTIONARY, since=operated_on)

    def is_counted(as_of):
        is_due = Cohort(as_of, date.min, DICTIONARY, revisions).get_observed_outcome("death").is_due
        cutoff_month = get_cutoff_month(as_of, DICTIONARY.outcomes["death"])
        return is_due.all() and cutoff_month >= get_month(operated_on)

    assert pending.case_count == 3
    assert is_counted(pending.first_date)
    assert not is_counted(pending.first_date - timedelta(days=1))


def test_dictionary_is_reloaded_and_invalid_dictionary_blocks_only_uploads(portal):
    operator = portal.create_session_client("operator")
    path = portal.store.workspace.root / "dictionary.toml"
    valid_text = path.read_text()
    renamed_cases = make_submission().rename(columns={"weight": "mass"})
    path.write_text(valid_text + "[broken")
    assert operator.submit_form("/files", [("files", ("a.csv", b"a"))]).status_code == 503
    assert "not valid TOML" in operator.get("/system").text
    path.write_text(valid_text.replace('unit = "kg"', 'unit = "kg"\nheaders = ["mass"]'))
    upload_files(operator, renamed_cases)
    assert load_uploaded_cases(portal)["weight"].tolist() == [80] * 3


def test_oversized_upload_returns_413(tmp_path):
    client = PortalHarness(
        create_store(tmp_path, portal={"upload_megabytes": 1})
    ).create_session_client()
    assert client.post("/files", files={"files": b"x" * 2_000_000}).status_code == 413
