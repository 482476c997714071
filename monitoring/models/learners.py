"""The learning algorithms, shared by monitoring and by studies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.outcome_families import OUTCOME_FAMILIES, OutcomeKind, get_family
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.base import Model
from monitoring.models.boosting import BoostedModel
from monitoring.models.linear import RegressionModel
from monitoring.models.preprocessing import Matrix, Preprocessor
from monitoring.models.sklearn_adapter import wrap_estimator

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Learner:
    # Makes an unfitted scikit-learn estimator from the kind of outcome and a seed.
    build_estimator: Callable[[OutcomeKind, int], Any] | None
    default_params: Params = field(default_factory=dict)
    search_space: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    outcome_kinds: tuple[OutcomeKind, ...] = tuple(OUTCOME_FAMILIES)
    uses_splines: bool = False


def _build_logistic_regression(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(solver="newton-cholesky", random_state=seed)


def _build_ridge_regression(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.linear_model import Ridge

    return Ridge(random_state=seed)


def _build_xgboost(kind: OutcomeKind, seed: int) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    estimator_class = XGBClassifier if get_family(kind).is_event else XGBRegressor
    return estimator_class(
        objective=get_family(kind).xgboost_objective,
        tree_method="hist",
        n_jobs=1,
        random_state=seed,
    )


def _build_random_forest(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    estimator_class = RandomForestClassifier if get_family(kind).is_event else RandomForestRegressor
    return estimator_class(random_state=seed)


def _build_gradient_boosting(kind: OutcomeKind, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    estimator_class = (
        HistGradientBoostingClassifier
        if get_family(kind).is_event
        else HistGradientBoostingRegressor
    )
    return estimator_class(early_stopping=False, random_state=seed)


REGULARISATION_GRID = {"C": (0.01, 0.1, 1.0, 10.0)}

LEARNERS: dict[str, Learner] = {
    "logistic": Learner(
        _build_logistic_regression, search_space=REGULARISATION_GRID, outcome_kinds=("binary",)
    ),
    "spline_logistic": Learner(
        _build_logistic_regression,
        search_space=REGULARISATION_GRID,
        outcome_kinds=("binary",),
        uses_splines=True,
    ),
    "linear": Learner(
        _build_ridge_regression,
        search_space={"alpha": (0.1, 1.0, 10.0, 100.0)},
        outcome_kinds=("duration",),
    ),
    "xgboost": Learner(
        _build_xgboost,
        {
            "n_estimators": 200,
            "max_depth": 3,
            "learning_rate": 0.06,
            "subsample": 0.8,
            "colsample_bytree": 0.8,
            "min_child_weight": 5,
        },
        {
            "n_estimators": (100, 200, 300),
            "max_depth": (2, 3, 4, 5),
            "learning_rate": (0.02, 0.05, 0.1),
            "subsample": (0.6, 0.8, 1.0),
            "colsample_bytree": (0.6, 0.8, 1.0),
            "gamma": (0, 0.5, 2),
            "min_child_weight": (1, 5, 20),
        },
    ),
    "forest": Learner(
        _build_random_forest,
        {"n_estimators": 200, "max_depth": 10, "min_samples_leaf": 20, "max_features": "sqrt"},
        {
            "max_depth": (6, 10, 14),
            "min_samples_leaf": (10, 20, 50),
            "max_features": ("sqrt", 0.3),
        },
    ),
    "gradient_boosting": Learner(
        _build_gradient_boosting,
        {"max_iter": 150, "max_depth": 3, "learning_rate": 0.06, "l2_regularization": 1.0},
        {"max_iter": (100, 200), "max_depth": (2, 3, 5), "learning_rate": (0.03, 0.06, 0.1)},
    ),
    # The learner that monitoring deploys. Trees alone are miscalibrated in rare groups and weak on
    # small data; boosted from a regression, they only need to learn interactions.
    "boosted_regression": Learner(
        None,
        {
            "rounds": 200,
            "validation": 0.2,
            "max_depth": 3,
            "eta": 0.08,
            "min_child_weight": 10,
            "lambda": 30,
            "max_bin": 64,
        },
        {"max_depth": (2, 3, 4), "min_child_weight": (5, 10, 30), "lambda": (10, 30, 100)},
    ),
}


def get_learner(learner: str | Learner) -> Learner:
    if isinstance(learner, Learner):
        return learner
    if learner not in LEARNERS:
        raise InputError(f"there is no learner {learner!r}: choose from {', '.join(LEARNERS)}")
    return LEARNERS[learner]


def fit_model(
    learner: str | Learner,
    cases: pd.DataFrame,
    target: str | FloatArray,
    variables: Sequence[str],
    dictionary: Dictionary | None,
    *,
    kind: OutcomeKind = "binary",
    params: Params | None = None,
    weights: FloatArray | None = None,
    seed: int = 0,
) -> Model:
    """Fit on the cases whose outcome is known. `target` is a column's name or its values."""
    learner_spec = get_learner(learner)
    if kind not in learner_spec.outcome_kinds:
        raise InputError(f"that learner cannot predict a {kind} outcome: choose another")
    outcome = _get_target_values(cases, target)
    if not (observed_mask := ~np.isnan(outcome)).all():
        cases, outcome = cases[observed_mask], outcome[observed_mask]
        weights = None if weights is None else weights[observed_mask]
    if not variables or not len(outcome) or outcome.min() == outcome.max():
        raise InputError("a model needs at least one variable, and cases whose outcomes differ")
    settings = {**learner_spec.default_params, **(params or {})}

    if learner_spec.build_estimator is None:
        base = RegressionModel.fit_additive(cases, outcome, variables, dictionary, kind, weights)
        model = BoostedModel.from_base_model(
            base, cases, outcome, variables, dictionary, settings, weights=weights, seed=seed
        )
        if weights is not None:
            return model
        return RecalibratedModel.fit(model, model.predict_margin(cases), outcome, fit_slope=False)

    preprocessor = Preprocessor.fit(cases, variables, dictionary, splines=learner_spec.uses_splines)
    matrix = preprocessor.transform(cases)
    estimator = learner_spec.build_estimator(kind, seed)
    fit_estimator(estimator, matrix, outcome, kind, settings, weights)
    return wrap_estimator(estimator, preprocessor, kind, matrix.mean(0, np.float64))


