import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table
from monitoring.registry import model_versions
from monitoring.scores import SCORES
from monitoring.simulator import simulate
from monitoring.web.calculator_form import (
    build_case_frame,
    build_field_questions,
    complete_case,
    parse_case,
)
from monitoring.web.calculators import ScoreCalculator, get_calculators
from tests.incident_factories import make_finding, record_monthly_run
from tests.web import factories
from tests.web.factories import LEAD_HOSPITAL, OTHER_HOSPITAL


def submit_calculator_form(client, model, **values):
    fields = {f"q:{name}": value for name, value in values.items()}
    return client.submit_form(f"/calculator?model={model}", answer_only="1", **fields).text


def extract_estimates(html):
    return re.findall(r'class="figure">([^<]+)', html)


def test_the_logistic_euroscore_matches_its_published_coefficients(portal):
    html = submit_calculator_form(
        portal.create_session_client("lead"), "euroscore_logistic", age="75", female="1"
    )
    assert extract_estimates(html) == [f"{expit(-4.789594 + 0.0666354 * 17 + 0.3304052):.1%}"]
    assert html.index("Age") < html.index("Female")


def test_live_estimates_match_models_and_intraoperative_model_requires_input(portal):
    with portal.store.begin_read() as db:
        preoperative_model, intraoperative_model, stay_model = (
            model_versions.load_model(
                db,
                model_versions.ModelLineage.from_database(db, name).live_version,
                portal.store.workspace.dictionary,
            )
            for name in ("before", "theatre", "stay")
        )
    case = pd.DataFrame({"age": [81.0], "urgent": 1.0, "bypass": 190.0})
    risk, intraoperative_risk, stay_days = (
        model.predict(case)[0] for model in (preoperative_model, intraoperative_model, stay_model)
    )
    lead = portal.create_session_client("lead")
    assert extract_estimates(submit_calculator_form(lead, "live", age="81", urgent="1")) == [
        f"{risk:.1%}",
        f"{stay_days:.1f} days",
    ]
    assert (
        extract_estimates(submit_calculator_form(lead, "live", age="81", urgent="1", bypass="190"))[
            1
        ]
        == f"{intraoperative_risk:.1%}"
    )


def test_single_case_frame_matches_dataframe_across_models(portal):
    case = {"age": np.array([81.0]), "urgent": np.ones(1), "bypass": np.array([190.0])}
    single_case_frame, data_frame = build_case_frame(case), pd.DataFrame(case)
    for _, model in get_calculators(portal.store)["live"].live_models:
        assert model.predict(single_case_frame) == model.predict(data_frame)
        pd.testing.assert_frame_equal(
            model.compute_contributions(single_case_frame), model.compute_contributions(data_frame)
        )


def test_decimal_comma_is_parsed_unless_ambiguous(portal):
    lead = portal.create_session_client("lead")
    assert submit_calculator_form(lead, "live", age="70,5") == submit_calculator_form(
        lead, "live", age=" 70.5"
    )
    assert "must be a number" in submit_calculator_form(lead, "live", age="70", bypass="1,250")


@pytest.mark.parametrize("age", ["700", "nan", "<b>"])
def test_invalid_value_shows_allowed_range_and_no_estimate(portal, age):
    html = submit_calculator_form(portal.create_session_client("lead"), "live", age=age)
    assert "Age must be a number from 18 up to 110 years." in html
    assert not extract_estimates(html)


def test_estimate_shows_warning_while_model_alarm_is_open(portal):
    lead = portal.create_session_client("lead")
    assert "open alarm" not in submit_calculator_form(lead, "live:before", age="70")
    record_monthly_run(portal.store, 19, make_finding("model", model="before"))
    assert "open alarm: predictions too high or too low" in submit_calculator_form(
        lead, "live:before", age="70"
    )
    assert "open alarm" not in submit_calculator_form(lead, "live:stay", age="70")


def test_calculator_does_not_store_or_log_inputs(portal, caplog):
    def read_workspace_files():
        files = portal.store.workspace.root.rglob("*")
        return {
            path: path.read_bytes()
            for path in files
            if path.is_file() and not path.name.endswith("-shm")
        }

    lead = portal.create_session_client("lead")
    original_files = read_workspace_files()
    assert extract_estimates(submit_calculator_form(lead, "live", age="77.25"))
    assert read_workspace_files() == original_files
    assert "77.25" not in caplog.text


@settings(max_examples=60)
@given(st.sampled_from(sorted(SCORES)), st.data())
def test_arbitrary_input_returns_estimate_or_validation_error(name, data):
    calculator = ScoreCalculator(SCORES[name])
    text_strategy = st.sampled_from(["", "1", "0", "65", "80", "170", "-1", "1e999", "x"])
    form_values = {
        question.name: [
            data.draw(
                st.sampled_from(["", *question.choices]) if question.choices else text_strategy
            )
        ]
        for question in calculator.questions
    }
    try:
        (estimate,) = calculator.compute_result(form_values, "").estimates
    except Refusal:
        return
    assert re.fullmatch(r"(under )?[\d.]+(%| points?)", estimate.formatted_value)


