"""Models that adjust another model's predictions."""

from typing import Literal, Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.models.base import AnyModel, Model
from monitoring.models.preprocessing import require_columns
from monitoring.models.regression import fit_intercept_shift, fit_regression


class RecalibratedModel(Model):
    """A new intercept and slope on another model's log-odds, or on a score's points."""

    type: Literal["recalibrated"] = "recalibrated"
    base: AnyModel
    intercept: float
    slope: float = 1

    @classmethod
    def fit(cls, base: Model, margin: FloatArray, outcome: FloatArray, *, fit_slope: bool) -> Self:
        """Fit an intercept, and a slope if `fit_slope` is set.

        `margin` is the margin of `base` for the same cases as `outcome`.
        """
        if not fit_slope:
            return cls.from_coefficients(base, fit_intercept_shift(outcome, margin, base.kind))
        if base.family.is_event:  # the clipped margin of a risk of 0 or 1 would decide the slope
            is_usable = ~np.isin(margin, base.family.apply_link(np.array([0.0, 1.0])))
            if is_usable.any():
                margin, outcome = margin[is_usable], outcome[is_usable]
        intercept, (slope,) = fit_regression(margin[:, None], outcome, base.kind)
        return cls.from_coefficients(base, intercept, slope)

    @classmethod
    def from_coefficients(cls, base: Model, intercept: float, slope: float = 1) -> Self:
        """Wrap `base`, merging the coefficients if it is already recalibrated."""
        if isinstance(base, RecalibratedModel):
            intercept, slope = intercept + slope * base.intercept, slope * base.slope
            base = base.base
        return cls(kind=base.kind, base=base, intercept=intercept, slope=slope)

    @property
    def variables(self) -> list[str]:
        return self.base.variables

    def get_description(self) -> str:
        coefficient_text = f"intercept {self.intercept:+.3f}, slope {self.slope:.3f}"
        return f"{self.base.get_description()}, recalibrated ({coefficient_text})"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.family.apply_inverse_link(
            self.intercept + self.slope * self.base.predict_margin(cases)
        )

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        contributions = self.base.compute_contributions(cases)
        return None if contributions is None else contributions * self.slope

    def get_matching_rules(self, cases: pd.DataFrame) -> list[str] | None:
        return self.base.get_matching_rules(cases)


class GroupEffectsModel(Model):
    """Adds an intercept per level of `variable`, such as the hospital. New levels get 0."""

    type: Literal["group effects"] = "group effects"
    base: AnyModel
    variable: str
    effects: dict[str, float]

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys([*self.base.variables, self.variable]))

    def get_description(self) -> str:
        return (
            f"{self.base.get_description()}, with an intercept for each {self.variable.lstrip('_')}"
        )

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.family.apply_inverse_link(
            self.base.predict_margin(cases) + self._get_case_effects(cases)
        )

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        contributions = self.base.compute_contributions(cases)
        if contributions is not None:
            contributions[self.variable] = contributions.get(
                self.variable, 0
            ) + self._get_case_effects(cases)
        return contributions

    def _get_case_effects(self, cases: pd.DataFrame) -> FloatArray:
        require_columns(cases, [self.variable])
        codes, levels = pd.factorize(cases[self.variable])
        return np.array([*(self.effects.get(str(level), 0) for level in levels), 0.0])[codes]
