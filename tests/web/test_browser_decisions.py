"""Decisions about incidents and models, and the lists that record them, in Chromium."""

import re
from datetime import date, timedelta

import pandas as pd
import pytest
from playwright.sync_api import expect

from monitoring.alerts import delivery
from monitoring.alerts.incidents import report_finding
from monitoring.domain.clock import get_utc_now
from tests.incident_factories import make_finding
from tests.web.browser_support import (
    assert_page_contains,
    click_button,
    click_link,
    confirm_action,
    download_file,
    sign_in,
    switch_user,
)
from tests.web.factories import AS_OF, LEAD_HOSPITAL, LEAD_HOSPITAL_NAME, OTHER_HOSPITAL_NAME

pytestmark = pytest.mark.browser


def deliver_message_titles(portal, webhook, hours_ahead=0):
    webhook.received_messages.clear()
    delivery.deliver_messages(portal.store, now=get_utc_now() + timedelta(hours=hours_ahead))
    return [message["title"].partition("]")[0] for message in webhook.received_messages]


def assert_every_event_has_a_time(model_card):
    times = model_card.locator("td:first-child").all_inner_texts()
    assert times
    assert all(re.fullmatch(r"\d+ \w+ \d{4}, \d\d:\d\d\sUTC", time) for time in times)


def test_operator_resolves_and_reopens_an_alarm(page, base_url, portal):
    incident = portal.find_incident("worse-outcomes", LEAD_HOSPITAL)
    sign_in(page, f"{base_url}/incidents/{incident.id}", "operator")
    assert_page_contains(page, "Evidence over time (CUSUM)")
    expect(page.locator("dt:text-is('Outcome') + dd")).to_have_text("Death")
    page.get_by_label("Note").fill("Reviewed with the hospital.")
    click_button(page, "Resolve")
    assert_page_contains(page, "only new evidence can raise it again")
    click_button(page, "Cancel")
    expect(page.get_by_label("Note")).to_have_value("Reviewed with the hospital.", timeout=60_000)
    assert portal.find_incident("worse-outcomes", LEAD_HOSPITAL).state == "open"
    click_button(page, "Resolve")
    expect(page.get_by_label("Reason")).to_have_value("Reviewed with the hospital.")
    click_button(page, "Resolve")
    assert_page_contains(page, "Resolved by olive", check_usability=False)

    click_link(page, "The hospital’s results")
    assert_page_contains(page, "Alarm resolved")
    click_link(page, f"Read why in {incident.id}")
    click_button(page, "Reopen")
    confirm_action(page, "Reopen", "The review was incomplete.")
    assert_page_contains(page, f"{incident.id} is reopened.", check_usability=False)
    assert not portal.find_incident("worse-outcomes", LEAD_HOSPITAL).closed


def test_silence_and_acknowledgement_hold_back_messages(page, base_url, portal, webhook):
    portal.update_settings(alerts={"on_call": [webhook.get_route_url()]})
    incident = portal.find_incident("task-failed")
    sign_in(page, f"{base_url}/incidents/{incident.id}", "on-call")
    page.get_by_label("Note").fill("A new disk is on order.")
    page.get_by_label("Hold messages until").fill("2020-01-01")
    click_button(page, "Silence")
    assert_page_contains(page, "from today to a year ahead")
    expect(page.get_by_label("Hold messages until")).to_have_value("2020-01-01")
    page.get_by_label("Hold messages until").fill(str(date.today() + timedelta(days=3)))
    click_button(page, "Silence")
    assert_page_contains(page, "is silenced.", check_usability=False)
    expect(page.locator(".timeline")).to_contain_text("A new disk is on order.")
    assert deliver_message_titles(portal, webhook) == []

    click_button(page, "End the silence")
    assert_page_contains(page, "is unsilenced.", check_usability=False)
    assert deliver_message_titles(portal, webhook) == ["[system alarm"]
    click_button(page, "Acknowledge")
    assert_page_contains(page, "is acknowledged.", check_usability=False)
    report_finding(portal.store, make_finding("system", subject="control"), AS_OF)
    assert deliver_message_titles(portal, webhook) == ["[system alarm"]
    assert deliver_message_titles(portal, webhook, hours_ahead=5) == ["[system alarm, unanswered"]
    assert incident.id not in webhook.received_messages[0]["title"]