@pytest.mark.parametrize("profile", ["nacsa", "sts"])
def test_form_values_produce_same_case_as_intake(profile):
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / profile / "dictionary.toml")
    submission = simulate(profile, seed=1, operations=100, hospitals=2).export
    cases = clean_table(submission, dictionary).cases.head(10)
    variables = dictionary.get_predictors("pre", "intra")
    questions = build_field_questions(dictionary, variables)
    for _, case in cases.dropna(
        subset=[question.name for question in questions if question.is_checkbox]
    ).iterrows():
        non_null_values = {
            question.name: case[question.name]
            for question in questions
            if pd.notna(case[question.name])
        }
        form_values = {
            name: value.split(";") if isinstance(value, str) else [f"{value:g}"]
            for name, value in non_null_values.items()
        }
        form_case = complete_case(
            parse_case(questions, form_values), dictionary, variables, ""
        ).iloc[0]
        for name in form_case.index.drop([DATE, HOSPITAL]):
            is_equal = form_case[name] == (
                case[name] if isinstance(case[name], str) else pytest.approx(case[name])
            )
            assert is_equal or np.all(pd.isna([form_case[name], case[name]])), name


@pytest.mark.parametrize("model", ["live", "live:stay", *SCORES])
@pytest.mark.parametrize(("age", "message"), [("", "Enter the age."), ("9", "18")])
def test_empty_form_or_child_gets_no_estimate(portal, model, age, message):
    html = submit_calculator_form(portal.create_session_client("lead"), model, age=age)
    assert message in html
    assert not extract_estimates(html)


def test_creatinine_is_converted_from_the_selected_unit(portal):
    def calculate(creatinine, unit):
        values = {"creatinine_umol_l": creatinine, "creatinine_umol_l:unit": unit}
        return submit_calculator_form(lead, "euroscore2", age="70", **values)

    lead = portal.create_session_client("lead")
    # Published terms: the constant, age 70, and a clearance under 50 mL/min.
    expected = [f"{expit(-5.324537 + 11 * 0.0285181 + 0.8592256):.1%}"]
    assert extract_estimates(calculate("4.5", "mg/dL")) == expected
    assert extract_estimates(calculate("398", "µmol/L")) == expected
    assert "from 20 up to 2652 µmol/L: check the unit" in calculate("4.5", "µmol/L")
    assert "up to 30 mg/dL: check the unit" in calculate("90", "mg/dL")
    assert "choose the unit" in calculate("90", "mmol/L")


def test_selected_model_decides_both_the_questions_and_the_answer(portal):
    fields = {"model": "euroscore_additive", "q:age": "75"}
    html = portal.create_session_client("lead").submit_form("/calculator?model=live", **fields).text
    assert extract_estimates(html) == ["4 points"]
    assert '<option value="euroscore_additive" selected>' in html
    assert 'name="q:age" value="75"' in html


def test_model_that_reads_the_hospital_asks_an_operator_and_uses_a_leads_own(portal):
    def calculate(client, hospital):
        fields = {"model": "live:local", "hospital": hospital, "q:age": "70", "answer_only": "1"}
        return client.submit_form("/calculator", **fields).text

    cases = factories.generate_cases().rename(columns={"hospital": HOSPITAL})
    cases[HOSPITAL] = cases[HOSPITAL].astype("category")
    factories.register_model(portal.store, cases, "local", "death", ["age", HOSPITAL])
    ((_, model),) = get_calculators(portal.store)["live:local"].live_models
    risks = model.predict(pd.DataFrame({"age": 70.0, HOSPITAL: [LEAD_HOSPITAL, "C"]}))
    lead_risk, other_risk = (f"{risk:.1%}" for risk in risks)
    operator, lead = map(portal.create_session_client, ("operator", "lead"))
    assert "Choose the hospital" in calculate(operator, "")
    assert "Choose the hospital" in calculate(operator, "no such code")
    assert extract_estimates(calculate(operator, "C")) == [other_risk] != [lead_risk]
    assert extract_estimates(calculate(lead, "C")) == [lead_risk]
    assert OTHER_HOSPITAL in operator.get("/calculator?model=live:local").text
    assert OTHER_HOSPITAL not in lead.get("/calculator?model=live:local").text
    assert 'name="hospital"' not in operator.get("/calculator?model=live:before").text


@pytest.mark.parametrize(
    ("name", "expected_value"),
    [
        ("euroscore_additive", "5 points"),  # 3 for the aorta, and 2 for other than isolated CABG
        ("euroscore2", f"{expit(-5.324537 + 0.0285181 + 0.6527205 + 0.0062118):.1%}"),
    ],
)
def test_aortic_surgery_is_not_scored_as_isolated_cabg(name, expected_value):
    answers = {"age": ["50"], "thoracic_aorta": ["1"]}
    (estimate,) = ScoreCalculator(SCORES[name]).compute_result(answers, "").estimates
    assert estimate.formatted_value == expected_value
