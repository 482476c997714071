"""Regression models, stored as their coefficients."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.outcome_families import OutcomeKind
from monitoring.models.base import Model
from monitoring.models.preprocessing import NumericEncoder, Preprocessor
from monitoring.models.regression import compute_weighted_sum, fit_regression


class RegressionModel(Model):
    """Logistic for a binary outcome; log-linear or ordinary for a duration."""

    type: Literal["regression"] = "regression"
    preprocessor: Preprocessor
    intercept: float
    coefficients: tuple[float, ...]  # one for each of the preprocessor's columns
    means: tuple[float, ...]  # of those columns in training
    identity: bool = False  # no link function

    @classmethod
    def fit_additive(
        cls,
        cases: pd.DataFrame,
        outcome: FloatArray,
        variables: Sequence[str],
        dictionary: Dictionary | None,
        kind: OutcomeKind,
        weights: FloatArray | None = None,
    ) -> Self:
        """Fit penalised splines, with the penalties estimated from the data."""
        preprocessor = Preprocessor.fit(cases, variables, dictionary, splines=True)
        matrix = preprocessor.transform(cases)
        # Linear terms share one penalty and knot terms another. Each categorical variable has its
        # own, so that the many weak ones do not shrink the few strong ones, such as urgency.
        penalty_groups: list[int] = []
        for index, encoder in enumerate(preprocessor.inputs):
            if isinstance(encoder, NumericEncoder):
                penalty_groups += [0 if encoder.scale == 1 else 1, *[2] * len(encoder.knots)]
            else:
                penalty_groups += [3 + index if len(encoder.levels) > 2 else 0] * len(
                    encoder.levels
                )
        intercept, coefficients = fit_regression(
            matrix, outcome, kind, weights=weights, penalty=1, penalty_groups=penalty_groups or None
        )
        return cls(
            kind=kind,
            preprocessor=preprocessor,
            intercept=intercept,
            coefficients=coefficients.tolist(),
            means=matrix.mean(0, np.float64).tolist(),
        )

    @property
    def variables(self) -> list[str]:
        return self.preprocessor.variables

    def get_description(self) -> str:
        return f"{'linear' if self.identity else self.family.regression_name} regression"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        linear_predictor = self.intercept + compute_weighted_sum(
            self.preprocessor.transform(cases), self.coefficients
        )
        return (
            np.maximum(linear_predictor, 0)
            if self.identity
            else self.family.apply_inverse_link(linear_predictor)
        )

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame:
        centred_matrix = self.preprocessor.transform(cases) - np.array(self.means)
        return self.preprocessor.sum_by_variable(centred_matrix * self.coefficients, cases.index)
