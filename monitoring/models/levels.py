"""Lets a fitted model read categories whose levels have since been renamed or added."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel

from monitoring.domain.cohort import FloatArray
from monitoring.domain.expressions.parser import get_compared_levels, get_field_names
from monitoring.models.adjusted import GroupEffectsModel
from monitoring.models.base import AnyModel, Model
from monitoring.models.estimators.prepared import FeatureDerivation
from monitoring.models.external import Feature
from monitoring.models.external_pipeline import ExternalPipelineModel
from monitoring.models.preprocessing import CategoricalEncoder, require_columns
from monitoring.models.published import PublishedScore
from monitoring.scores import SCORES

LevelMap = dict[str, str | None]  # current level: the model's level, or None for a missing value


class TranslatedLevelsModel(Model):
    """Passes cases to `base` with their levels written as they were when it was fitted."""

    type: Literal["translated levels"] = "translated levels"
    base: AnyModel
    level_maps: dict[str, LevelMap]  # by field; an unlisted level is unchanged
    multi_valued_fields: tuple[str, ...] = ()

    @property
    def variables(self) -> list[str]:
        return self.base.variables

    def get_description(self) -> str:
        return self.base.get_description()

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.base.predict(self._translate_cases(cases))

    def predict_margin(self, cases: pd.DataFrame) -> FloatArray:
        return self.base.predict_margin(self._translate_cases(cases))

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        return self.base.compute_contributions(self._translate_cases(cases))

    def get_matching_rules(self, cases: pd.DataFrame) -> list[str] | None:
        return self.base.get_matching_rules(self._translate_cases(cases))

    def _translate_cases(self, cases: pd.DataFrame) -> pd.DataFrame:
        require_columns(cases, list(self.level_maps))
        columns = {}
        for name in self.level_maps:
            codes, cells = pd.factorize(cases[name])
            translated_cells = pd.Categorical([self._translate_cell(name, cell) for cell in cells])
            columns[name] = translated_cells.take(codes, allow_fill=True)
        return cases.assign(**columns)

    def _translate_cell(self, name: str, cell: str) -> str | None:
        levels = cell.split(";") if name in self.multi_valued_fields else [cell]
        translated_levels = (self.level_maps[name].get(level, level) for level in levels)
        return ";".join(filter(None, translated_levels)) or None


def get_named_levels(model: Model) -> dict[str, set[str]]:
    """Return, by field, the levels that `model` refers to by name."""
    named_levels = defaultdict(set)
    for name, level in _iter_named_levels(model):
        named_levels[name].add(level)
    return dict(named_levels)


def _iter_named_levels(component: Any) -> Iterator[tuple[str, str]]:
    match component:
        case TranslatedLevelsModel(level_maps=level_maps):
            yield from ((name, level) for name in level_maps for level in level_maps[name])
            yield from (
                pair for pair in _iter_named_levels(component.base) if pair[0] not in level_maps
            )
        case CategoricalEncoder(name=name, levels=levels):
            yield from ((name, level) for level in levels)
        case Feature(expression=expression, levels=levels):
            yield from _iter_expression_levels(expression, levels or ())
        case PublishedScore(name=score_name, inputs=inputs):
            yield from _iter_score_levels(score_name, inputs)
        case ExternalPipelineModel(encoded_levels=encoded_levels):
            yield from ((name, level) for name in encoded_levels for level in encoded_levels[name])
        case GroupEffectsModel(variable=name, effects=effects):
            yield from ((name, level) for level in effects)
            yield from _iter_named_levels(component.base)
        case FeatureDerivation():
            yield from _iter_derivation_levels(component)
        case BaseModel():
            yield from _iter_named_levels(
                tuple(getattr(component, name) for name in type(component).model_fields)
            )
        case tuple():
            for child in component:
                yield from _iter_named_levels(child)


def _iter_derivation_levels(derivation: FeatureDerivation) -> Iterator[tuple[str, str]]:
    for _, expression in derivation.derive:
        yield from get_compared_levels(expression)
    for score_name, inputs in derivation.scores.items():
        yield from _iter_score_levels(score_name, inputs)


def _iter_score_levels(score_name: str, inputs: dict[str, str]) -> Iterator[tuple[str, str]]:
    for entry in SCORES[score_name].inputs:
        if entry.name in inputs:
            yield from _iter_expression_levels(inputs[entry.name], entry.levels)


def _iter_expression_levels(
    expression: str, result_levels: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    """Yield the levels that `expression` tests, or `result_levels` if it passes a field through."""
    yield from get_compared_levels(expression) or (
        (name, level) for name in get_field_names(expression) for level in result_levels
    )
