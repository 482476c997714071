"""Takes each shipped recipe's best model through registration, monitoring and the calculator."""

import re
import tomllib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from monitoring.domain.progress import ignore_progress
from monitoring.domain.workers import open_worker_pool
from monitoring.domain.workspace import PROFILES_DIRECTORY, Workspace
from monitoring.simulator import cohorts
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.study import catalogue
from monitoring.study.checkpoints import CheckpointStore
from monitoring.study.cohort import build_study
from monitoring.study.fitting import ModelFitter
from monitoring.study.outputs import get_model_path, save_models
from monitoring.study.recipe import Recipe
from monitoring.study.results import StudyResults
from monitoring.study.runner import fit_all_models
from monitoring.web.calculators import get_calculators
from tests.commands import read_export, run_cli

CHEAP_PARAMS = {
    "xgboost": {"n_estimators": 20, "learning_rate": 0.3},
    "forest": {"n_estimators": 10, "max_depth": 4},
    "gpboost": {"n_estimators": 3},
    "gradient_boosting": {"max_iter": 20, "learning_rate": 0.2},
}


@dataclass(frozen=True)
class Scenario:
    row_count: int
    outcome: str  # the recipe's
    audit_options: str
    monitor_from: str
    answers: dict[str, str]  # of a patient at low risk
    high_risk_answers: dict[str, str]
    study_end: str | None = None  # if the recipe has no later era, it gets the cases up to this day


SCENARIOS = {
    "atrial-fibrillation": Scenario(
        2_400,
        "atrial_fibrillation",
        "--hospital hospital --date date --outcome postoperative_af --predictors age,sex",
        "2019-11-01",
        {"age": "70", "sex": "Male", "race": "White", "diagnoses": "R07.9"},
        {"diagnoses": "I34.0; I50.9; E87.6; N18.9; I35.0", "drugs": "furosemide"},
        study_end="2018-12-31",
    ),
    "risk-groups": Scenario(
        1_000,
        "risk_group",
        "--hospital hospital --date date --outcome died --predictors age,female",
        "2019-11-01",
        {"age": "50"},
        {"age": "82", "critical_state": "1", "other_than_isolated_cabg": "1"},
        study_end="2018-12-31",
    ),
    "resource-use": Scenario(
        1_200,
        "length_of_stay",
        "--hospital hospital --date date --outcome length_of_stay --predictors age,elective",
        "2021-05-01",
        {"age": "50", "elective": "1"},
        {"age": "82", "elective": ""},
    ),
    "hospital-effects": Scenario(
        6_000,
        "death",
        "--hospital HOSPITAL_IDENTIFIER --date DATE_AND_TIME_OF_OPERATION "
        "--outcome PATIENT_STATUS_AT_DISCHARGE",
        "2019-02-01",
        {"AGE_AT_OP": "50", "OPERATIVE_URGENCY": "Elective"},
        {"AGE_AT_OP": "85", "OPERATIVE_URGENCY": "Emergency", "CARDIOGENIC_SHOCK_PRE_OP": "1"},
    ),
    "intraoperative": Scenario(
        4_000,
        "composite",
        "--hospital ParticID --date SurgDt --outcome composite --risk PredMM",
        "2016-11-01",
        {"Age": "50", "Status": "Elective", "OpCAB": "1", "IBdRBCU": "0", "PerfusTm": "60"},
        {"Age": "85", "Status": "Emergent", "IBdRBCU": "6", "PerfusTm": "180"},
        study_end="2015-12-31",
    ),
}


def simulate_cases(cohort_name, row_count):
    """Return the simulated cohort, with the columns that any workspace needs."""
    cases, rng = getattr(cohorts, cohort_name)(rows=row_count), np.random.default_rng(0)
    if cohort_name in ("atrial_fibrillation", "risk_groups"):
        cases["hospital"] = rng.choice(["A", "B", "C"], len(cases))
        cases["date"] = np.datetime64("2017-01-01") + rng.integers(1_095, size=len(cases)).astype(
            "timedelta64[D]"
        )
    if cohort_name == "risk_groups":
        cases["died"] = rng.binomial(1, 0.4 * (cases["age"] / 90) ** 3)
    return cases


