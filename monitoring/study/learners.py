"""The learners available to recipes: the monitoring learners and the study-only ones."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from monitoring.domain.cohort import HOSPITAL, FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.outcome_families import BINARY, OutcomeKind, get_family
from monitoring.models import learners
from monitoring.models.base import Model
from monitoring.models.estimators.attributes import Attribute, encode_attributes
from monitoring.models.estimators.classic import (
    MultinomialRegression,
    NaiveBayes,
    NearestNeighbours,
)
from monitoring.models.estimators.classifier import Classifier
from monitoring.models.estimators.gpboost import fit_gpboost
from monitoring.models.estimators.trees import DecisionTree
from monitoring.models.learners import Learner, Params
from monitoring.models.preprocessing import Preprocessor
from monitoring.study.sampling import sample_rows
from monitoring.study.specs import StudyOutcomeKind


@dataclass(frozen=True)
class TrainingSet:
    """Cases with an observed outcome, and the metadata that a learner needs."""

    cases: pd.DataFrame
    outcome: FloatArray  # if `kind` is "groups", each case's group index
    variables: Sequence[str]
    dictionary: Dictionary
    kind: StudyOutcomeKind
    seed: int
    weights: FloatArray | None = None
    groups: Sequence[str] = ("no", "yes")
    risk: str | None = None  # the field whose mean is a group's risk

    def select_rows(self, rows: IntArray) -> TrainingSet:
        weights = None if self.weights is None else self.weights[rows]
        cases, outcome = self.cases.iloc[rows], self.outcome[rows]
        return replace(self, cases=cases, outcome=outcome, weights=weights)


@dataclass(frozen=True)
class StudyLearner:
    train: Callable[[TrainingSet, Params], Model]
    kinds: Sequence[StudyOutcomeKind]
    defaults: Params = field(default_factory=dict)
    space: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    supports_weights: bool = False  # accepts a sample weight per case
    supports_random_intercepts: bool = False  # allows hospitals = "random"
    stores_training_rows: bool = False  # if so, capped at MAX_STORED_ROWS
    stores_labels: bool = False  # the model stores variable labels, to display its rules
    search_params: Params = field(default_factory=dict)  # cheaper settings for tuning only

    def fit_model(self, training: TrainingSet, params: Params) -> Model:
        if self.stores_training_rows:
            rows = np.arange(len(training.outcome))
            training = training.select_rows(sample_rows(rows, MAX_STORED_ROWS, training.seed))
        with warnings.catch_warnings():
            # The iteration limit is a hyperparameter, used for regularisation.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return self.train(training, {**self.defaults, **params})


MAX_STORED_ROWS = 10_000


def predict_outcome(model: Model, cases: pd.DataFrame, kind: StudyOutcomeKind) -> FloatArray:
    """Return risks, durations, or the index of each case's most probable group."""
    if kind == "groups" and isinstance(model, Classifier):
        return model.predict_probabilities(cases).argmax(1).astype(float)
    return model.predict(cases)


def _train_matrix_learner(learner: Learner, training: TrainingSet, params: Params) -> Model:
    kind = BINARY.kind if training.kind == "groups" else training.kind
    return learners.fit_model(
        learner,
        training.cases,
        training.outcome,
        training.variables,
        training.dictionary,
        kind=kind,
        params=params,
        weights=training.weights,
        seed=training.seed,
    )


def _wrap_learner(learner: Learner, **options: Any) -> StudyLearner:
    train = partial(_train_matrix_learner, learner)
    return StudyLearner(
        train, learner.outcome_kinds, learner.default_params, learner.search_space, **options
    )


