from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from monitoring.domain.dictionary import Dictionary
from monitoring.models import serialisation
from monitoring.models.estimators.prepared import compute_code_flags
from monitoring.models.estimators.trees import _find_best_split
from monitoring.simulator import cohorts
from monitoring.study import networks
from monitoring.study.code_tables import read_code_groups
from monitoring.study.learners import STUDY_LEARNERS, TrainingSet
from monitoring.study.specs import CodeGroupSpec

# Quinlan's (1986) 14-row weather data set.
WEATHER = pd.DataFrame(
    {
        "outlook": [{"s": "sunny", "o": "overcast", "r": "rain"}[x] for x in "ssorrrossrsoor"],
        "temperature": list("hhhmcccmcmmmhm"),
        "humidity": [{"h": "high", "n": "normal"}[x] for x in "hhhhnnnhnnnhnh"],
        "windy": [float(x) for x in "01000110001101"],
    }
)
PLAY_LABELS = np.array([float(x) for x in "00111010111110"])


def fit_classifier(learner, cases, classes, **params):
    dictionary = Dictionary.model_construct(fields={})
    training = TrainingSet(cases, classes, list(cases), dictionary, "groups", 0)
    return STUDY_LEARNERS[learner].fit_model(training, params)


@pytest.mark.parametrize(
    ("name", "gain", "ratio"),
    [("outlook", 0.247, 0.156), ("temperature", 0.029, 0.019), ("humidity", 0.152, 0.152)],
)
def test_gain_and_gain_ratio_match_quinlan_values(name, gain, ratio):
    codes, levels = pd.factorize(WEATHER[name])
    split = _find_best_split(0, len(levels), codes, np.eye(2)[PLAY_LABELS.astype(int)], 1)
    assert (split.gain, split.gain_ratio) == pytest.approx((gain, ratio), abs=0.001)


@pytest.mark.parametrize("learner", ["id3", "c45"])
def test_id3_and_c45_rules_match_quinlan_tree(learner):
    model = serialisation.deserialise_model(
        serialisation.serialise_model(fit_classifier(learner, WEATHER, PLAY_LABELS))
    )
    assert {(rule.conditions, rule.group, rule.case_count) for rule in model.list_rules()} == {
        ("outlook is overcast", "yes", 4),
        ("outlook is rain; not windy", "yes", 3),
        ("outlook is rain; windy", "no", 2),
        ("outlook is sunny; humidity is high", "no", 3),
        ("outlook is sunny; humidity is normal", "yes", 2),
    }
    assert model.get_matching_rules(WEATHER[2:3]) == [
        "The group is yes, by the rule: outlook is overcast."
    ]


def test_id3_prefers_high_cardinality_variable_and_c45_does_not():
    cases = pd.concat([WEATHER.assign(day=list("abcdefghijklmn"), near=PLAY_LABELS)] * 3)
    cases.iloc[0, -1] = 1
    assert (
        fit_classifier("id3", cases, np.tile(PLAY_LABELS, 3))
        .list_rules()[0]
        .conditions.startswith("day")
    )
    assert (
        "near" in fit_classifier("c45", cases, np.tile(PLAY_LABELS, 3)).list_rules()[0].conditions
    )


def test_c45_finds_thresholds_and_prunes_noise():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"age": rng.integers(40, 90, 600), "noise": rng.normal(size=600)})
    classes = cases["age"].between(60, 69) ^ (rng.random(600) < 0.03)
    pruned_rules, unpruned_rules = (
        [
            rule.conditions
            for rule in fit_classifier("c45", cases, classes.to_numpy(float), **params).list_rules()
        ]
        for params in ({}, {"confidence": None})
    )
    age_conditions = {rule.partition(";")[0] for rule in pruned_rules}
    assert age_conditions == {"age up to 59", "age over 59 and up to 69", "age over 69"}
    assert len(pruned_rules) < len(unpruned_rules)


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_rule_explanation_names_predicted_group(seed):
    rng = np.random.default_rng(seed)
    cases = pd.DataFrame({"a": rng.integers(0, 9, 60), "b": rng.choice(list("wxyz"), 60)})
    model = fit_classifier(
        "c45", cases[:40], (cases["a"][:40] > rng.integers(2, 7, 40)).to_numpy(float)
    )
    groups = [model.groups[index] for index in model.predict_probabilities(cases).argmax(1)]
    assert [
        sentence.split()[3].rstrip(",") for sentence in model.get_matching_rules(cases)
    ] == groups


