"""Builds a declared model's first version from the reference cases."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, Cohort, FloatArray
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.domain.settings.models import DeclaredModel
from monitoring.models import learners
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.base import Model
from monitoring.models.published import PublishedScore, RiskColumn
from monitoring.registry.benchmark_inputs import INELIGIBLE_INPUT_TEXT, list_ineligible_inputs
from monitoring.registry.model_cards import (
    ModelDraft,
    compute_held_out_metrics,
)
from monitoring.registry.phases import is_missing_intraoperative_data, list_trainable_predictors

MIN_CALIBRATION_EVENTS = 50
MIN_TRAINING_EVENTS = 50
# With this many events, permanently holding out 20% of the cases costs little accuracy.
MIN_EVENTS_FOR_HOLDOUT = 2_500
FOLD_COUNT = 4

Trainer = Callable[[pd.DataFrame, FloatArray], Model]


class InsufficientTrainingDataError(Exception):
    """There are too few cases to fit the model. The message gives the number required."""


def build_initial_draft(declared_model: DeclaredModel, cohort: Cohort, seed: int) -> ModelDraft:
    dictionary = cohort.dictionary
    if declared_model.outcome not in dictionary.outcomes:
        outcome_names = ", ".join(dictionary.outcomes)
        raise ConfigurationError(
            f"there is no outcome {declared_model.outcome!r}: choose from {outcome_names}"
        )
    build_draft = {
        "column": _build_column_draft,
        "score": _build_score_draft,
        "xgboost": _build_xgboost_draft,
    }[declared_model.kind]
    draft = build_draft(
        declared_model, cohort, dictionary.outcomes[declared_model.outcome].kind, seed
    )
    return replace(draft, kind=declared_model.kind, phase=declared_model.phase)


def _build_column_draft(
    declared_model: DeclaredModel, cohort: Cohort, kind: OutcomeKind, seed: int
) -> ModelDraft:
    expected_type = get_family(kind).prediction_field_type
    field = cohort.dictionary.stored_fields.get(declared_model.column or "")
    if not declared_model.column or not field or field.type != expected_type:
        raise ConfigurationError(
            f"{declared_model.column} must be a {expected_type} field of dictionary.toml"
        )
    return _build_pretrained_draft(
        RiskColumn(kind=kind, column=declared_model.column), declared_model, cohort, seed
    )


def _build_score_draft(
    declared_model: DeclaredModel, cohort: Cohort, kind: OutcomeKind, seed: int
) -> ModelDraft:
    score_model = PublishedScore.from_dictionary(declared_model.score or "", cohort.dictionary)
    if not get_family(kind).is_event:
        raise ConfigurationError(
            f"{score_model.name} predicts an event, and {declared_model.outcome} is a {kind}"
        )
    notes = [f"Published in {score_model.score.reference.rstrip('.')}."]
    if score_model.unmapped_inputs:
        notes.append(f"Not recorded, so taken as normal: {', '.join(score_model.unmapped_inputs)}.")

    unscored_mask = np.isnan(score_model.predict(cohort.cases))
    outcome = np.where(
        unscored_mask, np.nan, cohort.get_observed_outcome(declared_model.outcome).value
    )
    has_enough_events = (
        get_family(kind).count_effective_events(outcome[~np.isnan(outcome)])
        >= MIN_CALIBRATION_EVENTS
    )
    if score_model.score.is_risk and not (declared_model.calibrate and has_enough_events):
        reason = (
            "there were too few reference cases" if declared_model.calibrate else "the settings ask"
        )
        notes.append(f"Used as published, without calibration, as {reason}.")
        return replace(
            _build_pretrained_draft(score_model, declared_model, cohort, seed), notes=tuple(notes)
        )

    def calibrate_score(rows: pd.DataFrame, y: FloatArray) -> Model:
        return RecalibratedModel.fit(
            score_model, score_model.predict_margin(rows), y, fit_slope=True
        )

    cases = cohort.cases[list(dict.fromkeys([DATE, *score_model.variables]))]
    draft = _train_draft(calibrate_score, cases, outcome, kind, MIN_CALIBRATION_EVENTS, seed)
    return replace(draft, notes=(*notes, "Calibrated on the reference cases."))


def _build_xgboost_draft(
    declared_model: DeclaredModel, cohort: Cohort, kind: OutcomeKind, seed: int
) -> ModelDraft:
    dictionary = cohort.dictionary
    variables = list_trainable_predictors(dictionary, declared_model.phase)
    omitted_inputs = list_ineligible_inputs(variables, cohort) if declared_model.benchmark else []
    variables = [name for name in variables if name not in omitted_inputs]
    if not variables:
        raise ConfigurationError(
            "there is nothing to train on: mark fields `predictor` in dictionary.toml"
        )

    def train_model(rows: pd.DataFrame, y: FloatArray) -> Model:
        return learners.fit_model(
            "boosted_regression", rows, y, variables, dictionary, kind=kind, seed=seed
        )

    outcome = cohort.get_observed_outcome(declared_model.outcome).value
    outcome = np.where(
        is_missing_intraoperative_data(variables, cohort.cases, dictionary), np.nan, outcome
    )
    draft = _train_draft(
        train_model, cohort.cases[[DATE, *variables]], outcome, kind, MIN_TRAINING_EVENTS, seed
    )
    notes = (f"Not trained on {name}, which {INELIGIBLE_INPUT_TEXT}." for name in omitted_inputs)
    return replace(draft, notes=tuple(notes))


def _build_pretrained_draft(
    model: Model, declared_model: DeclaredModel, cohort: Cohort, seed: int
) -> ModelDraft:
    outcome = cohort.get_observed_outcome(declared_model.outcome).value
    risk = model.predict(cohort.cases)
    return ModelDraft(
        model,
        declared_model.kind,
        compute_held_out_metrics(outcome, risk, model.kind, "the reference cases", seed),
    )


def _train_draft(
    train_model: Trainer,
    cases: pd.DataFrame,
    outcome: FloatArray,
    kind: OutcomeKind,
    min_events: int,
    seed: int,
) -> ModelDraft:
    """Fit a model with `train_model`, and evaluate it by holdout or cross-validation."""
    observed_mask = ~np.isnan(outcome)
    cases, outcome = cases[observed_mask], outcome[observed_mask]
    event_count = get_family(kind).count_effective_events(outcome)
    if event_count < min_events or outcome.min() == outcome.max():
        actual_count, requirement = (
            (event_count, f"{min_events} events")
            if get_family(kind).is_event
            else (len(cases), f"{5 * min_events}")
        )
        raise InsufficientTrainingDataError(
            f"it needs {requirement} among cases past follow-up, and there are {actual_count}"
        )
    days = cases[DATE].to_numpy().astype("datetime64[D]")
    split_index = int(days.searchsorted(days[int(0.8 * len(days))]))
    if event_count >= MIN_EVENTS_FOR_HOLDOUT and split_index > 0.7 * len(days):
        model = train_model(cases.iloc[:split_index], outcome[:split_index])
        source = f"the reference cases from {days[split_index]} to {days[-1]}"
        held_out_metrics = compute_held_out_metrics(
            outcome[split_index:], model.predict(cases.iloc[split_index:]), kind, source, seed
        )
    else:
        split_index, model = len(days), train_model(cases, outcome)
        risks = learners.predict_out_of_fold(train_model, cases, outcome, FOLD_COUNT, seed)
        source = f"the reference cases, by {FOLD_COUNT}-fold cross-validation"
        held_out_metrics = compute_held_out_metrics(outcome, risks, kind, source, seed)
    window = days[0].item(), days[split_index - 1].item()
    return ModelDraft(
        model,
        "",
        held_out_metrics,
        *window,
        split_index,
        get_family(kind).count_effective_events(outcome[:split_index]),
    )
