"""Forms that are sent after their session has ended."""

import io

import pytest

from monitoring.intake.erasure import erase_case
from monitoring.web import accounts
from tests.web.factories import AS_OF, LEAD_HOSPITAL, PASSWORD, make_submission, submit_cases


@pytest.fixture
def expired_client(portal):
    client = portal.create_session_client("lead")
    client.get("/files")
    accounts.revoke_credentials(portal.store, "lee", "test")
    return client


@pytest.fixture
def incident_path(portal):
    return f"/incidents/{portal.find_incident('missing-values', LEAD_HOSPITAL).id}"


def list_drafts(portal):
    return list(portal.store.workspace.private_directory.glob("drafts/*"))


def test_draft_is_shown_only_to_its_author(portal, expired_client, incident_path):
    expired_client.submit_form(incident_path, action="replied", note="Unsent words")
    expired_client.sign_in("olive")
    assert "Unsent words" not in expired_client.get(incident_path).text
    assert "Unsent words" in portal.create_session_client("lead").get(incident_path).text


def test_passwords_and_calculator_inputs_are_never_kept(portal, expired_client):
    expired_client.submit_form("/account", password=PASSWORD)
    expired_client.submit_form("/calculator", **{"q:age": "70"})
    assert list_drafts(portal) == []
    assert "nothing was sent" in expired_client.get("/sign-in").text


@pytest.mark.parametrize("is_signed_in", [False, True])
def test_text_that_cannot_be_attributed_is_shown_and_not_stored(
    portal, incident_path, is_signed_in
):
    client = portal.create_session_client("lead" if is_signed_in else None)
    response = client.post(incident_path, data={"action": "replied", "note": "<b>Unsent</b>"})
    assert response.status_code == (400 if is_signed_in else 401)
    assert "&lt;b&gt;Unsent&lt;/b&gt;</textarea>" in response.text
    assert list_drafts(portal) == []


def test_confirmation_is_restored_with_its_reason(portal):
    client = portal.create_session_client("operator")
    client.get("/models")
    accounts.revoke_credentials(portal.store, "olive", "test")
    decision = {"name": "before", "version": 2, "action": "approved", "confirmed": 1}
    client.submit_form("/models", note="Better calibrated.", **decision)
    client.sign_in("olive")
    page = client.get("/models").text
    assert "Approve version 2 of before?" in page
    assert "Better calibrated.</textarea>" in page


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_erasure_removes_only_its_case_from_an_unsent_upload(portal, expired_client, extension):
    submit_cases(portal.store, make_submission(ids=["patient-one"]), "first.csv")
    cases, content = make_submission(ids=["patient-one", "patient-two"]), io.BytesIO()
    (cases.to_csv if extension == "csv" else cases.to_excel)(content, index=False)
    expired_client.submit_form("/files", [("files", (f"july.{extension}", content.getvalue()))])
    erase_case(portal.store, LEAD_HOSPITAL, "patient-one", AS_OF, "test", "request 1")
    [directory] = list_drafts(portal)
    assert not any(b"patient-one" in path.read_bytes() for path in directory.iterdir())
    expired_client.sign_in("lee")
    batch_url = expired_client.submit_form("/files", draft="send").headers["location"]
    assert "1 row: 1 new" in expired_client.get(batch_url).text


def test_erasure_deletes_only_drafts_that_may_identify_the_patient(
    portal, expired_client, incident_path
):
    submit_cases(portal.store, make_submission(ids=["patient-one"]), "first.csv")
    other_path = f"/incidents/{portal.find_incident('worse-outcomes', LEAD_HOSPITAL).id}"
    expired_client.submit_form(incident_path, action="replied", note="Unsent words")
    expired_client.submit_form(other_path, action="replied", note="See\npatient-one.")
    expired_client.submit_form("/files", [("files", ("unreadable.csv", b"id\n1\n"))])
    assert len(list_drafts(portal)) == 3
    erase_case(portal.store, LEAD_HOSPITAL, "patient-one", AS_OF, "test", "request 1")
    assert len(list_drafts(portal)) == 1
    assert "Unsent words" in portal.create_session_client("lead").get(incident_path).text
