import json
import re
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import Workspace
from monitoring.models import serialisation
from monitoring.store.database import Store
from monitoring.study import catalogue, fitting
from monitoring.study.analyses import AnyAnalysis
from monitoring.study.learners import STUDY_LEARNERS
from monitoring.study.outputs import save_models
from monitoring.study.runner import run_study
from monitoring.web.calculators import get_calculators
from tests.browser import assert_accessible, launch_chromium, open_checked_page
from tests.commands import read_export, run_cli

PROJECT_ROOT = Path(__file__).parents[2]
ALL_ANALYSES_RECIPE = """
title = "<script>alert(1)</script>"
metrics = ["cem", "auc", "brier", "f1", "ece", "net_benefit", "calibration_slope", "r2"]
protected = ["urgency"]
splits = { later_from = 2020-01-01, repeats = 3 }
cohort = { hospital = "unit", date = "day", derive.old = "age > 70", labels.age = "<b>Age" }
variables.all = ["age", "old", "shock", "urgency"]
questions = [{ text = "Is <b>boosting better?", models = "Boosted", paper_answer = "yes" }]
outcomes.death.field = "died"
outcomes.stay = { field = "stay", kind = "duration" }
analyses = [
    { type = "differences", pairs = [["*", "Boosted"]] },
    { type = "delong", control = "Given" },
    { type = "paper-tests", tests = ["shapiro", "anova", "bonferroni", "dunnett", "paired"] },
    { type = "rain" },
    { type = "fairness" },
    { type = "calibration" },
    { type = "decision-curve" },
    { type = "shift", pairs = [["Given", "Boosted"]], strata = [0.1, 0.3] },
    { type = "examples", pairs = [["Given", "Boosted"]] },
    { type = "importance", models = "Boosted", summary = true },
    { type = "odds-ratios", models = "Tree" },
    { type = "elimination", variables = "all", learners = "logistic" },
    { type = "rules", models = "Tree" },
    { type = "correlation" },
    { type = "network", models = "Tree" },
]
[models]
Boosted = { learner = "xgboost", variables = "all", params.n_estimators = 20 }
Tree = { learner = "c45", variables = "all" }
Given = { risk.death = "guess" }
"""


def run_study_command(study_harness, overrides="", *options):
    (study_harness.directory / "mine.toml").write_text(
        tomli_w.dumps(study_harness.build_recipe_content(overrides))
    )
    study_harness.cases.to_csv(study_harness.cases_path, index=False)
    return run_cli(
        "study", study_harness.directory / "mine.toml", study_harness.cases_path, *options
    )


def test_all_analyses_render_one_usable_self_contained_page(study_harness):
    output_directory = study_harness.directory / "out"
    result = run_study_command(
        study_harness, ALL_ANALYSES_RECIPE, "--out", output_directory, "--workers", 1
    )
    assert result.stdout.strip() == str(output_directory / "report.html")
    assert "Fitting models: 0 of 16 done" in result.stderr
    html = (output_directory / "report.html").read_text(encoding="utf-8")
    assert html.count("<h2") == 17 + 5  # the analyses; answers, conclusions, cohort, notes, models
    assert "<script" not in html
    assert "<b>" not in html
    assert "Simulated data" not in html
    assert "does not prove cause" in html
    with (
        launch_chromium() as browser,
        open_checked_page(browser, "phone", output_directory.as_uri()) as page,
    ):
        page.goto((output_directory / "report.html").as_uri())
        assert page.locator("figure svg").count() == 12
        assert_accessible(page)


