"""Sending, correcting and chasing cases, in Chromium."""

from datetime import date

import pandas as pd
import pytest
from playwright.sync_api import expect

from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.web import accounts
from tests.web.browser_support import (
    assert_page_contains,
    click_button,
    click_link,
    download_file,
    sign_in,
    switch_user,
    upload_table,
)
from tests.web.factories import (
    LEAD_HOSPITAL,
    OTHER_HOSPITAL,
    OTHER_HOSPITAL_NAME,
    make_submission,
    upload_files,
)

pytestmark = pytest.mark.browser


def test_board_shows_who_is_missing_and_reminds_their_lead(page, base_url, portal, webhook):
    portal.update_settings(
        intake={"grace_days": 40}, alerts={"leads": {OTHER_HOSPITAL: [webhook.get_route_url()]}}
    )
    last_month = get_month(date.today()) - 1
    operator = portal.create_session_client("operator")
    recent_cases = {"date": str(get_first_day(last_month))}
    upload_files(operator, make_submission(**recent_cases))
    for cases in (
        make_submission("C", **recent_cases),
        make_submission("C", age=71, **recent_cases),
    ):
        upload_files(operator, cases)
    upload_files(operator, make_submission("C", **recent_cases).head(1))

    sign_in(page, f"{base_url}/submissions", "operator")
    assert_page_contains(page, "hospitals have cases to send")

    def get_cell(hospital_name, column_index):
        header = page.get_by_role("rowheader", name=hospital_name)
        return page.get_by_role("row").filter(has=header).get_by_role("cell").nth(column_index)

    expect(get_cell("St Mary", 0)).to_contain_text("Received 3 cases")
    expect(get_cell(OTHER_HOSPITAL_NAME, 0)).to_have_text("Due")
    expect(get_cell(OTHER_HOSPITAL_NAME, 3)).to_have_text("Late")
    expect(page.get_by_role("link", name="1 held")).to_be_visible()
    click_button(page, f"Remind {OTHER_HOSPITAL_NAME}")
    assert_page_contains(page, "Hospitals reminded: 1.", check_usability=False)
    click_button(page, "Remind them all")
    assert_page_contains(page, "Not reached", check_usability=False)
    [message] = webhook.received_messages
    assert f"{format_month(last_month)}: 0 received, due by" in message["message"]


def test_operator_decides_each_held_row_and_lead_sees_who_decided(page, base_url, portal):
    lead = portal.create_session_client("lead")
    upload_files(lead, make_submission())
    upload_files(lead, make_submission(age=71, died=[1, 0, 0]))
    sign_in(page, f"{base_url}/files", "lead")
    upload_table(page, make_submission().head(2))
    assert_page_contains(page, "Held for a decision")
    expect(page.locator("main")).not_to_contain_text("accepted", ignore_case=True)
    expect(page.locator("main")).not_to_contain_text("riskwatch ")

    switch_user(page, page.url, "operator")
    click_link(page, "Decide each row")
    assert_page_contains(page, "Rows that would change an outcome: 1")
    death_row, age_row = (page.get_by_role("group", name=f"Row {line}") for line in (2, 3))
    expect(death_row).to_contain_text("Confirming this row changes an outcome")
    expect(death_row.get_by_role("row", name="Died yes no")).to_be_visible()
    expect(age_row.get_by_role("row", name="Age 71 70")).to_be_visible()
    expect(age_row).not_to_contain_text("changes an outcome")
    death_row.get_by_label("Discard").check()
    age_row.get_by_label("Confirm").check()
    click_button(page, "Record decisions")
    assert_page_contains(page, "Row 2: discarded by olive")
    assert "<strong>confirmed</strong> by olive" in lead.get("/files/7").text
    stored_values = portal.export_cases().loc[["n1", "n2"], ["age", "died"]]
    assert stored_values.to_numpy().tolist() == [[71, 1], [70, 0]]


def test_lead_uses_template_and_sends_back_a_corrected_case_list(page, base_url, portal):
    sign_in(page, f"{base_url}/files", "lead")
    click_link(page, "file template")
    assert_page_contains(page, "A number, in years, from 18, up to 110")
    template = pd.read_csv(download_file(page, "Download the template"))
    ids = [f"n{index}" for index in range(20)]
    new_cases = make_submission(ids=ids, date=str(date.today()), weight=None)[template.columns]
    click_link(page, "send the file")
    upload_table(page, new_cases.drop(columns=["hospital", "id"]))
    assert_page_contains(page, "no columns named hospital, id", check_usability=False)
    click_link(page, "send it again")
    upload_table(page, new_cases)
    assert_page_contains(page, "This file repeats an open fault. Weight is blank in 20 of 20")
    assert_page_contains(page, "20 of them must wait for their 30-day", check_usability=False)

    click_link(page, "A field is being left empty")
    expect(page.get_by_role("img", name="Weight is blank")).to_be_visible()
    click_link(page, "See the cases")
    case_list = pd.read_csv(download_file(page, "Download as CSV"))
    blank_count = case_list["weight"].isna().sum()
    click_link(page, "send the file back")
    upload_table(page, case_list.fillna({"weight": 80}))
    assert_page_contains(page, f"{blank_count} corrected", check_usability=False)
    assert_page_contains(page, "From the next monitoring run", check_usability=False)
    expect(page.locator("main")).not_to_contain_text("repeats an open fault")
    click_link(page, "Help")
    assert_page_contains(page, "Send cases", check_usability=False)
    expect(page.locator("main")).not_to_contain_text("riskwatch ")


def test_reply_and_upload_are_restored_after_session_ends(page, base_url, portal):
    incident = portal.find_incident("missing-values", LEAD_HOSPITAL)
    sign_in(page, f"{base_url}/incidents/{incident.id}", "lead")
    page.get_by_label("Note").fill("A long reply.\nIn two lines.")
    accounts.revoke_credentials(portal.store, "lee", "test")
    click_button(page, "Record reply")
    assert_page_contains(page, "Sign in to return to it.", check_usability=False)
    sign_in(page, None, "lead")
    assert_page_contains(page, "It has not been sent yet.")
    expect(page.get_by_label("Note")).to_have_value("A long reply.\nIn two lines.")
    click_button(page, "Record reply")
    assert_page_contains(page, "Your reply is recorded.", check_usability=False)
    expect(page.get_by_label("Note")).to_be_empty()

    click_link(page, "Files")
    page.wait_for_url("**/files")
    accounts.revoke_credentials(portal.store, "lee", "test")
    upload_table(page, make_submission())
    sign_in(page, None, "lead")
    assert_page_contains(page, "Not sent yet: july.csv")
    assert "n1" not in portal.export_cases().index
    click_button(page, "Send it now")
    assert_page_contains(page, "3 new", check_usability=False)
    assert not list(portal.store.workspace.private_directory.glob("drafts/*"))
