"""Checks that the shipped profiles parse simulated exports back to the true values."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.cohort import QUARANTINED
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.expressions.evaluator import evaluate_expression
from monitoring.domain.settings import Settings
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table
from monitoring.scores import SCORES
from monitoring.simulator import UnitChange, simulate
from monitoring.simulator.risk import build_euroscore2_inputs

CREATININE = "ACTUAL_CREATININE_AT_SURGERY"


def load_dictionary(profile):
    return Dictionary.from_file(PROFILES_DIRECTORY / profile / "dictionary.toml")


def compute_score(name, dictionary, cases):
    inputs = {
        key: evaluate_expression(expression, cases)
        for key, expression in dictionary.scores[name].items()
    }
    assert set(inputs) <= {entry.name for entry in SCORES[name].inputs}
    return SCORES[name].compute(pd.DataFrame(inputs))


def make_cleaned_case(**cells):
    """Return one cleaned NACSA case with default values, overridden by `cells`."""
    row = {
        "HOSPITAL_IDENTIFIER": "H01",
        "LOCAL_PATIENT_IDENTIFIER": "1",
        "DATE_AND_TIME_OF_OPERATION": "01/02/2017 09:00",
        "AGE_AT_OP": "59",
        "SEX": "1. Male",
        "CABG": "1. Yes",
        "PATIENT_STATUS_AT_DISCHARGE": "0. Alive",
    }
    return clean_table(pd.DataFrame([row | cells]), load_dictionary("nacsa")).cases


@pytest.fixture(scope="module", params=["nacsa", "sts"])
def cleaned_registry(request):
    registry = simulate(request.param, operations=8_000, hospitals=12, excluded=200)
    dictionary = load_dictionary(request.param)
    return registry, dictionary, clean_table(registry.export, dictionary)


def test_exactly_the_excluded_rows_are_removed(cleaned_registry):
    registry, _, cleaning_result = cleaned_registry
    assert sorted(cleaning_result.source_rows) == list(np.flatnonzero(registry.truth.included))
    assert all(cleaning_result.exclusion_counts.values())
    assert not cleaning_result.cases[QUARANTINED].any()


def test_dictionary_covers_every_exported_column_and_label(cleaned_registry):
    registry, dictionary, cleaning_result = cleaned_registry
    assert set(registry.export) <= {*dictionary.fields, *dictionary.key_fields}
    export = registry.export.take(cleaning_result.source_rows).reset_index(drop=True)
    for name, field in dictionary.submitted_fields.items():
        if name in export:
            is_populated = ~export[name].isin(["", *dictionary.missing])
            assert cleaning_result.cases[name][is_populated].notna().all(), name
        if field.levels:
            observed_levels = {
                level for cell in cleaning_result.cases[name].dropna() for level in cell.split(";")
            }
            assert observed_levels <= set(field.levels), name


def test_parsed_outcomes_match_truth(cleaned_registry):
    registry, dictionary, cleaning_result = cleaned_registry
    assert len(dictionary.outcomes) == {"NACSA": 2, "STS": 12}[dictionary.name]
    for name, outcome in dictionary.outcomes.items():
        true_outcomes = registry.truth[name][cleaning_result.source_rows].to_numpy()
        np.testing.assert_array_equal(cleaning_result.cases[outcome.field], true_outcomes, name)
        if outcome.eligible:
            assert not true_outcomes[cleaning_result.cases[outcome.eligible] == 0].any()


def test_simulator_and_dictionary_subgroups_match(cleaned_registry):
    registry, dictionary, cleaning_result = cleaned_registry
    population = registry.population
    for name, levels in population.profile.build_subgroups(population.patients).items():
        assert dictionary.fields[name].subgroup
        parsed_levels = (
            cleaning_result.cases[name].astype(object).replace({0.0: "no", 1.0: "yes"}).dropna()
        )
        assert list(parsed_levels) == list(
            levels[cleaning_result.source_rows[parsed_levels.index]]
        ), name


def test_initial_models_and_scores_are_consistent_with_dictionary(cleaned_registry):
    registry, dictionary, cleaning_result = cleaned_registry
    settings = Settings.from_file(
        PROFILES_DIRECTORY / registry.population.profile.name / "riskwatch.toml"
    )
    for model in settings.models.values():
        assert model.outcome in dictionary.outcomes
        assert model.column is None or dictionary.fields[model.column].type == "risk"
    risk = registry.truth.risk[cleaning_result.source_rows].to_numpy()
    for name in ("euroscore2", "euroscore_additive", "euroscore_logistic"):
        assert (
            pd.Series(compute_score(name, dictionary, cleaning_result.cases)).corr(
                pd.Series(risk), "spearman"
            )
            > 0.5
        )


def test_sts_mapping_counts_every_recorded_euroscore_factor():
    row = {
        "ParticID": "1",
        "RecordID": "1",
        "SurgDt": "02/01/2017",
        "Age": "70",
        "Status": "Elective",
        "OpCAB": "Yes, planned",
        "OpValve": "Yes",
        "VSAV": "Yes, planned",
        "AortProc": "Yes, planned",
        "PASYS": "62",
        "CardSympTimeOfAdm": "Unstable Angina",
        "InfEndo": "Yes",
        "InfEndTy": "Treated",
    }
    dictionary = load_dictionary("sts")
    cases = clean_table(pd.DataFrame([row]), dictionary).cases
    factors = {"ccs4": 1, "thoracic_aorta": 1, "pa_systolic_mmhg": 62}
    inputs = pd.DataFrame([{"age": 70, "weight_of_intervention": "three_plus"} | factors])
    assert compute_score("euroscore2", dictionary, cases) == pytest.approx(
        SCORES["euroscore2"].compute(inputs)
    )


def test_euroscore_from_export_matches_truth_for_complete_rows():
    registry, dictionary = simulate(operations=4_000, variation=0), load_dictionary("nacsa")
    cleaning_result = clean_table(registry.export, dictionary)
    true_scores = SCORES["euroscore2"].compute(
        build_euroscore2_inputs(registry.population.patients)
    )
    is_equal = np.isclose(
        compute_score("euroscore2", dictionary, cleaning_result.cases),
        true_scores[cleaning_result.source_rows],
        rtol=1e-6,
    )
    source_columns = dictionary.get_source_fields(
        name
        for name in dictionary.fields
        if any(name in expression for expression in dictionary.scores["euroscore2"].values())
    )
    required_columns = [
        name
        for name in source_columns
        if not name.startswith(("NAT_", "PA_", "LEFT_VENT"))
        and not name.endswith("_VALVE_PROCEDURE")  # blank for a valve left alone
    ]
    is_complete = cleaning_result.cases[required_columns].notna().all(axis=1)
    assert is_complete.mean() > 0.8
    assert is_equal[is_complete].all()


def test_an_export_with_only_a_few_columns_is_scored():
    risk = compute_score("euroscore2", load_dictionary("nacsa"), make_cleaned_case())
    assert risk == pytest.approx([0.0049865156])


@pytest.mark.parametrize("height", ["177.8", "1.778", "70"])
def test_height_is_read_in_centimetres_metres_or_inches(height):
    assert make_cleaned_case(HEIGHT=height).HEIGHT[0] == pytest.approx(177.8)


def test_wrong_unit_creatinine_is_kept_for_monitors_and_excluded_from_score():
    registry = simulate(operations=300, faults=[UnitChange(start=date(2012, 1, 1))])
    dictionary = load_dictionary("nacsa")
    cases = clean_table(registry.export, dictionary).cases
    assert cases[CREATININE].notna().mean() > 0.9
    assert cases[CREATININE].median() == pytest.approx(0.9, abs=0.1)
    assert cases.creatinine_clearance.isna().all()
    assert np.isfinite(compute_score("euroscore2", dictionary, cases)).all()


def test_ejection_fraction_category_is_back_filled_and_overrides_number():
    assert make_cleaned_case(LEFT_VENTRICULAR_FUNCTION="25").EJECTION_FRACTION_CATEGORY[0] == "Poor"
    cases = make_cleaned_case(LEFT_VENTRICULAR_FUNCTION="25", EJECTION_FRACTION_CATEGORY="1. Good")
    assert np.isnan(cases.LEFT_VENTRICULAR_FUNCTION[0])


def test_patient_identifiers_are_dropped_from_cases():
    cases = make_cleaned_case(
        NHS_NUMBER="9990000018", SURNAME="Example", POSTCODE="ZZ99 9ZZ", DOB="01/01/1958"
    )
    assert not {"9990000018", "Example", "ZZ99 9ZZ", "01/01/1958"} & set(cases.iloc[0].astype(str))
