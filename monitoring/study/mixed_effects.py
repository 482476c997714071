"""Adds a random intercept per hospital, on the log-odds scale, to any learner."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier

from monitoring.domain.cohort import HOSPITAL, BoolArray, FloatArray, IntArray
from monitoring.domain.outcome_families import BINARY
from monitoring.metrics.newton import NewtonStep, solve_newton
from monitoring.models.adjusted import GroupEffectsModel, RecalibratedModel
from monitoring.models.base import Model
from monitoring.models.learners import LEARNERS, Params, fit_estimator
from monitoring.models.preprocessing import Preprocessor
from monitoring.models.sklearn_adapter import wrap_estimator
from monitoring.study.learners import STUDY_LEARNERS, TrainingSet

MIN_SD, MAX_SD = 0.001, 3.0


def fit_mixed_model(learner: str, training: TrainingSet, params: Params) -> Model:
    """Fit `learner` with a random intercept for each hospital.

    Estimate the intercepts given the patients' risks, fit the learner given the intercepts, and
    re-estimate the intercepts. A logistic regression supplies the initial risks, so the slow
    learner is fitted only once.
    """
    hospital_indices, hospital_codes = pd.factorize(training.cases[HOSPITAL])
    outcome = training.outcome
    weights = np.ones(len(outcome)) if training.weights is None else training.weights
    initial_margin = (
        STUDY_LEARNERS["logistic"].fit_model(training, {}).predict_margin(training.cases)
    )
    _, effects, _ = fit_random_intercepts(outcome, initial_margin, hospital_indices, weights)

    # Weighting a hospital's non-events by its odds ratio removes its effect from the odds. This
    # replaces an offset, which forests do not accept.
    adjusted_weights = weights * np.where(outcome == 1, 1, np.exp(effects[hospital_indices]))
    adjusted_training = replace(training, weights=adjusted_weights)
    if learner == "forest":
        base_model, margin = _fit_forest_with_oob_margin(adjusted_training, params)
    else:
        base_model = STUDY_LEARNERS[learner].fit_model(adjusted_training, params)
        margin = base_model.predict_margin(training.cases)
    intercept, effects, _ = fit_random_intercepts(outcome, margin, hospital_indices, weights)
    return GroupEffectsModel(
        base=RecalibratedModel.from_coefficients(base_model, intercept),
        variable=HOSPITAL,
        effects=dict(zip(map(str, hospital_codes), effects.tolist(), strict=True)),
    )


def _fit_forest_with_oob_margin(training: TrainingSet, params: Params) -> tuple[Model, FloatArray]:
    """Return a forest, and its out-of-bag log-odds for its training cases.

    In-sample predictions are overfitted, which would mask the hospital effects.
    """
    preprocessor = Preprocessor.fit(training.cases, training.variables, training.dictionary)
    matrix = preprocessor.transform(training.cases)
    estimator = RandomForestClassifier(random_state=training.seed)
    settings = {**LEARNERS["forest"].default_params, **params, "oob_score": True}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some inputs do not have OOB")  # handled below
        fit_estimator(estimator, matrix, training.outcome, "binary", settings, training.weights)
    # pop(), because the saved model must not contain patient-level values.
    votes = vars(estimator).pop("oob_decision_function_")
    forest, risks = wrap_estimator(estimator, preprocessor), votes[:, 1]
    # A case in every tree's bootstrap sample has no votes, which would imply a risk of 0.
    if (has_no_votes := ~votes.any(1)).any():
        risks[has_no_votes] = forest.predict(training.cases[has_no_votes])
    return forest, BINARY.apply_link(np.clip(risks, 1e-4, 1 - 1e-4))


def fit_random_intercepts(
    outcome: FloatArray, offset: FloatArray, group_indices: IntArray, weights: FloatArray
) -> tuple[float, FloatArray, float]:
    """Return the common intercept, each group's effect, and the effects' standard deviation.

    The standard deviation maximises the Laplace approximation to the likelihood. If the groups
    differ only by sampling error, it falls to its lower bound and the effects are 0.
    """
    intercept, effects = 0.0, np.zeros(group_indices.max() + 1)
    information = np.zeros_like(effects)

    def compute_step(precision: float, parameters: FloatArray, _: BoolArray) -> NewtonStep:
        """Return the joint step. The Hessian is diagonal except for the intercept's entries."""
        risk = expit(offset + parameters[0] + parameters[1:][group_indices])
        residual = np.bincount(group_indices, weights * (outcome - risk))
        information[:] = np.bincount(group_indices, weights * risk * (1 - risk))
        score, curvature = residual - precision * parameters[1:], information + precision
        intercept_step = (residual - information * score / curvature).sum() / (
            information * precision / curvature
        ).sum()
        effect_steps = (score - information * intercept_step) / curvature
        step = np.r_[intercept_step, effect_steps]
        margin_change = np.abs(intercept_step + effect_steps).max()
        return NewtonStep(step, margin_change, np.abs(step).max() < 1e-5)

    def compute_deviance(log_sd: float) -> float:
        nonlocal intercept, effects
        precision = np.exp(-2 * log_sd)
        parameters, _ = solve_newton(np.r_[intercept, effects], partial(compute_step, precision))
        intercept, effects = parameters[0], parameters[1:]
        margin = offset + intercept + effects[group_indices]
        conditional_deviance = 2 * (weights * (np.logaddexp(0, margin) - outcome * margin)).sum()
        return (
            conditional_deviance
            + (precision * effects**2 + np.log1p(information / precision)).sum()
        )

    bounds = np.log([MIN_SD, MAX_SD])
    best_log_sd = minimize_scalar(
        compute_deviance, bounds=bounds, method="bounded", options={"xatol": 0.005}
    ).x
    compute_deviance(best_log_sd)
    sd = float(np.exp(best_log_sd))
    return intercept, effects * (sd > 2 * MIN_SD), sd
