"""Models that were fitted elsewhere: a risk that comes with the data, or a published score."""

from typing import Literal, Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.expressions import evaluator
from monitoring.models.base import Model
from monitoring.models.preprocessing import require_columns
from monitoring.models.single_case import cache_for_single_case
from monitoring.scores import SCORES, Score


class RiskColumn(Model):
    type: Literal["column"] = "column"
    column: str

    @property
    def variables(self) -> list[str]:
        return [self.column]

    def get_description(self) -> str:
        return f"the column {self.column}"

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        require_columns(cases, self.variables)
        return cases[self.column].to_numpy(np.float64, na_value=np.nan)


class PublishedScore(Model):
    """A published score over a registry's fields. A points score must be recalibrated."""

    type: Literal["score"] = "score"
    name: str
    inputs: dict[str, str]  # score input name: an expression over the registry's fields

    @classmethod
    def from_dictionary(cls, name: str, dictionary: Dictionary) -> Self:
        """Build the score `name` from the `[scores.NAME]` table of `dictionary`.

        Without that table, each input is read from the field of the same name.
        """
        if name not in SCORES:
            raise ConfigurationError(
                f"there is no published score {name!r}: choose from {', '.join(SCORES)}"
            )
        score_inputs = {entry.name: entry for entry in SCORES[name].inputs}
        inputs = dictionary.scores.get(name) or {
            input_name: input_name
            for input_name in score_inputs
            if input_name in dictionary.stored_fields
        }
        if unknown_inputs := sorted(set(inputs) - set(score_inputs)):
            raise ConfigurationError(
                f"scores.{name}: {unknown_inputs[0]} is not one of {', '.join(score_inputs)}"
            )
        for entry in score_inputs.values():
            if entry.required and entry.name not in inputs:
                raise ConfigurationError(
                    f"{name} needs {entry.name}: map it in dictionary.toml [scores.{name}]"
                )
        return cls(name=name, inputs=inputs)

    @property
    def score(self) -> Score:
        return SCORES[self.name]

    @property
    def unmapped_inputs(self) -> list[str]:
        """The inputs that the registry does not record. They count as normal in every case."""
        return [entry.name for entry in self.score.inputs if entry.name not in self.inputs]

    @property
    def variables(self) -> list[str]:
        return sorted(
            {
                name
                for expression in self.inputs.values()
                for name in evaluator.get_field_names(expression)
            }
        )

    def get_description(self) -> str:
        return self.score.title

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.score.compute(self._evaluate_inputs(cases))

    def predict_margin(self, cases: pd.DataFrame) -> FloatArray:
        return super().predict_margin(cases) if self.score.is_risk else self.predict(cases)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame:
        """Return each score factor's contribution, relative to a patient with no factors."""
        return self.score.contributions(self._evaluate_inputs(cases))

    @cache_for_single_case
    def _evaluate_inputs(self, cases: pd.DataFrame) -> pd.DataFrame:
        require_columns(cases, self.variables)
        columns = {}
        for entry in self.score.inputs:
            if entry.name in self.inputs:
                values = evaluator.evaluate_expression(self.inputs[entry.name], cases)
                # Out-of-range values (a wrong unit) become NaN; the data monitors report them.
                columns[entry.name] = values.array
                if entry.range and pd.api.types.is_numeric_dtype(values):
                    (low, high), numbers = entry.range, values.to_numpy()
                    columns[entry.name] = np.where(
                        (low <= numbers) & (numbers <= high), numbers, np.nan
                    )
        return pd.DataFrame(columns, cases.index, copy=False)
