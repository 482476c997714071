"""A clinical fact that is stated once has the same consequences in the calculator and in intake."""

import numpy as np
import pytest

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table
from monitoring.simulator import simulate
from monitoring.web.calculator_form import build_field_questions, complete_case, parse_case

DICTIONARIES = {
    profile: Dictionary.from_file(PROFILES_DIRECTORY / profile / "dictionary.toml")
    for profile in ("nacsa", "sts")
}
AGE_FIELDS = {"nacsa": "AGE_AT_OP", "sts": "Age"}
# Profile, the stated fact, a contradicting value that a file may hold, and the consequences.
FACTS = [
    (
        "nacsa",
        {"AORTIC_VALVE_PROCEDURE": "Replacement", "MITRAL_VALVE_PROCEDURE": "Repair"},
        {"VALVE": "0", "VALVES_REPLACED_REPAIRED": "0", "TRICUSPID_VALVE_PROCEDURE": ""},
        {"VALVE": 1, "VALVES_REPLACED_REPAIRED": 2},
    ),
    (
        "nacsa",
        {"AORTIC_DISSECTION": "1"},
        {"MAJOR_AORTIC": "0"},
        {"MAJOR_AORTIC": 1, "procedure_group": "Aortic"},
    ),
    ("nacsa", {"AORTIC_ARCH_PROCEDURE": "1"}, {"MAJOR_AORTIC": ""}, {"MAJOR_AORTIC": 1}),
    (
        "nacsa",
        {"OTHER_ACTUAL_CARDIAC_PROCS": "Septal rupture"},
        {"OTHER_CARDIAC_PROCS": "0"},
        {"OTHER_CARDIAC_PROCS": 1},
    ),
    (
        "nacsa",
        {"INTERVAL_SURGERY_AND_LAST_MI": "1 to 30 days"},
        {"NUMBER_OF_PREVIOUS_MIS": "No MI"},
        {"NUMBER_OF_PREVIOUS_MIS": "One", "recent_mi": 1},
    ),
    ("sts", {"DiabCtrl": "Insulin"}, {"Diabetes": "0"}, {"Diabetes": 1}),
    ("sts", {"CVA": "1"}, {"CVD": "0"}, {"CVD": 1}),
    ("sts", {"MIWhen": "1 to 7 days"}, {"PrevMI": "0"}, {"PrevMI": 1}),
    ("sts", {"PrCAB": "1"}, {"Incidenc": "First"}, {"Incidenc": "Second"}),
]


def complete_form(profile, **values):
    dictionary = DICTIONARIES[profile]
    variables = dictionary.get_predictors("pre", "intra")
    answers = {name: [value] for name, value in ({AGE_FIELDS[profile]: "70"} | values).items()}
    entered_values = parse_case(build_field_questions(dictionary, variables), answers)
    return complete_case(entered_values, dictionary, variables, "").iloc[0]


@pytest.fixture(scope="module")
def exports():
    return {
        profile: simulate(profile, seed=1, operations=100, hospitals=2).export.astype(object)
        for profile in DICTIONARIES
    }


@pytest.mark.parametrize(("profile", "fact", "contradiction", "expected"), FACTS)
def test_fact_implies_the_same_values_in_form_and_file(
    exports, profile, fact, contradiction, expected
):
    form_case = complete_form(profile, **fact)
    assert form_case[list(expected)].to_dict() == expected
    table = exports[profile].assign(**fact, **contradiction)
    cases = clean_table(table, DICTIONARIES[profile]).cases
    assert cases[list(expected)].drop_duplicates().to_dict("records") == [expected]


def test_implied_value_never_lowers_a_submitted_one(exports):
    table = exports["nacsa"].assign(
        VALVES_REPLACED_REPAIRED="4", AORTIC_VALVE_PROCEDURE="Repair", MAJOR_AORTIC="1"
    )
    cases = clean_table(table, DICTIONARIES["nacsa"]).cases
    assert np.all(cases[["VALVES_REPLACED_REPAIRED", "MAJOR_AORTIC"]] == [4, 1])


def test_form_asks_for_each_valve_and_not_for_their_total():
    questions = build_field_questions(DICTIONARIES["nacsa"], ["VALVE"])
    assert [question.label for question in questions] == [
        "Age",
        *(f"{valve} valve procedure" for valve in ("Aortic", "Mitral", "Tricuspid", "Pulmonary")),
    ]
    assert complete_form("nacsa")[["VALVE", "VALVES_REPLACED_REPAIRED"]].tolist() == [0, 0]


def test_unchecked_box_is_back_filled_or_false():
    assert complete_form("nacsa", NUMBER_OF_GRAFTS="3")["CABG"] == 1
    assert complete_form("nacsa")["CABG"] == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ACTUAL_CREATININE_AT_SURGERY": "4.5"}, "check the unit"),
        ({"AGE_AT_OP": "9"}, "under 18"),
        ({"NUMBER_OF_PREVIOUS_MIS": "One", "INTERVAL_SURGERY_AND_LAST_MI": "No MI"}, "not agree"),
    ],
)
def test_impossible_answers_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        complete_form("nacsa", **values)