def test_naive_bayes_agrees_with_scikit_learn():
    codes = WEATHER.apply(lambda column: pd.factorize(column)[0])
    expected = CategoricalNB().fit(codes, PLAY_LABELS).predict_proba(codes)
    assert fit_classifier("naive_bayes", WEATHER, PLAY_LABELS).predict_probabilities(
        WEATHER
    ) == pytest.approx(expected)
    numeric_cases = pd.DataFrame(np.random.default_rng(0).normal(size=(14, 2)), columns=["a", "b"])
    expected = GaussianNB().fit(numeric_cases, PLAY_LABELS).predict_proba(numeric_cases)
    assert fit_classifier("naive_bayes", numeric_cases, PLAY_LABELS).predict_probabilities(
        numeric_cases
    ) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(
    ("distance", "cases", "expected_distance"),
    [
        ("gower", {"age": [50, 60, 90], "sex": list("fmm"), "flag": [1, 1, 0]}, (0.25 + 1) / 3),
        ("jaccard", {"a": [1, 1, 0], "b": [1, 0, 0], "c": [0, 1, 0], "d": [0, 0, 1]}, 2 / 3),
    ],
)
def test_knn_distances_match_reference_values(distance, cases, expected_distance):
    model = fit_classifier(
        "knn", pd.DataFrame(cases), np.array([0.0, 1, 1]), distance=distance, k=1
    )
    values = np.array(model.method.values)
    assert model.method.compute_distances(model.attributes, values, values)[0, 1] == pytest.approx(
        expected_distance
    )
    assert model.predict_probabilities(pd.DataFrame(cases)).argmax(1).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("table", "cell", "groups"),
    [
        ("ccs", "401.9; 428.22", {"98", "108"}),
        ("ccs", "i10 I50.22,E78.5", {"98", "108", "53"}),
        ("ccs", "V45.81|250.00", {"101", "49"}),
        ("conditions", "I25.2", {"mi", "cad", "vascular_disease"}),
        ("conditions", "427.32", set()),
        ("atc", "Metoprolol tartrate 25 mg; potassium chloride; C10AA05", {"C07A", "A12B", "C10A"}),
        ("atc", None, set()),
    ],
)
def test_free_form_codes_map_to_expected_groups(table, cell, groups, tmp_path):
    codes, _ = read_code_groups(CodeGroupSpec(column="x", table=table), tmp_path)
    flags = compute_code_flags(pd.Series([cell]), codes).iloc[0]
    assert set(flags.index[flags == 1]) == groups


def test_structure_learning_recovers_true_edges_and_none_for_independent_data():
    cases, edges = cohorts.network()
    learned_edges = networks.learn_structure(cases)
    assert len(set(map(frozenset, learned_edges)) & set(map(frozenset, edges))) >= 10
    assert len(learned_edges) <= 13
    assert networks.learn_structure(cohorts.network(rows=5000, strength=0)[0]) == []
    parents, children = zip(*networks.learn_structure(cases, "death", ["shock"]), strict=True)
    assert "death" not in parents
    assert "shock" not in children


def test_variable_roles_are_derived_from_edges():
    roles = networks.classify_roles(cohorts.network(rows=100)[1], "death")
    assert set(roles.parents) == {"elderly", "renal_failure", "shock", "lung_disease"}
    assert roles.confounders == {"elderly": ["renal_failure"]}
    assert roles.mediators["shock"] == ["emergency"]
    assert roles.colliders["long_stay"] == ["renal_failure", "death"]


def test_confounder_is_nearest_common_cause_for_any_path_length():
    chain = ["birth", "age", "urgency", "shock", "death"]
    roles = networks.classify_roles([*pairwise(chain), ("age", "death")], "death")
    assert roles.confounders == {"age": ["shock"]}
