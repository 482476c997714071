"""The calculator, and the report's account of the same clinical facts, in Chromium."""

from datetime import date

import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.special import expit

from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.workspace import SETTINGS_FILE, Workspace
from monitoring.simulator import simulate
from monitoring.store.database import Store
from monitoring.web.app import attach_store
from monitoring.web.calculators import get_calculators
from tests.reports.factories import load_latest_run, monitor_and_publish
from tests.web import factories
from tests.web.browser_support import assert_page_contains, click_link, sign_in, switch_user
from tests.web.factories import LEAD_HOSPITAL, LEAD_HOSPITAL_NAME, OTHER_HOSPITAL_NAME

pytestmark = pytest.mark.browser

NACSA_SETTINGS = """
monitor_from = 2018-12-01
intake.settle_seconds = 0
reports.pdf = false
models.live = {outcome = "death", kind = "score", score = "euroscore2", calibrate = false}
"""


@pytest.fixture(scope="module")
def nacsa_cases():
    """Return a year's export in which the lead's hospital has every mitral repair."""
    cases = simulate(
        operations=900, hospitals=3, start=date(2018, 1, 1), end=date(2018, 12, 31)
    ).export.astype(object)
    is_repair = cases["MITRAL_VALVE_PROCEDURE"] == "2. Repair"
    cases.loc[is_repair | (cases["HOSPITAL_IDENTIFIER"] == "H01"), "HOSPITAL_IDENTIFIER"] = (
        LEAD_HOSPITAL
    )
    return cases


@pytest.fixture(scope="module")
def nacsa_store(nacsa_cases, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nacsa")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RISKWATCH_DATABASE_URL", raising=False)
        Workspace.from_profile(directory, "nacsa")
        (directory / SETTINGS_FILE).write_text(NACSA_SETTINGS)
        store = Store(Workspace.open(directory))
    monitor_and_publish(store, nacsa_cases, date(2018, 12, 31))
    # With a model that reads them, the form asks about the aortic arch and dissection too.
    *_, cohort = load_latest_run(store)
    variables = ["AORTIC_ARCH_PROCEDURE", "AORTIC_DISSECTION"]
    factories.register_model(store, cohort.cases, "aortic", "death", variables)
    factories.add_users(store)
    yield store
    store.engine.dispose()


def test_valve_and_aorta_answers_count_in_calculator_and_report(
    page, base_url, portal, nacsa_store, nacsa_cases
):
    def assert_risk(*procedure_terms):
        """The terms are EuroSCORE II's published coefficients."""
        risk = expit(-5.324537 + 21 * 0.0285181 + 1.086517 + sum(procedure_terms))
        expect(page.locator("#answer .figure").first).to_have_text(f"{risk:.1%}", timeout=60_000)

    attach_store(portal.app, nacsa_store)
    sign_in(page, f"{base_url}/calculator", "lead")
    page.get_by_role("textbox", name="Age").fill("80")
    page.get_by_label("Cardiogenic shock").check()
    page.get_by_label("Coronary bypass").check()
    assert_risk()
    page.get_by_label("Aortic valve procedure").select_option("Replacement")
    assert_risk(0.5521478)  # two procedures
    page.get_by_label("Surgery on the aortic arch").check()
    page.get_by_label("Aortic dissection").check()
    assert_risk(0.9724533, 0.6527205)  # three procedures, and the thoracic aorta
    assert_page_contains(page, "Valves operated on: 1; Surgery on the thoracic aorta")

    click_link(page, "My hospital")
    assert_page_contains(page, "Indicators")
    click_link(page, "Read the report")
    is_repair = nacsa_cases["MITRAL_VALVE_PROCEDURE"] == "2. Repair"
    own_share = is_repair[nacsa_cases["HOSPITAL_IDENTIFIER"] == LEAD_HOSPITAL].mean()
    cells = page.get_by_role("row", name="Mitral valve procedure: Repair").get_by_role("cell")
    expect(cells).to_contain_text([f"{own_share:.1%}", f"{is_repair.mean():.1%}"], timeout=60_000)


def test_operator_chooses_the_hospital_and_lead_gets_their_own(page, base_url, portal):
    cases = factories.generate_cases().rename(columns={"hospital": HOSPITAL})
    cases[HOSPITAL] = cases[HOSPITAL].astype("category")
    factories.register_model(portal.store, cases, "local", "death", ["age", HOSPITAL])
    ((_, model),) = get_calculators(portal.store)["live:local"].live_models
    risks = model.predict(pd.DataFrame({"age": 70.0, HOSPITAL: [LEAD_HOSPITAL, "C"]}))
    lead_risk, other_risk = (f"{risk:.1%}" for risk in risks)
    assert lead_risk != other_risk
    url, figure = f"{base_url}/calculator?model=live:local", page.locator("#answer .figure")

    sign_in(page, url, "operator")
    page.get_by_label("Age").fill("70")
    assert_page_contains(page, "Choose the hospital to see this.")
    page.get_by_label("Hospital").select_option("C")
    expect(figure).to_have_text(other_risk, timeout=60_000)
    switch_user(page, url, "lead")
    page.get_by_label("Age").fill("70")
    expect(figure).to_have_text(lead_risk, timeout=60_000)
    expect(page.get_by_label("Hospital").get_by_role("option")).to_have_text([LEAD_HOSPITAL_NAME])
    assert OTHER_HOSPITAL_NAME not in page.content()


def test_answer_follows_the_model_selector_and_the_unit(page, base_url):
    figures = page.locator("#answer .figure")
    sign_in(page, f"{base_url}/calculator", "lead")
    page.get_by_label("Age").fill("70")
    expect(figures).to_have_count(2, timeout=60_000)

    page.get_by_label("Model").select_option("euroscore2")
    assert_page_contains(page, "Nashef 2012", check_usability=False)
    expect(page.get_by_label("Age")).to_have_value("70")
    log_odds = -5.324537 + 11 * 0.0285181
    expect(figures).to_have_text([f"{expit(log_odds):.1%}"])

    page.get_by_role("textbox", name="Creatinine").fill("4.5")
    assert_page_contains(page, "check the unit")
    expect(figures).to_have_count(0)
    page.get_by_label("Unit of creatinine").select_option("mg/dL")
    expect(figures).to_have_text([f"{expit(log_odds + 0.8592256):.1%}"], timeout=60_000)

    for age, message in (("9", "under 18"), ("", "Enter the age")):
        page.get_by_label("Age").fill(age)
        assert_page_contains(page, message, check_usability=False)
        expect(figures).to_have_count(0)


def test_value_typed_before_the_script_loads_is_answered(page, base_url):
    sign_in(page, f"{base_url}/", "lead")
    held_routes = []
    page.route("**/portal.js", lambda route: held_routes.append(route))
    page.goto(f"{base_url}/calculator", wait_until="commit")
    page.get_by_label("Age").fill("70")
    while not held_routes:
        page.wait_for_timeout(50)  # this also dispatches Playwright's events
    held_routes[0].continue_()
    expect(page.locator("#answer .figure")).to_have_count(2, timeout=60_000)
