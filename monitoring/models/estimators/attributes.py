"""Encodes variables for the classic classifiers: unscaled numbers, and levels as codes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.dictionary import Dictionary
from monitoring.models.preprocessing import CategoricalEncoder, NumericEncoder, Preprocessor

BOOLEAN_LEVELS = ("no", "yes")


class Attribute(StrictModel):
    source: NumericEncoder | CategoricalEncoder
    label: str
    levels: tuple[str, ...] = ()  # empty for a numeric attribute

    @classmethod
    def fit_attributes(
        cls, cases: pd.DataFrame, variables: Sequence[str], dictionary: Dictionary
    ) -> tuple[Self, ...]:
        attributes = []
        for source in Preprocessor.fit(cases, variables, dictionary).inputs:
            if isinstance(source, CategoricalEncoder):
                levels = source.levels or (source.fill,)
            elif cases[source.name].dropna().isin((0, 1)).all():
                levels = BOOLEAN_LEVELS
                source = NumericEncoder(name=source.name, fill=0, low=0, high=1)
            else:
                levels = ()
            attributes.append(
                cls(source=source, label=dictionary.get_label(source.name), levels=levels)
            )
        return tuple(attributes)

    def encode_cases(self, cases: pd.DataFrame) -> FloatArray:
        """Return the imputed values. A level unseen in training has the code -1."""
        source, column = self.source, cases[self.source.name]
        if isinstance(source, NumericEncoder):
            values = column.to_numpy(np.float64, na_value=np.nan)
            return np.clip(np.where(np.isnan(values), source.fill, values), source.low, source.high)
        codes, cells = pd.factorize(column)
        level_codes = pd.Index(self.levels).get_indexer([*map(str, cells), source.fill])
        return level_codes[codes].astype(np.float64)


def encode_attributes(attributes: Sequence[Attribute], cases: pd.DataFrame) -> FloatArray:
    return np.column_stack([attribute.encode_cases(cases) for attribute in attributes])


def scale_to_unit_range(
    attributes: Sequence[Attribute], values: FloatArray, one_hot_value: float = 1
) -> FloatArray:
    """Min-max scale numbers to their training range, and one-hot encode categories.

    Booleans stay 0 or 1. The active column of a category holds `one_hot_value`.
    """
    blocks = []
    for attribute, column in zip(attributes, values.T, strict=True):
        source = attribute.source
        if isinstance(source, NumericEncoder):
            blocks.append((column - source.low) / (source.high - source.low or 1))
        else:
            blocks.append(one_hot_value * (column[:, None] == np.arange(len(attribute.levels))))
    return np.column_stack(blocks)
