"""User-supplied models, which read fields directly and include their own preprocessing."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.domain.cohort import FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.errors import InputError
from monitoring.domain.expressions.evaluator import evaluate_expression, get_field_names
from monitoring.models.base import Model
from monitoring.models.boosting import load_booster
from monitoring.models.preprocessing import require_columns
from monitoring.models.regression import compute_weighted_sum

if TYPE_CHECKING:
    import xgboost


class Feature(StrictModel):
    name: str  # as the model's author wrote it
    expression: str
    levels: tuple[str, ...] | None = None  # for a category, which is encoded as its index
    fill: float | None = None  # replaces a missing value

    def compute_values(self, cases: pd.DataFrame) -> FloatArray:
        column = evaluate_expression(self.expression, cases)
        if self.levels is not None:
            column = column.astype(object).map(
                {level: index for index, level in enumerate(self.levels)}
            )
        elif not pd.api.types.is_numeric_dtype(column):
            raise InputError(f"the term {self.name} does not give a number")
        return column.to_numpy(np.float64, na_value=np.nan if self.fill is None else self.fill)


def _list_input_fields(features: Iterable[Feature]) -> list[str]:
    return list(
        dict.fromkeys(
            name for feature in features for name in sorted(get_field_names(feature.expression))
        )
    )


def _build_feature_matrix(features: Sequence[Feature], cases: pd.DataFrame) -> FloatArray:
    require_columns(cases, _list_input_fields(features))
    return np.array([feature.compute_values(cases) for feature in features]).T


def _sum_contributions_by_field(
    features: Sequence[Feature], contributions: FloatArray, index: pd.Index
) -> pd.DataFrame:
    fields = [" × ".join(_list_input_fields([feature])) for feature in features]
    return pd.DataFrame(contributions, index, fields).T.groupby(level=0, sort=False).sum().T


class CoefficientModel(Model):
    """A logistic regression, or a log-linear one for a duration."""

    type: Literal["coefficients"] = "coefficients"
    intercept: float
    features: tuple[Feature, ...]
    coefficients: tuple[float, ...]

    @property
    def variables(self) -> list[str]:
        return _list_input_fields(self.features)

    def get_description(self) -> str:
        return f"a table of {len(self.features)} coefficients"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        linear_predictor = compute_weighted_sum(
            _build_feature_matrix(self.features, cases), self.coefficients
        )
        return self.family.apply_inverse_link(self.intercept + linear_predictor)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame:
        """Return contributions relative to a case in which every value is missing."""
        fill_values = np.array([feature.fill or 0 for feature in self.features])
        contributions = (
            _build_feature_matrix(self.features, cases) - fill_values
        ) * self.coefficients
        return _sum_contributions_by_field(self.features, contributions, cases.index)


class ExternalXGBoostModel(Model):
    type: Literal["xgboost file"] = "xgboost file"
    features: tuple[Feature, ...]
    trees: str = Field(repr=False)
    zero_is_missing: bool | None = None  # true if it was trained on a sparse matrix

    @cached_property
    def booster(self) -> xgboost.Booster:
        return load_booster(self.trees)

    @property
    def variables(self) -> list[str]:
        return _list_input_fields(self.features)

    def get_description(self) -> str:
        return "an XGBoost file"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return np.maximum(self._run_booster(cases, return_contributions=False), 0)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame:
        contributions = self._run_booster(cases, return_contributions=True).reshape(
            -1, len(self.features) + 1
        )
        return _sum_contributions_by_field(self.features, contributions[:, :-1], cases.index)

    def _run_booster(self, cases: pd.DataFrame, *, return_contributions: bool) -> FloatArray:
        import xgboost

        if cases.empty:
            return np.empty(0)
        values = _build_feature_matrix(self.features, cases)
        if self.zero_is_missing:
            values = np.where(values == 0, np.nan, values)
        matrix = xgboost.DMatrix(values, nthread=1)
        output = self.booster.predict(
            matrix, pred_contribs=return_contributions, validate_features=False
        )
        return np.asarray(output, np.float64)