def test_interrupted_study_resumes_with_identical_results(study_harness, monkeypatch):
    study = study_harness.create_study("splits.repeats = 5\nanalyses = []")
    original_train_model, calls = fitting._train_model, []

    def interrupt_fourth_call(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return original_train_model(*arguments)

    monkeypatch.setattr(fitting, "_train_model", interrupt_fourth_call)
    with pytest.raises(KeyboardInterrupt):
        run_study(study, study_harness.directory / "cut")
    next((study_harness.directory / "cut/checkpoints").glob("*.npz")).write_bytes(b"PK half")
    run_study(study, study_harness.directory / "cut")
    assert len(calls) == 4 + 2 + 1  # the two remaining fits, and the corrupt checkpoint
    run_study(study, study_harness.directory / "whole", worker_count=2)
    resumed_json, uninterrupted_json = (
        (study_harness.directory / name / "results.json").read_text() for name in ("cut", "whole")
    )
    assert resumed_json == uninterrupted_json
    for path in (study_harness.directory / "cut/checkpoints").glob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert all(array.dtype.kind in "uf" for array in arrays.values())


@pytest.mark.parametrize("learner", sorted(set(STUDY_LEARNERS) - {"linear"}))
def test_saved_model_reproduces_test_predictions_from_raw_columns(study_harness, learner):
    fast_params = {
        "forest": "n_estimators = 30",
        "gpboost": "n_estimators = 5",
        "mlp": "max_iter = 5",
    }
    is_mixed = STUDY_LEARNERS[learner].supports_random_intercepts
    results = study_harness.fit_models(f"""
        cohort = {{ hospital = "unit", date = "day", derive.old = "age > 70" }}
        variables.all = ["old", "urgency"]
        [models.M]
        learner = "{learner}"
        variables = "all"
        hospitals = "{"random" if is_mixed else "ignored"}"
        params = {{ {fast_params.get(learner, "")} }}
    """)
    save_models(results.fitter, results.fits, study_harness.directory, "death")
    model_file = serialisation.parse_model_file(
        json.loads((study_harness.directory / "models/death/m.json").read_text()), "m.json"
    )
    raw_cases = results.study.cases.drop(columns="old").iloc[results.get_test_rows("death")]
    assert model_file.model.predict(raw_cases) == pytest.approx(
        results.load_predictions("death", "M")
    )
    assert str(model_file.trained_to) == str(
        study_harness.cases.query("day < '2020'")["day"].max().date()
    )


def test_added_tree_shows_rule_in_calculator_and_second_model_becomes_candidate(study_harness):
    recipe_overrides = """
        cohort = { date = "day", derive.old = "age > 70" }
        variables.all = ["old", "shock"]
        models.Tree = { learner = "c45", variables = "all" }
        models.Logistic = { learner = "logistic", variables = "all" }
    """
    study_harness.cases["id"] = range(len(study_harness.cases))
    run_study_command(
        study_harness, recipe_overrides, "--out", study_harness.directory / "out", "--workers", 1
    )
    workspace = study_harness.directory / "workspace"
    columns = "--id id --hospital unit --date day --outcome died --risk guess --no-reports"
    run_cli(
        "audit",
        study_harness.cases_path,
        "-w",
        workspace,
        "--monitor-from",
        "2020-11-01",
        *columns.split(),
    )
    for name in ("tree", "logistic"):
        model = study_harness.directory / f"out/models/death/{name}.json"
        run_cli("models", "add", model, "--name", "own", "--by", "Operator", "-w", workspace)
    versions = read_export(workspace, "models").query("name == 'own'")
    assert list(versions["state"]) == ["live", "candidate"]
    assert list(versions["kind"][:2]) == ["added", "added"]
    assert versions["trained_to"].iloc[1] <= "2019-12-31"
    calculator = get_calculators(Store(Workspace.open(workspace)))["live:own"]
    (estimate,) = calculator.compute_result({"age": ["80"]}, "").estimates
    assert estimate.rule.startswith("The group is no, by the rule: ")


def test_azpro_recipe_runs_on_real_length_of_stay_data(shared_data, tmp_path):
    recipe, file = PROJECT_ROOT / "benchmarks/recipes/azpro.toml", shared_data / "azpro.csv"
    run_cli("study", recipe, file, "--out", tmp_path, "--quick", "--workers", 1)
    rows = json.loads((tmp_path / "results.json").read_text())
    assert all(0.25 < row["value"] < 0.45 for row in rows if row["metric"] == "r2")
    assert len(rows) == 15


def test_copy_to_copies_recipe_and_does_not_overwrite(tmp_path):
    run_cli("study", "risk-groups", "--copy-to", tmp_path / "mine.toml")
    assert (tmp_path / "mine.toml").read_bytes() == catalogue.find_recipe(
        "risk-groups"
    ).read_bytes()
    with pytest.raises(Refusal, match="choose another name"):
        run_cli("study", "resource-use", "--copy-to", tmp_path / "mine.toml")
    with pytest.raises(Refusal, match="or one of atrial-fibrillation"):
        run_cli("study", "nothing", "--out", tmp_path)


def test_docs_list_every_recipe_learner_and_analysis():
    documented_names = set(
        re.findall(r"`([\w-]+)`", (PROJECT_ROOT / "docs/studies.md").read_text(encoding="utf-8"))
    )
    analyses = [
        analysis_class.model_fields["type"].default
        for analysis_class in AnyAnalysis.__origin__.__args__
    ]
    assert {*catalogue.BUILTIN_RECIPES, *STUDY_LEARNERS, *analyses} <= documented_names


def test_report_shows_unmapped_inputs_disparities_and_unmatched_exclusions(study_harness):
    study_harness.cases["cost"] = study_harness.cases["age"] * 1000
    overrides = """
        protected = ["band"]
        variables.all = ["age", "cost"]
        models = { Logistic = { learner = "logistic", variables = "all" }, S.score = "chads2" }
        [cohort]
        date = "day"
        derive.band = "age > 65"
        labels.band = "Age"
        exclude.Misspelt = 'urgency == "Urgnet"'
    """
    run_study(study_harness.create_study(overrides), study_harness.directory)
    html = (study_harness.directory / "report.html").read_text(encoding="utf-8")
    assert re.search(r"S is worked out without [^.]*diabetes", html)
    assert "Logistic, flags patients unevenly by age, with demographic parity ratio 0.0" in html
    assert "Misspelt: 0" in html
    assert "65,000 <small>" in html