def fit_estimator(
    estimator: Any,
    matrix: Matrix,
    outcome: FloatArray,
    kind: OutcomeKind,
    params: Params,
    weights: FloatArray | None,
) -> None:
    """Set `params` on the scikit-learn `estimator`, and fit it in place."""
    class_name, settings = type(estimator).__name__, dict(params)
    if class_name == "LogisticRegression" and "C" in settings:
        # Recipes give the penalty as `C`, which scikit-learn has replaced with its inverse.
        if (
            not isinstance(inverse_penalty := settings.pop("C"), int | float)
            or inverse_penalty <= 0
        ):
            raise InputError(f"C must be a number above 0, not {inverse_penalty!r}")
        settings["alpha"] = 1 / inverse_penalty
    if unknown_params := set(settings) - set(estimator.get_params()):
        raise InputError(f"{class_name} has no parameter {min(unknown_params)!r}")
    needs_float64 = class_name in ("LogisticRegression", "Ridge")  # unstable in float32
    with threadpool_limits(1):
        estimator.set_params(**settings).fit(
            matrix.astype(np.float64) if needs_float64 else matrix,
            outcome.astype(int) if get_family(kind).is_event else outcome,
            **({} if weights is None else {"sample_weight": weights}),
        )


def _get_target_values(cases: pd.DataFrame, target: str | FloatArray) -> FloatArray:
    return np.asarray(cases[target] if isinstance(target, str) else target, np.float64)


def assign_stratified_folds(outcome: FloatArray, fold_count: int, seed: int) -> IntArray:
    """Return each case's fold index, assigned round-robin in order of `outcome`.

    This gives every fold an equal share of the events.
    """
    permutation = np.random.default_rng(seed).permutation(len(outcome))
    fold_indices = np.empty(len(outcome), np.int64)
    fold_indices[permutation[np.argsort(outcome[permutation], kind="stable")]] = (
        np.arange(len(outcome)) % fold_count
    )
    return fold_indices


def predict_out_of_fold(
    train_model: Callable[[pd.DataFrame, FloatArray], Model],
    cases: pd.DataFrame,
    outcome: FloatArray,
    fold_count: int,
    seed: int,
) -> FloatArray:
    """Return each case's prediction from a model trained on the other folds."""
    fold_indices = assign_stratified_folds(outcome, fold_count, seed)
    predictions = np.empty(len(outcome))
    for test_mask in (fold_indices == index for index in range(fold_count)):
        predictions[test_mask] = train_model(cases[~test_mask], outcome[~test_mask]).predict(
            cases[test_mask]
        )
    return predictions
