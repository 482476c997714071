"""A score is a sum of factors, converted to a risk if it has a link function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from monitoring.scores.inputs import INPUTS, Input

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Factor:
    """One term of a score. `compute_term` takes one array for each of `inputs`, in order."""

    label: str
    inputs: tuple[Input, ...]
    compute_term: Callable[..., np.ndarray]


def make_factor(name: str, compute_term: Callable[[np.ndarray], np.ndarray]) -> Factor:
    return Factor(INPUTS[name].label, (INPUTS[name],), compute_term)


def make_boolean_factors(**weights: float) -> tuple[Factor, ...]:
    """Return a factor for each named boolean input, which adds its weight when true."""
    return tuple(
        make_factor(name, partial(np.multiply, weight)) for name, weight in weights.items()
    )


def make_category_factor(name: str, *weights: float) -> Factor:
    """Return a factor with one of `weights` for each level of input `name` after the first."""
    levels = INPUTS[name].levels[1:]
    return make_factor(
        name, lambda values: np.select([values == level for level in levels], weights)
    )


@dataclass(frozen=True)
class Score:
    name: str
    title: str
    reference: str
    outcome: str
    factors: tuple[Factor, ...]
    link: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def is_risk(self) -> bool:
        """False for a point score, which must be calibrated before it is used as a risk."""
        return self.link is not None

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(
            dict.fromkeys(score_input for factor in self.factors for score_input in factor.inputs)
        )

    def compute(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's risk or points.

        Missing inputs are imputed as normal, except that a missing age gives NaN.
        """
        total = self._compute_terms(frame).sum(axis=0)
        return self.link(total) if self.link else total

    def contributions(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return each factor's points or linear predictor term, in a column named by its label."""
        import pandas as pd

        labels = [factor.label for factor in self.factors]
        return pd.DataFrame(self._compute_terms(frame).T, frame.index, labels, copy=False)

    def _compute_terms(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the terms as an array of shape [factor, row of `frame`]."""
        values = {score_input: score_input.read_values(frame) for score_input in self.inputs}
        terms = np.empty((len(self.factors), len(frame)))
        for row, score_factor in zip(terms, self.factors, strict=True):
            row[:] = score_factor.compute_term(
                *(values[score_input] for score_input in score_factor.inputs)
            )
            for score_input in score_factor.inputs:
                if score_input.required and score_input.label == score_factor.label:
                    row[np.isnan(values[score_input])] = np.nan
        return terms
