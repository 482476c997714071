"""The answers, warnings and explanations that a study's report gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from monitoring.domain.errors import Refusal
from monitoring.models.estimators.trees import DecisionTree
from monitoring.study import conclusions
from monitoring.study.analyses import comparisons
from monitoring.study.analyses.curves import (
    compute_rate_limits,
    compute_shift_table,
    count_misclassified_cases,
)
from monitoring.study.analyses.examples import ExamplesAnalysis, group_similar_cases
from monitoring.study.analyses.explanations import bin_shap_values
from monitoring.study.analyses.ranking import rank_attributes
from monitoring.study.answers import generate_answer_blocks
from monitoring.study.questions import Question
from monitoring.study.results import OutcomeEvaluation, StudyResults
from monitoring.study.statistics import classify_gain

TWO_MODELS = """
    variables = { all = ["age", "shock", "urgency"], noise = ["noise"] }
    models.Full = { learner = "logistic", variables = "all" }
    models.Noise = { learner = "logistic", variables = "noise" }
"""


@pytest.mark.parametrize(
    ("model", "paper_answer", "expected_answer", "expected_comparison"),
    [
        ("Full", "yes", "Yes. AUC is 0.", "This agrees with the paper."),
        ("Noise", "yes", "No, the reverse. AUC is 0.", "This reverses the paper’s result."),
        ("Full", "unclear", "Yes.", "This differs from the paper’s result."),
    ],
)
def test_answer_gives_interval_and_comparison_with_paper(
    study_harness, model, paper_answer, expected_answer, expected_comparison
):
    results = study_harness.fit_models(TWO_MODELS)
    question = Question(text="Is it better?", models=model, paper_answer=paper_answer)
    _, answer, comparison = generate_answer_blocks(results, question)
    gain = results.build_evaluations("death")[0].compute_gain("Full", "Noise", "auc")
    assert answer.text.startswith(expected_answer)
    assert f"{gain.low:.3f}" in answer.text
    assert comparison.text == expected_comparison


def test_fairness_answer_and_warning_name_the_less_fair_model(study_harness):
    results = study_harness.fit_models("""
        protected = ["old"]
        cohort = { date = "day", derive.old = "age > 65" }
        splits = { repeats = 3 }
        variables = { all = ["age", "shock", "urgency"], age = ["age"] }
        models.Full = { learner = "logistic", variables = "all" }
        models.Age = { learner = "logistic", variables = "age" }
    """)
    question = Question(text="Less fair?", models="Full", less_fair_by="old")
    assert list(generate_answer_blocks(results, question))[1].text.startswith("No, the reverse.")
    warning = conclusions.build_conclusions_section(results).blocks[-1].text
    assert "the best model, Full," in warning
    assert "lowest for Age: 0.00" in warning


@pytest.mark.parametrize(
    ("question", "expected_error"),
    [
        ('models = "Tree"', "there is no 'Tree'"),
        ('models = "Logistic"', "no outcome has models in both"),
        ('models = "Logistic", less_fair_by = "urgency"', "add urgency to `protected`"),
    ],
)
def test_invalid_question_is_refused(study_harness, question, expected_error):
    with pytest.raises(Refusal, match=expected_error):
        study_harness.create_study(f'questions = [{{ text = "Why?", {question} }}]')


def test_best_model_with_clearly_worse_second_metric_gets_warning(study_harness, monkeypatch):
    results = study_harness.fit_models(TWO_MODELS)
    (evaluation,) = results.build_evaluations("death")
    evaluation.draws["Noise"]["brier"] = evaluation.draws["Full"]["brier"] - 0.01
    monkeypatch.setattr(StudyResults, "build_evaluations", lambda *_: [evaluation])
    warning = conclusions.build_conclusions_section(results).blocks[-1].text
    assert "“Full” has the best AUC, but its Brier score is clearly worse" in warning


def test_models_that_differ_only_by_rounding_are_reported_as_equal():
    rng = np.random.default_rng(0)
    values = rng.normal(0.7, 0.01, 1000)
    draws = np.array([values + rng.normal(1e-7, 1e-8, 1000), values, values - 0.0002])
    draws[2] += rng.normal(0, 1e-4, 1000)
    table = comparisons._build_bonferroni_table(["A", "B", "C"], draws, "auc", "")
    assert table.rows[0] == ["A", "B", "equal", "–", "–"]
    assert float(table.rows[1][2]) == pytest.approx(0.0002, abs=2e-5)
    assert table.rows[1][4] == "<0.001"
    draws_by_model = {"A": {"auc": draws[0]}, "B": {"auc": draws[1]}}
    evaluation = OutcomeEvaluation("", "", ["auc"], {}, draws_by_model, 0.5)
    assert classify_gain(evaluation.compute_gain("A", "B", "auc")) == "no clear difference"


def test_shift_table_rarely_counts_cases_against_true_risks():
    rng, cuts = np.random.default_rng(0), [0.01, 0.03, 0.05, 0.1]
    misclassified_shares = []
    for _ in range(100):
        risks = np.exp(rng.normal(-4, 1, 3000)).clip(max=0.9)
        table = compute_shift_table(
            rng.binomial(1, risks), risks, risks * np.exp(rng.normal(0, 0.5, 3000)), cuts
        )
        misclassified_shares.append(sum(count_misclassified_cases(*table, cuts)[0]) / 3000)
    assert np.mean(misclassified_shares) < 0.005


@pytest.mark.parametrize("event_count", [0, 3, 40])
def test_shift_cell_limits_agree_with_scipy(event_count):
    limits = compute_rate_limits(np.array([40]), np.array([event_count / 40]))
    assert np.ravel(limits) == pytest.approx(binomtest(event_count, 40).proportion_ci())


def test_examples_name_the_variable_that_only_the_new_model_reads(study_harness):
    results = study_harness.fit_models("""
        variables = { base = ["age"], all = ["age", "shock"] }
        models.Base = { learner = "logistic", variables = "base" }
        models.New = { learner = "logistic", variables = "all" }
    """)
    (table,) = ExamplesAnalysis(pairs=[("Base", "New")]).generate_blocks(results, "death")
    assert [row[0] for row in table.rows] == ["Rises", "Rises", "Falls", "Falls"]
    for direction, description, base_risk, new_risk in table.rows:
        is_rise = direction == "Rises"
        assert description.startswith(f"Shock: mostly {'yes' if is_rise else 'no'}")
        assert (float(new_risk[:-1]) > float(base_risk[:-1])) == is_rise


def test_example_groups_are_disjoint_and_never_below_disclosure_threshold():
    groups = list(group_similar_cases(np.random.default_rng(0).normal(size=(29, 3)), 5))
    assert [len(group) for group in groups] == [10, 10]
    assert len(np.union1d(*groups)) == 20


def test_shap_summary_names_each_frequent_level():
    values = pd.Series(["CABG"] * 20 + ["Valve"] * 10 + ["Rare"] * 9, dtype="category")
    bins = bin_shap_values(values, (values == "Valve").astype(float), "Operation")
    assert dict(zip(bins["name"], bins["value"], strict=True)) == {
        "Operation: CABG": 0,
        "Operation: Valve": 1,
    }


def test_each_learner_eliminates_its_own_variables(study_harness):
    cases = study_harness.cases
    cases["stay"] = (5 + 8 * (cases["noise"].abs() > 1) + 2 * cases["shock"]).astype(float)
    results = study_harness.fit_models("""
        outcomes.stay = { field = "stay", kind = "duration" }
        selections.one = { method = "elimination", keep = 1 }
        models.Linear = { learner = "linear", variables = "all", select = "one" }
        models.Tree = { learner = "tree", variables = "all", select = "one" }
    """)
    assert results.get_final_fit("stay", "Linear").variables == ["shock"]
    assert results.get_final_fit("stay", "Tree").variables == ["noise"]


def test_ranking_and_pruned_tree_follow_the_attribute_that_defines_the_groups(study_harness):
    cases = study_harness.cases
    cases["points"] = cases["age"] + 8 * cases["shock"]
    results = study_harness.fit_models("""
        outcomes.band = { field = "points", kind = "groups", groups = ["low", "high"], cuts = [65] }
        models.Full = { learner = "c45", variables = "all" }
        models.Pruned = { learner = "c45", variables = "all", params.max_rules = 2 }
    """)
    ranking = rank_attributes(results.load_final_model("band", "Full"), results.study.cases, 0)
    assert list(ranking[ranking > 0].index) == ["age", "shock"]
    rules = results.load_final_model("band", "Pruned").list_rules()
    assert [rule.conditions for rule in rules] == ["Age up to 64", "Age over 64"]


def test_pruning_keeps_the_splits_that_remove_most_errors():
    def build_node(*branches):
        counts = np.sum([branch.counts for branch in branches], 0).tolist()
        return DecisionTree(counts=counts, branches=branches)

    weak_split = build_node(DecisionTree(counts=(50, 0)), DecisionTree(counts=(0, 2)))
    strong_split = build_node(DecisionTree(counts=(10, 0)), DecisionTree(counts=(0, 40)))
    tree = build_node(weak_split, strong_split)
    assert tree.prune_to_size(4) == tree
    assert tree.prune_to_size(3) == build_node(DecisionTree(counts=(50, 2)), strong_split)
    assert tree.prune_to_size(1) == DecisionTree(counts=(60, 42))
