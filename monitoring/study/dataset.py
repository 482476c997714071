"""A study's prepared cases, with the recipe that produced them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from monitoring.domain.cohort import HOSPITAL, BoolArray, FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.models.base import Model
from monitoring.models.estimators.prepared import FeatureDerivation
from monitoring.models.published import PublishedScore, RiskColumn
from monitoring.scores import SCORES
from monitoring.study.design import StudyDesign


@dataclass(frozen=True)
class Study[RecipeT: StudyDesign = StudyDesign]:
    recipe: RecipeT
    source: str | None  # the file's name; None if simulated
    is_quick: bool
    cases: pd.DataFrame
    dictionary: Dictionary
    preparation: FeatureDerivation
    exclusion_counts: dict[str, int]  # excluded row count by reason
    variables: dict[str, list[str]]
    targets: dict[str, FloatArray]  # NaN where unknown or not eligible
    scorable_masks: dict[str, BoolArray]  # by outcome: every score and risk column has a value
    _digests: dict[str, str] = field(default_factory=dict)

    def get_variable_label(self, name: str) -> str:
        return "Hospital" if name == HOSPITAL else self.dictionary.get_label(name)

    def get_filled_column(self, name: str) -> pd.Series:
        """Return column `name` with missing values set to its baseline level, if it has one."""
        column, baseline = self.cases[name], self.dictionary.fields[name].baseline
        if not baseline:
            return column
        return column.cat.set_categories(
            list(dict.fromkeys([*column.cat.categories, baseline]))
        ).fillna(baseline)

    def compute_column_digests(self, columns: Iterable[str]) -> list[str]:
        """Return a hash of each column's values and of the field settings that interpret them."""
        requested_columns = list(columns)
        for name in set(requested_columns) - set(self._digests):
            hashes = pd.util.hash_pandas_object(self.cases[name], index=False).to_numpy()
            spec = self.dictionary.fields.get(name)
            field_signature = (name, spec and (spec.type, spec.baseline, spec.multiple))
            self._digests[name] = hashlib.sha256(
                hashes.tobytes() + f"{field_signature}".encode()
            ).hexdigest()
        return [self._digests[name] for name in requested_columns]

    def build_published_model(self, model: str, outcome: str) -> Model | None:
        """Return the published score or risk column for `model`, or None if it has a learner."""
        spec = self.recipe.models[model]
        if spec.score:
            return self.build_score_model(spec.score)
        return RiskColumn(column=spec.risk[outcome]) if spec.risk else None

    def build_score_model(self, name: str) -> PublishedScore:
        inputs = resolve_score_inputs(name, self.recipe, self.dictionary, self.cases.columns)
        return PublishedScore(name=name, inputs=inputs)


def resolve_score_inputs(
    name: str, recipe: StudyDesign, dictionary: Dictionary, columns: Iterable[str]
) -> dict[str, str]:
    available_inputs = (
        {column: column for column in columns}
        | dictionary.scores.get(name, {})
        | recipe.cohort.score_inputs
    )
    for entry in SCORES[name].inputs:
        if entry.required and entry.name not in available_inputs:
            raise ConfigurationError(
                f"{name} needs {entry.name}: map it under [cohort.score_inputs]"
            )
    return {
        score_input.name: available_inputs[score_input.name]
        for score_input in SCORES[name].inputs
        if score_input.name in available_inputs
    }
