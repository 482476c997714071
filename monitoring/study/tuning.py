"""Cross-validated hyperparameter search."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from monitoring.domain.cohort import FloatArray
from monitoring.models.base import Model
from monitoring.models.learners import Params, assign_stratified_folds
from monitoring.study.learners import STUDY_LEARNERS, StudyLearner, TrainingSet, predict_outcome
from monitoring.study.model_metrics import compute_metrics, get_default_metrics
from monitoring.study.specs import StudyOutcomeKind, TuningSpec, is_quantity_kind


def get_tuning_metric(kind: StudyOutcomeKind) -> str:
    """Return the metric to maximise. For an event it is the AUC, which oversampling preserves."""
    return get_default_metrics(kind)[0]


def generate_candidates(
    learner: str, fixed_params: Params, spec: TuningSpec, seed: int
) -> list[dict[str, Any]]:
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    full_space = spec.spaces.get(learner, STUDY_LEARNERS[learner].space)
    space = {name: list(values) for name, values in full_space.items() if name not in fixed_params}
    if spec.search == "none" or not space:
        return []
    grid = ParameterGrid(space)
    if spec.search == "random" and spec.settings < len(grid):
        return list(ParameterSampler(space, spec.settings, random_state=seed))
    return list(grid)


def search_hyperparameters(
    method: StudyLearner,
    training: TrainingSet,
    fixed_params: Params,
    candidate_params: list[dict[str, Any]],
    fold_count: int,
) -> dict[str, Any]:
    """Return the best of `candidate_params`, or the first if there are too few events."""
    if not is_quantity_kind(training.kind):
        _, class_counts = np.unique(training.outcome, return_counts=True)
        if len(class_counts) < 2 or class_counts.min() < 3 * fold_count:
            return candidate_params[0]

    def score_candidate(candidate: Params) -> float:
        settings = {**fixed_params, **method.search_params, **candidate}
        return float(
            np.mean([score for _, score in cross_validate(method, training, settings, fold_count)])
        )

    return max(candidate_params, key=score_candidate)


def cross_validate(
    method: StudyLearner, training: TrainingSet, params: Params, fold_count: int
) -> Iterator[tuple[Model, FloatArray]]:
    """Yield each fold's fitted model and its score on the held-out cases."""
    fold_indices = assign_stratified_folds(training.outcome, fold_count, training.seed)
    for index in range(fold_count):
        model = method.fit_model(
            training.select_rows(np.flatnonzero(fold_indices != index)), params
        )
        validation_set = training.select_rows(np.flatnonzero(fold_indices == index))
        predicted = predict_outcome(model, validation_set.cases, validation_set.kind)
        yield (
            model,
            compute_metrics(
                validation_set.kind,
                validation_set.outcome,
                predicted,
                [get_tuning_metric(validation_set.kind)],
            )[0],
        )