def load_cheap_recipe(name, outcome):
    """Return shipped recipe `name` with all its models, for one outcome and with no search."""
    content = tomllib.loads(catalogue.find_recipe(name).read_text(encoding="utf-8"))
    applicable_models = Recipe.from_dict(content, name).get_model_names(outcome)
    content["models"] = {
        model: spec | {"params": spec.get("params", {}) | CHEAP_PARAMS.get(spec.get("learner"), {})}
        for model, spec in content["models"].items()
        if model in applicable_models
    }
    content["splits"] |= {key: 2 for key in ("repeats", "folds") if key in content["splits"]}
    overrides = {
        "outcomes": {outcome: content["outcomes"][outcome]},
        "resamples": 20,
        "tuning": {},
        "questions": [],
        "analyses": [],
    }
    return Recipe.from_dict(content | overrides, name)


def compute_estimate(calculator, answers, hospital):
    form_values = {name: [value] for name, value in answers.items()}
    (estimate,) = calculator.compute_result(form_values, hospital).estimates
    assert estimate.formatted_value, estimate.source
    return float(re.search(r"[\d.]+", estimate.formatted_value)[0])


@pytest.mark.parametrize("name", catalogue.BUILTIN_RECIPES)
def test_best_model_is_registered_monitored_retrained_and_used_in_calculator(name, tmp_path):
    scenario, workspace = SCENARIOS[name], tmp_path / "workspace"
    recipe = load_cheap_recipe(name, scenario.outcome)
    audit_options = scenario.audit_options.split()
    _, hospital_column, _, date_column, _, outcome_column, *_ = audit_options
    cases = simulate_cases(recipe.cohort.simulate, scenario.row_count)
    cases.to_csv(tmp_path / "cases.csv", index=False)
    study_file, add_options = tmp_path / "cases.csv", []
    if scenario.study_end:
        study_file, add_options = tmp_path / "earlier.csv", ["--trained-to", scenario.study_end]
        is_earlier = pd.to_datetime(cases[date_column].astype(str)) <= scenario.study_end
        cases[is_earlier].to_csv(study_file, index=False)
    fitter = ModelFitter(build_study(recipe, tmp_path, study_file), CheckpointStore(tmp_path))
    with open_worker_pool(fitter, 1, ignore_progress) as worker_pool:
        fits = fit_all_models(worker_pool)
    save_models(fitter, fits, tmp_path / "study", scenario.outcome)
    best_model = StudyResults(fitter, fits).build_evaluations(scenario.outcome)[0].rank_models()[0]

    if recipe.cohort.profile:
        dictionary_file = PROFILES_DIRECTORY / recipe.cohort.profile / "dictionary.toml"
        audit_options += ["--dictionary", dictionary_file]
    audit_options += ["--monitor-from", scenario.monitor_from, "--no-reports"]
    run_cli("audit", tmp_path / "cases.csv", "-w", workspace, *audit_options)
    model_file = tmp_path / "study" / get_model_path(recipe, scenario.outcome, best_model)
    add_options += ["--name", "best", "--outcome", outcome_column, "--by", "Operator"]
    run_cli("models", "add", model_file, "-w", workspace, *add_options)

    next_month_end = pd.Timestamp(scenario.monitor_from) + pd.offsets.MonthEnd(3)
    run_cli("run", "--as-of", next_month_end.date(), "--no-reports", "-w", workspace)
    assert read_export(workspace, "metrics").query("model == 'best'")["value"].notna().any()

    run_cli("models", "retrain", "best", "-w", workspace)
    store = Store(Workspace.open(workspace))
    with store.begin_read() as db:
        decision = models.list_decisions(db, "best")[-1]
    assert decision.comparison, decision.summary

    calculator, hospital = get_calculators(store)["live:best"], cases[hospital_column].iloc[0]
    high_risk_answers = scenario.answers | scenario.high_risk_answers
    assert compute_estimate(calculator, high_risk_answers, hospital) > compute_estimate(
        calculator, scenario.answers, hospital
    )
