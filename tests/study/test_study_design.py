"""Tests of splits, data leakage, recovery of simulated effects and recipe validation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitoring.domain.errors import Refusal
from monitoring.study import catalogue, sampling, splits
from monitoring.study.cohort import build_study
from monitoring.study.recipe import Recipe
from monitoring.study.statistics import classify_gain

ALL_STEPS_RECIPE = """
outcomes = { death.field = "died", stay = { field = "stay", kind = "duration" } }
tuning = { search = "grid", reserve = RESERVE, spaces.xgboost.n_estimators = [4, 8, 16] }
selections.top = { method = "shap", keep = 2 }
selections.svc = { method = "support-vector", strength = 0.05 }
selections.fewest = { method = "elimination", learner = "linear", outcome = "stay" }
[models]
A = { learner = "xgboost", variables = "all", select = "top", hospitals = "random" }
B = { learner = "logistic", variables = "all", select = "svc" }
C = { learner = "logistic", variables = "all", select = "fewest" }
D = { score = "chads2" }
E = { learner = "linear", variables = "all" }
"""


@pytest.mark.parametrize(
    ("design", "reserve"), [("later_from = 2020-01-01", 0), ("repeats = 1, stratify = false", 0.3)]
)
def test_test_set_values_do_not_leak_into_models(study_harness, design, reserve):
    recipe = f"splits = {{ {design} }}" + ALL_STEPS_RECIPE.replace("RESERVE", str(reserve))
    original_results = study_harness.fit_models(recipe)
    test_rows = original_results.get_test_rows("death")
    study_harness.cases.loc[test_rows, "died"] = 1 - study_harness.cases.loc[test_rows, "died"]
    study_harness.cases.loc[test_rows, ["stay", "noise"]] = 99
    perturbed_results = study_harness.fit_models(recipe)
    for model in "ABCD":
        assert (
            original_results.get_final_fit("death", model).key
            != perturbed_results.get_final_fit("death", model).key
        )
        assert (
            original_results.load_final_model("death", model).model_dump()
            == perturbed_results.load_final_model("death", model).model_dump()
        )


def test_splits_are_stratified_and_exclude_reserved_and_later_cases_from_testing(study_harness):
    study = study_harness.create_study("""
        splits = { later_from = 2020-01-01, repeats = 5 }
        tuning.reserve = 0.2
    """)
    is_later_era, died = splits.get_later_era_mask(study), study.targets["death"]
    random_splits = [splits.build_split(study, "death", number) for number in range(5)]
    assert len({tuple(split.test) for split in random_splits}) == 5
    for split in random_splits:
        assert sorted([*split.train, *split.test]) == list(np.flatnonzero(~is_later_era))
        assert set(random_splits[0].reserved) <= set(split.train)
        assert len(split.test) == pytest.approx(0.3 * (~is_later_era).sum(), abs=1)
        assert died[split.test].sum() == pytest.approx(died[random_splits[0].test].sum(), abs=1)


def test_folds_test_each_case_once(study_harness):
    assert sorted(study_harness.fit_models("splits.folds = 3").get_test_rows("death")) == list(
        range(900)
    )


@settings(max_examples=30)
@given(st.integers(1, 499), st.integers(10, 600))
def test_weighted_sample_preserves_case_and_event_totals(event_count, max_rows):
    target = (np.arange(500) < event_count).astype(float)
    rows, weights = sampling.sample_weighted_rows(np.arange(500), target, max_rows, 0)
    weights = np.ones(500) if weights is None else weights
    assert len(set(rows)) == min(max_rows, 500)
    assert (weights.sum(), weights @ target[rows]) == pytest.approx((500, event_count))


@pytest.mark.parametrize("spread", [0.8, 0])
def test_hospital_effects_improve_auc_only_when_hospitals_differ(study_harness, spread):
    study_harness.cases = study_harness.generate_cases(6000, spread)
    models = {
        "plain": ("xgboost", "ignored", 60),
        "one_hot": ("xgboost", "one-hot", 60),
        "mixed": ("xgboost", "random", 60),
        "forest": ("forest", "random", 40),
        "gpboost": ("gpboost", "random", 30),
    }
    tables = (
        f'[models.{name}]\nlearner = "{learner}"\nvariables = "all"\n'
        f'hospitals = "{hospitals}"\nparams.n_estimators = {tree_count}'
        for name, (learner, hospitals, tree_count) in models.items()
    )
    (evaluation,) = study_harness.fit_models(
        "\n".join(['metrics = ["auc", "oe"]', *tables])
    ).build_evaluations("death")
    for model in ("one_hot", "mixed", "forest", "gpboost"):
        assert (classify_gain(evaluation.compute_gain(model, "plain", "auc")) == "better") == bool(
            spread
        ), model
        assert evaluation.estimates[model]["oe"].value == pytest.approx(1, abs=0.15), model


@pytest.mark.parametrize("name", catalogue.BUILTIN_RECIPES)
def test_each_builtin_recipe_builds_a_study_from_its_simulated_cohort(name, tmp_path):
    recipe = Recipe.from_file(catalogue.find_recipe(name))
    small_cohort = recipe.cohort.model_copy(update={"simulated_rows": 1500})
    study = build_study(recipe.model_copy(update={"cohort": small_cohort}), tmp_path, None)
    assert len(study.cases) == pytest.approx(1500, abs=5)
    assert recipe.departures
    if recipe.cohort.profile == "nacsa":
        assert len(study.variables["all"]) == 60
    if recipe.cohort.profile == "sts":
        assert {"balloon_pump_before", "balloon_pump_in_theatre"} <= set(study.variables["both"])


def test_exclusion_counts_and_cases_sum_to_input_rows(study_harness):
    study_harness.cases = study_harness.cases.astype({"died": float})
    study_harness.cases.loc[:4, "died"] = np.nan
    study_harness.cases.loc[3:9, "age"] = 5
    study = study_harness.create_study(
        'cohort = { date = "day", exclude.Child = "age < 18" }\nquick.rows = 500', True
    )
    assert list(study.exclusion_counts.values()) == [7, 3, 390]
    assert len(study.cases) == 500


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ('variables.all = ["agee"]', "no column named agee: did you mean age"),
        ('variables.all = ["age", "died"]', "died is an outcome"),
        (
            'variables.all = ["x"]\ncohort = { date = "day", derive.x = "1 - died" }',
            "is an outcome",
        ),
        ('variables.all = ["unit"]', "it is the hospital"),
        ('variables.all = ["day"]', "dates or free text"),
        ('variables.all = ["lab_*"]', "finds no variable"),
        ('outcomes.death.field = "stay"', "is not yes or no"),
        ("splits.later_from = 2030-01-01", "no case is left to test"),
        ("splits.later_from = 2010-01-01", "too few training cases"),
        ("splits = { repeats = 3, folds = 3 }", "not both"),
        ("cohort = {}", "needs the date column"),
        ("titel = 'x'", "titel: there is no such setting"),
        ('models.A = { learner = "xgb", variables = "all" }', "there is no 'xgb'"),
        ('models.A = { learner = "linear", variables = "all" }', "none of the models"),
        ('models.A = { learner = "id3", variables = "all" }', "ID3 takes no numbers"),
        ('models.A = { learner = "tree", variables = "all", params.depth = 2 }', "no parameter"),
        ('models.A = { learner = "tree", variables = "all", params.max_depth = -2 }', "max_depth"),
        (
            'models.A = { learner = "xgboost", variables = "all", params.subsample = 3 }',
            "subsample",
        ),
        ('models.A = { learner = "knn", variables = "all", params.k = 0 }', "cannot be fitted"),
        (
            '[models.A]\nlearner = "gpboost"\nvariables = "all"\nhospitals = "random"\n'
            'params.max_depth = "x"',
            "cannot be fitted",
        ),
        ('analyses = [{ type = "delong", control = "Other" }]', "there is no 'Other'"),
        ('analyses = [{ type = "fairness" }]', "needs `protected`"),
        ('analyses = [{ type = "network", first = "agee" }]', "agee is not one of"),
        ('analyses = [{ type = "paper-tests", metrics = "acu" }]', "there is no 'acu'"),
        ('selections.s = { method = "prevalence", always = "agee" }', "agee is not one of"),
        ('selections.s = { method = "elimination", learner = "gpboost" }', "no 'gpboost'"),
        ("variables.all = []", "variables.all"),
        ('models.A.risk.death = "died"', "cannot be a risk"),
        (
            'variables = {}\nmodels.A.risk.death = "guess"\nanalyses = [{ type = "correlation" }]',
            "needs a set",
        ),
        (
            'models.A = { learner = "c45", variables = "all" }\n[outcomes.long]\nfield = "stay"\n'
            'kind = "groups"\ngroups = ["no", "yes"]\ncuts = [8]\nrisk = "age"',
            "risks from 0 to 1",
        ),
        ('models.A = { learner = "c45", variables = "all", params.depth = 2 }', "no parameter"),
        ('models.A = { learner = "c45", variables = "all", params.confidence = 25 }', "under 1"),
        (
            '[models.A]\nlearner = "gpboost"\nvariables = "all"\nhospitals = "random"\n'
            "params = { max_dept = 2, n_estimators = 2 }",
            "no parameter 'max_dept'",
        ),
        ('protected = ["age"]', "derive groups from it"),
        ('analyses = [{ type = "rain" }]', "must include auc"),
    ],
)
def test_invalid_recipe_raises_single_line_error(study_harness, changes, message):
    with pytest.raises(Refusal, match=message) as error_info:
        study_harness.fit_models(changes)
    assert "\n" not in str(error_info.value)


def test_text_value_in_numeric_column_raises_error(study_harness):
    study_harness.cases = study_harness.cases.astype({"age": object})
    study_harness.cases.loc[7, "age"] = "sixty"
    with pytest.raises(Refusal, match="age in row 9"):
        study_harness.create_study()


def test_spreadsheet_formatted_csv_gives_identical_cases(study_harness):
    reference_study = study_harness.create_study()
    spreadsheet_cases = study_harness.cases.assign(
        died=study_harness.cases["died"].map({0: "No", 1: " yes"}),
        day=study_harness.cases["day"].dt.strftime("%d/%m/%Y"),
    ).rename(columns=str.upper)
    spreadsheet_cases.to_csv(
        study_harness.cases_path, sep=";", decimal=",", index=False, encoding="utf-16"
    )
    study = build_study(reference_study.recipe, study_harness.directory, study_harness.cases_path)
    assert study.compute_column_digests(
        reference_study.cases
    ) == reference_study.compute_column_digests(reference_study.cases)


def test_label_change_invalidates_tree_checkpoint(study_harness):
    tree_recipe = 'models.Tree = { learner = "c45", variables = "all", params.confidence = 0 }\n'
    study_harness.fit_models(tree_recipe)
    results = study_harness.fit_models(
        tree_recipe + 'cohort = { date = "day", labels.age = "Years lived" }'
    )
    assert any(
        "Years lived" in rule.conditions
        for rule in results.load_final_model("death", "Tree").list_rules()
    )


def test_mixed_forest_with_few_trees_matches_observed_event_rate(study_harness):
    results = study_harness.fit_models("""
        [models.M]
        learner = "forest"
        variables = "all"
        hospitals = "random"
        params.n_estimators = 2
    """)
    cases = results.study.cases.iloc[results.get_training_rows("death")]
    predicted = results.load_final_model("death", "M").predict(cases)
    assert predicted.mean() == pytest.approx(cases["died"].mean(), rel=0.2)