def test_on_call_reads_reply_status_and_only_shared_notes(page, base_url, portal):
    url = f"{base_url}/incidents/{portal.find_incident('missing-values', LEAD_HOSPITAL).id}"
    sign_in(page, url, "lead")
    page.get_by_label("Progress").select_option(label="We are looking into it")
    page.get_by_label("Note").fill("Mrs Quince was not weighed.")
    click_button(page, "Record reply")
    assert_page_contains(page, "Your reply is recorded.", check_usability=False)
    page.get_by_label("Note").fill("The export is fixed on Monday.")
    page.get_by_label("no patient data").check()
    click_button(page, "Record reply")
    assert_page_contains(page, "fixed on Monday", check_usability=False)
    switch_user(page, url, "on-call")
    assert_page_contains(page, "Replied: We are looking into it")
    assert_page_contains(page, "The export is fixed on Monday.", check_usability=False)
    assert "Quince" not in page.content()


def test_operator_approves_rolls_back_and_approves_again(page, base_url, portal):
    report_finding(portal.store, make_finding("model", model="theatre"), AS_OF)
    sign_in(page, f"{base_url}/models", "operator")
    expect(page.get_by_role("heading", name="risk, version 1")).to_contain_text("Benchmark")
    expect(page.get_by_role("heading", name="theatre, version 1")).to_contain_text("Open alarm")
    click_button(page, "Approve")
    assert_page_contains(page, "Version 2 replaces version 1")
    confirm_action(page, "Approve", " ")
    assert_page_contains(page, "A reason is required", check_usability=False)
    confirm_action(page, "Approve", "Better calibrated.")
    click_button(page, "Roll back to version 1")
    confirm_action(page, "Roll back", "Approved too early.")
    click_button(page, "Approve version 2 again")
    confirm_action(page, "Approve", "The committee agreed.")
    assert_page_contains(page, "Version 2 of before is approved again.", check_usability=False)
    card = page.locator("section", has=page.get_by_role("heading", name="before, version 2"))
    card.get_by_text("History").click()
    assert_page_contains(page, "Approved too early.")
    assert_every_event_has_a_time(card)
    automatic_card = page.locator("section", has=page.get_by_role("heading", name="risk, version"))
    automatic_card.get_by_text("History").click()
    assert_every_event_has_a_time(automatic_card)


def test_lists_and_access_log_are_filtered_and_log_is_exported(page, base_url, portal):
    portal.create_session_client("lead")

    def apply_filters(**labels_by_control):
        page.get_by_text("Filter this list").click()
        for control, label in labels_by_control.items():
            page.get_by_role("combobox", name=control).select_option(label=label)
        click_button(page, "Apply filters")
        expect(page.get_by_role("link", name="Clear filters")).to_be_visible(timeout=60_000)

    sign_in(page, f"{base_url}/incidents", "operator")
    apply_filters(Hospital=OTHER_HOSPITAL_NAME, Cause="Data")
    assert_page_contains(page, "A field is being left empty")
    expect(page.locator(".entries .title")).to_have_text(
        [f"A field is being left empty: {OTHER_HOSPITAL_NAME}, Weight"]
    )
    page.goto(f"{base_url}/files")
    apply_filters(Hospital=LEAD_HOSPITAL_NAME)
    expect(page.locator(".entries .title")).to_have_text(["both-with-zebra.csv", "own.csv"])
    page.goto(f"{base_url}/hospitals")
    apply_filters(Verdict="Alarm")
    expect(page.get_by_role("rowheader")).to_have_count(2)
    page.goto(f"{base_url}/system/log")
    apply_filters(Who="lee")
    assert_page_contains(page, "signed in")
    entries = pd.read_csv(download_file(page, "Download these entries"))
    assert entries[["actor", "action"]].to_numpy().tolist() == [["lee", "signed in"]]
