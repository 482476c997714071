"""Each role's workflow, in Chromium, against a running server."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.web.browser_support import (
    assert_page_contains,
    click_button,
    click_link,
    confirm_action,
    sign_in,
)
from tests.web.factories import (
    LEAD_HOSPITAL,
    LEAD_HOSPITAL_NAME,
    OTHER_HOSPITAL_NAME,
)

pytestmark = pytest.mark.browser


def test_lead_reviews_alarm_uploads_file_and_uses_calculator(page, base_url):
    sign_in(page, base_url, "lead")
    assert_page_contains(page, "Alarm: more deaths than expected")
    expect(page.locator("h1")).to_have_text(LEAD_HOSPITAL_NAME)
    click_link(page, "Outcomes worse than expected")
    click_link(page, "See the cases")
    assert_page_contains(page, "own.csv, row")
    page.go_back()
    page.get_by_label("Note").fill("The <b>records</b> are right.")
    click_button(page, "Record reply")
    assert_page_contains(page, "The <b>records</b> are right.")

    click_link(page, "Files")
    assert_page_contains(page, "own.csv")
    rows = (
        "id,hospital,date,risk,died\n"
        f"n1,{LEAD_HOSPITAL},2018-07-13,0.02,0\n"
        f"n2,{LEAD_HOSPITAL},2018-07-13,0.02,7\n"
    )
    file = {"name": "july.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    page.locator("[type=file]").set_input_files(file)
    click_button(page, "Send and check")
    assert_page_contains(page, "Row 3")

    click_link(page, "Calculator")
    page.get_by_label("Age").fill("80")
    expect(page.locator("#answer .figure")).to_have_count(2, timeout=60_000)
    page.get_by_label("Bypass time").fill("200")
    expect(page.locator("#answer .figure")).to_have_count(3, timeout=60_000)
    assert_page_contains(page, "raises")

    click_link(page, "Reports")
    assert_page_contains(page, "Each edition is kept")
    with page.expect_download() as pdf:
        click_link(page, "PDF")
    assert pdf.value.path().read_bytes().startswith(b"%PDF")
    click_link(page, "Read the report")
    expect(page.locator("h1")).to_contain_text(LEAD_HOSPITAL_NAME)


def test_an_operator_resolves_an_alarm_approves_a_model_and_reads_the_log(page, base_url):
    sign_in(page, base_url, "operator")
    assert_page_contains(page, "waiting for a decision")
    click_link(page, "Review it")
    assert_page_contains(page, "before, version 2")
    click_button(page, "Approve")
    confirm_action(page, "Approve", "Better calibrated.")
    assert_page_contains(page, "Version 2 of before is approved.", check_usability=False)

    click_link(page, "Hospitals")
    assert_page_contains(page, OTHER_HOSPITAL_NAME)
    click_link(page, LEAD_HOSPITAL_NAME)
    click_link(page, "Outcomes worse than expected")
    click_button(page, "Resolve")
    confirm_action(page, "Resolve", "Reviewed with the hospital.")
    assert_page_contains(page, "is resolved.", check_usability=False)

    click_link(page, "System")
    click_link(page, "access log")
    assert_page_contains(page, "approved model")

    click_link(page, "Overview")
    click_link(page, "Read the report")
    click_link(page, OTHER_HOSPITAL_NAME)  # the session must survive a link out of a sandboxed page
    expect(page.locator("h1")).to_contain_text(OTHER_HOSPITAL_NAME)


def test_on_call_opens_incident_link_acknowledges_and_silences(page, base_url, portal):
    sign_in(page, f"{base_url}/incidents/{portal.find_incident('task-failed').id}", "on-call")
    assert_page_contains(page, "Task failed")
    click_button(page, "Acknowledge")
    page.get_by_label("Hold messages until").fill(str(date.today() + timedelta(days=3)))
    click_button(page, "Silence")
    assert_page_contains(page, "is silenced.", check_usability=False)
    click_link(page, "Read the runbook entry")
    expect(page.locator("#task-failed")).to_be_in_viewport()
    assert_page_contains(page, "safe to repeat")
    click_link(page, "System")
    assert_page_contains(page, "riskwatch_monitor.score")
    click_link(page, "Incidents")
    assert_page_contains(page, "Silenced")
    click_link(page, "oscar")
    assert_page_contains(page, "Change your password")
    click_button(page, "Sign out")
    assert_page_contains(page, "You have signed out.")
    sign_in(page, f"{base_url}/runbook#units", "on-call")
    expect(page.locator("#units")).to_be_in_viewport(timeout=60_000)
