"""The review's portal pages: access control, and the whole cycle in Chromium."""

import pytest

from monitoring.domain.settings.outliers import ReviewStage
from monitoring.outliers.letters import get_entry_path
from monitoring.pipeline import outlier_review
from monitoring.pipeline.runner import run_pipeline
from tests.browser import assert_accessible, open_checked_page, serve_app
from tests.outliers import factories
from tests.outliers.factories import ABSENT, HIGH, LOW, MISCODED
from tests.web.browser_support import assert_page_contains, click_button, click_link, sign_in
from tests.web.factories import LEAD_HOSPITAL_NAME

# Specified independently of the route decorators, so that an error in either fails a test.
REVIEW_ROUTE_ROLES = {
    "GET /outliers": {"operator", "lead"},
    "POST /outliers": {"operator"},
    "GET /outliers/register.csv": {"operator"},
    "GET /outliers/{review_id}": {"operator"},
    "POST /outliers/{review_id}": {"operator"},
    "GET /outliers/{review_id}/hospital": {"operator", "lead"},
    "POST /outliers/{review_id}/hospital": {"operator", "lead"},
    "GET /outliers/{review_id}/reports/{file_name:path}": {"operator"},
}


def test_each_route_allows_only_its_roles(portal):
    factories.open_review(portal.store)
    factories.decide_outliers(portal.store, factories.OUTLIER_CODES)
    outlier_review.sign_off_review(portal.store, 1, "olive")
    query = get_entry_path(1, MISCODED).partition("?")[2]
    for role in (None, "operator", "lead", "on-call"):
        client = portal.create_session_client(role)
        for route, roles in REVIEW_ROUTE_ROLES.items():
            method, path = route.replace(":path", "").split()
            url = f"{path.format(review_id=1, file_name='annual.html')}?{query}"
            response = client.get(url) if method == "GET" else client.submit_form(url)
            if role is None:
                assert response.headers["location"].startswith("/sign-in"), route
            elif role in roles:
                assert response.status_code in ({200} if method == "GET" else {303, 400}), route
                assert role == "operator" or HIGH not in response.text, route
            else:
                assert response.status_code == 403, route


def test_lead_sees_only_own_notified_entry_and_completes_only_own_stages(portal):
    factories.open_review(portal.store)
    lead, path = portal.create_session_client("lead"), get_entry_path(1, MISCODED)
    factories.complete_stage(portal.store, HIGH)
    assert "alarm level" not in lead.get("/outliers").text.lower()
    for hidden_path in (path, get_entry_path(1, HIGH), get_entry_path(2, MISCODED)):
        assert lead.get(hidden_path).status_code == 404
        assert lead.submit_form(hidden_path, stage="data-check").status_code == 404

    factories.complete_stage(portal.store, MISCODED)
    form = {"result": "alarm level", "note": "Checked."}
    status_codes = [
        lead.submit_form(path, stage=stage, **form).status_code
        for stage in ("data-check", "data-check", "re-analysis", "decision")
    ]
    assert status_codes == [303, 400, 403, 400]
    assert factories.load_record(portal.store).entries[MISCODED].stage == ReviewStage.REANALYSIS


@pytest.mark.browser
def test_outlier_goes_from_notification_through_a_correction_to_sign_off(portal, browser, tmp_path):
    corrections_path = tmp_path / "corrections.csv"
    factories.get_corrections().to_csv(corrections_path, index=False)
    with (
        serve_app(portal.app) as url,
        open_checked_page(browser, "desktop", url) as operator,
        open_checked_page(browser, "phone", url) as lead,
    ):
        sign_in(operator, f"{url}/outliers", "operator")
        operator.get_by_label("First day").fill(str(factories.START))
        operator.get_by_label("Last day").fill(str(factories.END))
        click_button(operator, "Open the review")
        assert_page_contains(operator, "Non-participation")
        click_link(operator, LEAD_HOSPITAL_NAME)
        assert_page_contains(operator, "Draft letter", check_usability=False)
        click_button(operator, "Issue the letter")
        assert_page_contains(operator, "due from the lead", check_usability=False)

        sign_in(lead, f"{url}/files", "lead")
        lead.locator("input[type=file]").set_input_files(corrections_path)
        lead.locator("form:has(input[type=file]) button").click()
        assert_page_contains(lead, "corrections.csv", check_usability=False)
        click_link(lead, "Review")
        assert_page_contains(lead, "Alarm level")
        click_link(lead, LEAD_HOSPITAL_NAME)
        assert_page_contains(lead, "73 events were observed")
        lead.get_by_label("Note").fill("Transfers were coded as deaths. Corrections are sent.")
        click_button(lead, "Record the data check")
        assert_page_contains(lead, "due from the operator", check_usability=False)

        factories.confirm_held_rows(portal.store)
        run_pipeline(portal.store, factories.AS_OF, live=False, reports=False)  # as the DAG would
        operator.reload()
        click_button(operator, "Analyse again")
        assert_page_contains(operator, 'was "alarm level", and is now "not an outlier"', False)
        lead.reload()
        lead.get_by_label("Note").fill("We agree.")
        click_button(lead, "Record the response")
        assert_page_contains(lead, "The response stage is complete", check_usability=False)
        operator.reload()
        operator.get_by_label("Note").fill("Within the limits after correction.")
        assert_accessible(operator)
        click_button(operator, "Dismiss")
        assert_page_contains(operator, "has not confirmed", check_usability=False)

        factories.decide_outliers(portal.store, [HIGH, LOW, ABSENT])
        click_link(operator, "The whole review")
        click_button(operator, "Sign off")
        assert_page_contains(operator, "Signed off by olive", check_usability=False)
        click_link(operator, "Annual report")
        assert_page_contains(operator, "Within the limits after correction.", check_usability=False)
        operator.go_back()
        click_link(operator, "Public edition")
        rows = operator.get_by_role("row")
        assert "Within the expected range" in rows.filter(has_text="St Mary").inner_text()
        assert "Higher than expected" in rows.filter(has_text=HIGH).inner_text()