def _build_decision_tree(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    estimator_class = DecisionTreeClassifier if get_family(kind).is_event else DecisionTreeRegressor
    return estimator_class(random_state=seed)


def _build_svm(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.svm import SVC

    # Platt scaling, fitted on margins from three folds, converts the margin to a risk.
    return CalibratedClassifierCV(SVC(random_state=seed), cv=3, ensemble=False)


def _build_mlp(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier(random_state=seed)


def _train_gpboost(training: TrainingSet, params: Params) -> Model:
    preprocessor = Preprocessor.fit(training.cases, training.variables, training.dictionary)
    return fit_gpboost(
        preprocessor, training.cases, training.outcome, HOSPITAL, params, training.seed
    )


def _train_classifier(
    fit_estimator: Callable[..., Any], training: TrainingSet, params: Params
) -> Model:
    attributes = Attribute.fit_attributes(training.cases, training.variables, training.dictionary)
    classes = training.outcome.astype(int)
    # Without a risk field, the prediction is the probability of the last group.
    risks = np.arange(len(training.groups)) == len(training.groups) - 1
    if training.risk:
        means = training.cases[training.risk].groupby(classes).mean()
        risks = means.reindex(range(len(training.groups))).fillna(0).to_numpy()
    method = fit_estimator(
        attributes,
        encode_attributes(attributes, training.cases),
        classes,
        len(training.groups),
        **params,
    )
    return Classifier(
        attributes=attributes,
        groups=training.groups,
        risks=risks.astype(float).tolist(),
        method=method,
    )


def _fit_id3(attributes: Sequence[Attribute], *data: Any, min_cases: int) -> DecisionTree:
    if numeric_names := [attribute.source.name for attribute in attributes if not attribute.levels]:
        raise ConfigurationError(
            f"ID3 takes no numbers: derive categories from {numeric_names[0]}, or use c45"
        )
    return DecisionTree.grow_tree(
        attributes, *data, gain_ratio=False, min_cases=min_cases, confidence=None
    )


def _fit_c45(
    attributes: Sequence[Attribute],
    *data: Any,
    min_cases: int,
    confidence: float | None,
    max_rules: int | None,
) -> DecisionTree:
    if confidence and not 0 < confidence < 1:
        raise ConfigurationError("confidence must be under 1, or 0 for no pruning")
    if max_rules is not None and max_rules < 1:
        raise ConfigurationError("max_rules must be 1 or more")
    tree = DecisionTree.grow_tree(
        attributes, *data, gain_ratio=True, min_cases=min_cases, confidence=confidence
    )
    return tree.prune_to_size(max_rules) if max_rules else tree


def _fit_neighbours(
    attributes: Sequence[Attribute],
    values: FloatArray,
    classes: IntArray,
    n_classes: int,
    **params: Any,
) -> NearestNeighbours:
    rows = {"values": values.tolist(), "classes": classes.tolist(), "n_classes": n_classes}
    return NearestNeighbours.from_dict(rows | params, "params")


def _wrap_classifier(
    fit_estimator: Callable[..., Any], defaults: Params, **options: Any
) -> StudyLearner:
    def train_model(training: TrainingSet, params: Params) -> Model:
        if unknown_params := set(params) - set(defaults):
            raise ConfigurationError(f"it has no parameter {min(unknown_params)!r}")
        return _train_classifier(fit_estimator, training, params)

    return StudyLearner(train_model, ("binary", "groups"), defaults, stores_labels=True, **options)


STUDY_LEARNERS: dict[str, StudyLearner] = {
    **{
        name: _wrap_learner(
            learner,
            supports_weights=True,
            supports_random_intercepts="binary" in learner.outcome_kinds,
            search_params={"n_estimators": 30} if name == "forest" else {},
        )
        for name, learner in learners.LEARNERS.items()
    },
    "gpboost": StudyLearner(
        _train_gpboost,
        ("binary",),
        {"n_estimators": 200, "learning_rate": 0.06, "max_depth": 3, "min_data_in_leaf": 50},
        {
            "n_estimators": (100, 200, 300),
            "learning_rate": (0.02, 0.05, 0.1),
            "max_depth": (2, 3, 4),
            "min_data_in_leaf": (20, 50, 200),
        },
        supports_random_intercepts=True,
    ),
    "tree": _wrap_learner(
        Learner(
            _build_decision_tree,
            {"max_depth": 4, "min_samples_leaf": 20},
            {"max_depth": (2, 3, 4, 6)},
        ),
        supports_weights=True,
    ),
    "svm": _wrap_learner(
        Learner(_build_svm, {"estimator__C": 0.3}, {"estimator__C": (0.1, 0.3, 1)}, ("binary",)),
        stores_training_rows=True,
    ),
    "mlp": _wrap_learner(
        Learner(
            _build_mlp,
            {"hidden_layer_sizes": 16, "alpha": 1, "max_iter": 60, "learning_rate_init": 0.003},
            {"hidden_layer_sizes": (8, 32), "alpha": (1, 3)},
            ("binary",),
        )
    ),
    "naive_bayes": _wrap_classifier(NaiveBayes.fit, {}),
    "knn": _wrap_classifier(
        _fit_neighbours,
        {"k": 5, "distance": "gower"},
        space={"k": range(1, 11)},
        stores_training_rows=True,
    ),
    "multinomial": _wrap_classifier(MultinomialRegression.fit, {"strength": 100}),
    "id3": _wrap_classifier(_fit_id3, {"min_cases": 1}),
    "c45": _wrap_classifier(_fit_c45, {"min_cases": 2, "confidence": 0.25, "max_rules": None}),
}
# The learners that elimination can use: they have SHAP values and need no hospital column.
RANKING_LEARNERS = (*learners.LEARNERS, "tree")
