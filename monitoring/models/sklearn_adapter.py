"""Converts fitted scikit-learn and XGBoost estimators to models."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.models.base import Model
from monitoring.models.boosting import BoostedModel, export_best_trees
from monitoring.models.linear import RegressionModel
from monitoring.models.portable import PortableEstimator, convert_estimator
from monitoring.models.preprocessing import Preprocessor
from monitoring.models.skops_files import SavedEstimator
from monitoring.models.tree_ensemble import TreeEnsemble


def predict_with_estimator(estimator: Any, inputs: Any, kind: OutcomeKind) -> FloatArray:
    if not len(inputs):
        return np.empty(0)
    if not get_family(kind).is_event:
        return np.maximum(np.asarray(estimator.predict(inputs), np.float64).ravel(), 0)
    return np.asarray(estimator.predict_proba(inputs)[:, 1], np.float64)


class PortableModel(Model):
    """An estimator that was fitted on a Preprocessor's matrix, stored as plain numbers."""

    type: Literal["estimator"] = "estimator"
    preprocessor: Preprocessor
    estimator: PortableEstimator

    @property
    def variables(self) -> list[str]:
        return self.preprocessor.variables

    def get_description(self) -> str:
        return f"scikit-learn {self.estimator.class_name}"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.estimator.predict(self.preprocessor.transform(cases))

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        return _compute_tree_contributions(self.estimator, self.preprocessor, cases)


class SklearnModel(Model):
    """The same in skops's format: from release 0.1.0, or with no `PortableEstimator` form."""

    type: Literal["scikit-learn"] = "scikit-learn"
    preprocessor: Preprocessor
    estimator: SavedEstimator

    @property
    def variables(self) -> list[str]:
        return self.preprocessor.variables

    def get_description(self) -> str:
        return f"scikit-learn {type(self.estimator.fitted).__name__}"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        matrix = self.preprocessor.transform(cases)
        return predict_with_estimator(self.estimator.fitted, matrix, self.kind)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        estimator = convert_estimator(self.estimator.fitted)
        return _compute_tree_contributions(estimator, self.preprocessor, cases)


def _compute_tree_contributions(
    estimator: PortableEstimator | None, preprocessor: Preprocessor, cases: pd.DataFrame
) -> pd.DataFrame | None:
    if estimator is None or not isinstance(estimator.function, TreeEnsemble):
        return None
    values = estimator.function.compute_shap_values(preprocessor.transform(cases))
    return preprocessor.sum_by_variable(values, cases.index)


def wrap_estimator(
    estimator: Any,
    preprocessor: Preprocessor,
    kind: OutcomeKind = "binary",
    means: FloatArray | None = None,
) -> Model:
    """Convert a fitted scikit-learn or XGBoost estimator to the simplest equivalent model.

    `means` are the column means of the training matrix, which are the baseline for a regression's
    contributions.
    """
    class_name = type(estimator).__name__
    if type(estimator).__module__.startswith("xgboost"):
        booster = estimator if class_name == "Booster" else estimator.get_booster()
        return BoostedModel(kind=kind, preprocessor=preprocessor, trees=export_best_trees(booster))
    if class_name in ("LogisticRegression", "LinearRegression", "Ridge"):
        coefficients = np.ravel(estimator.coef_)
        return RegressionModel(
            kind=kind,
            preprocessor=preprocessor,
            intercept=np.ravel(estimator.intercept_)[0],
            coefficients=coefficients.tolist(),
            means=(np.zeros(len(coefficients)) if means is None else means).tolist(),
            identity=class_name != "LogisticRegression",
        )
    if portable_estimator := convert_estimator(estimator):
        return PortableModel(kind=kind, preprocessor=preprocessor, estimator=portable_estimator)
    saved_estimator = SavedEstimator.from_estimator(estimator)
    return SklearnModel(kind=kind, preprocessor=preprocessor, estimator=saved_estimator)
