"""Variable selection methods. Each uses training cases only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from monitoring.domain.errors import ConfigurationError
from monitoring.models.base import Model
from monitoring.models.learners import Params
from monitoring.models.preprocessing import Preprocessor
from monitoring.study.learners import STUDY_LEARNERS, StudyLearner, TrainingSet
from monitoring.study.specs import SelectionSpec, is_quantity_kind
from monitoring.study.tuning import cross_validate

ELIMINATION_FOLDS = 3
RETAINED_FRACTION_PER_ROUND = 0.85
RANKING_ROWS = 300


def rank_by_importance(model: Model, cases: pd.DataFrame, variables: Sequence[str]) -> list[str]:
    """Return `variables` in descending order of mean absolute SHAP value."""
    shap_values = model.compute_contributions(cases)
    if shap_values is None:
        raise ConfigurationError(
            f"{model.get_description()} has no SHAP values: select with another method"
        )
    return list(
        shap_values[list(variables)].abs().mean().sort_values(ascending=False, kind="stable").index
    )


def select_by_prevalence(spec: SelectionSpec, training: TrainingSet) -> list[str]:
    """Return the variables, without binary ones whose prevalence is below `spec.share`."""
    columns = {name: training.cases[name] for name in training.variables}
    binary_columns = {
        name: column for name, column in columns.items() if column.dropna().isin((0, 1)).all()
    }
    return [
        name
        for name in columns
        if name not in binary_columns or (binary_columns[name] == 1).mean() >= spec.share
    ]


def select_by_completeness(spec: SelectionSpec, training: TrainingSet) -> list[str]:
    """Return the variables whose missing fraction is at most `spec.share`."""
    return [name for name in training.variables if training.cases[name].isna().mean() <= spec.share]


def select_by_support_vector(spec: SelectionSpec, training: TrainingSet) -> list[str]:
    """Return the variables with a non-zero weight in an L1-penalised linear SVC."""
    from sklearn.svm import LinearSVC

    if is_quantity_kind(training.kind):
        raise ConfigurationError(
            "support-vector selection needs a binary outcome: name one as its `outcome`"
        )
    preprocessor = Preprocessor.fit(training.cases, training.variables, training.dictionary)
    matrix = preprocessor.transform(training.cases)
    # Standardise, because the penalty would otherwise shrink rare conditions the most.
    matrix = (matrix - matrix.mean(0)) / np.maximum(matrix.std(0), 1e-6)
    classifier = LinearSVC(
        C=spec.strength,
        penalty="l1",
        dual=False,
        class_weight="balanced",
        tol=0.01,
        random_state=training.seed,
    )
    weights = np.abs(classifier.fit(matrix, training.outcome).coef_).max(0, keepdims=True)
    variable_weights = preprocessor.sum_by_variable(weights, pd.RangeIndex(1)).iloc[0]
    return list(
        variable_weights[variable_weights > 0].nlargest(spec.keep or len(variable_weights)).index
    )


@dataclass(frozen=True)
class EliminationRound:
    variables: list[str]
    score: float  # the mean over the folds
    error: float  # its standard error


def compute_elimination_curve(
    learner: str, training: TrainingSet, params: Params
) -> list[EliminationRound]:
    """Drop the least important variables in rounds, and cross-validate each subset."""
    method, rounds = _get_ranking_learner(learner, training), []
    while True:
        models, scores = zip(
            *cross_validate(
                method, training, {**params, **method.search_params}, ELIMINATION_FOLDS
            ),
            strict=True,
        )
        standard_error = float(np.std(scores, ddof=1) / np.sqrt(ELIMINATION_FOLDS))
        rounds.append(
            EliminationRound(list(training.variables), float(np.mean(scores)), standard_error)
        )
        if len(training.variables) <= 1:
            return rounds
        training = _drop_weakest_variables(models[0], training, 1)


def _get_ranking_learner(learner: str, training: TrainingSet) -> StudyLearner:
    if training.kind not in STUDY_LEARNERS[learner].kinds:
        raise ConfigurationError(f"elimination cannot fit {learner} to a {training.kind} outcome")
    return STUDY_LEARNERS[learner]


def _drop_weakest_variables(model: Model, training: TrainingSet, min_variables: int) -> TrainingSet:
    cases = training.cases.iloc[:: max(len(training.cases) // RANKING_ROWS, 1)]
    retained_count = max(int(len(training.variables) * RETAINED_FRACTION_PER_ROUND), min_variables)
    ranking = rank_by_importance(model, cases, training.variables)
    return replace(training, variables=ranking[:retained_count])


def find_smallest_adequate_round(rounds: Sequence[EliminationRound]) -> EliminationRound:
    """Return the round with the fewest variables whose score is within 1% of the best."""
    best_score = np.nanmax([-np.inf, *(elimination_round.score for elimination_round in rounds)])
    return next(
        (
            elimination_round
            for elimination_round in reversed(rounds)
            if elimination_round.score >= best_score - 0.01 * abs(best_score)
        ),
        rounds[0],
    )


def select_by_elimination(spec: SelectionSpec, training: TrainingSet) -> list[str]:
    assert spec.learner
    if not spec.keep:
        rounds = compute_elimination_curve(spec.learner, training, spec.params)
        return find_smallest_adequate_round(rounds).variables
    # With a fixed count no score is needed, so each round takes one fit and no cross-validation.
    method = _get_ranking_learner(spec.learner, training)
    while len(training.variables) > spec.keep:
        model = method.fit_model(training, {**spec.params, **method.search_params})
        training = _drop_weakest_variables(model, training, spec.keep)
    return list(training.variables)


SELECTORS = {
    "prevalence": select_by_prevalence,
    "completeness": select_by_completeness,
    "support-vector": select_by_support_vector,
    "elimination": select_by_elimination,
}
