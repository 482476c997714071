"""Imputation, one-hot coding and scaling, learned from training rows and kept with the model."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from monitoring.domain.cohort import HOSPITAL, FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.errors import InputError
from monitoring.models.single_case import cache_for_single_case

Matrix = NDArray[np.float32]

MAX_LEVELS = 500
KNOT_PERCENTILES = (5, 25, 50, 75, 95)


class NumericEncoder(StrictModel):
    """Encodes a numeric or boolean variable, as a linear spline if it has `knots`."""

    name: str
    fill: float
    low: float
    high: float
    centre: float = 0
    scale: float = 1
    knots: tuple[float, ...] = ()

    @classmethod
    def fit(cls, name: str, values: FloatArray, field: Field | None, splines: bool) -> Self:
        finite_values = values[np.isfinite(values)]
        if not len(finite_values):
            return cls(name=name, fill=0, low=0, high=0)
        if field and field.type == "boolean":
            # Registries leave a risk factor blank when it is absent.
            return cls(name=name, fill=0, low=0, high=1)
        # Clip, so that a few extreme values do not determine a spline's outer segments.
        use_knots = splines and len(np.unique(finite_values)) > len(KNOT_PERCENTILES)
        low, high = np.percentile(finite_values, [0.1, 99.9] if use_knots else [0, 100])
        knots = np.unique(np.percentile(finite_values, KNOT_PERCENTILES)) if use_knots else ()
        clipped_values = np.clip(finite_values, low, high)
        return cls(
            name=name,
            fill=np.median(finite_values),
            low=low,
            high=high,
            centre=clipped_values.mean(),
            scale=clipped_values.std() or 1,
            knots=tuple(knot for knot in knots if low < knot < high),
        )

    @property
    def columns(self) -> list[str]:
        return [self.name, *(f"{self.name} above {knot:g}" for knot in self.knots)]

    def encode_column(self, column: pd.Series) -> Matrix:
        values = column.to_numpy(np.float64, na_value=np.nan)
        values = np.where(np.isnan(values), self.fill, values).clip(self.low, self.high)
        basis_columns = [
            values - self.centre,
            *(np.maximum(values - knot, 0) for knot in self.knots),
        ]
        return (np.array(basis_columns) / self.scale).astype(np.float32)


class CategoricalEncoder(StrictModel):
    """One-hot encodes a variable. A level unseen in training is encoded as a missing value."""

    name: str
    fill: str
    levels: tuple[str, ...]
    multiple: bool = False

    @classmethod
    def fit(cls, name: str, column: pd.Series, field: Field | None) -> Self:
        is_multi_valued = bool(field and field.multiple)
        counts: Counter[str] = Counter()
        for cell, count in column.value_counts().items():
            counts.update(dict.fromkeys(_split_levels(cell, is_multi_valued), count))
        frequent_levels = sorted(+counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        fill = field.baseline if field and field.baseline else next(iter(frequent_levels), "")
        return cls(
            name=name, fill=fill, levels=tuple(sorted(frequent_levels)), multiple=is_multi_valued
        )

    @property
    def columns(self) -> list[str]:
        return [f"{self.name} = {level}" for level in self.levels]

    @property
    def _fallback_levels(self) -> list[str]:
        """The levels that replace an unseen one.

        All zeros would send it down each tree's "not the usual level" branch, to the highest risk.
        They remain for the levels beyond MAX_LEVELS, which trained that way, and for a new
        hospital, which must not inherit the effect of the largest.
        """
        keeps_zeros = len(self.levels) == MAX_LEVELS or self.name == HOSPITAL
        return [] if keeps_zeros else _split_levels(self.fill, self.multiple)

    def encode_column(self, column: pd.Series) -> Matrix:
        values = column.array
        if not isinstance(values, pd.Categorical):
            values = pd.Categorical(column)
        codes, cells = values.codes, values.categories.tolist()
        level_indices = {level: index for index, level in enumerate(self.levels)}
        indicator_table = np.zeros((len(self.levels), len(cells) + 1), np.float32)
        # A missing value has code -1, which picks the last entry.
        for index, cell in enumerate([*cells, self.fill]):
            seen_levels = level_indices.keys() & _split_levels(cell, self.multiple)
            for level in seen_levels or level_indices.keys() & self._fallback_levels:
                indicator_table[level_indices[level], index] = 1
        return indicator_table[:, codes]


def _split_levels(cell: object, is_multi_valued: bool) -> list[str]:
    return [level.strip() for level in str(cell).split(";")] if is_multi_valued else [str(cell)]


class Preprocessor(StrictModel):
    """Converts cases into a numeric matrix with no missing values."""

    inputs: tuple[NumericEncoder | CategoricalEncoder, ...]

    @classmethod
    def fit(
        cls,
        cases: pd.DataFrame,
        variables: Sequence[str],
        dictionary: Dictionary | None = None,
        *,
        splines: bool = False,
    ) -> Self:
        """Fit an encoder for each of `variables`.

        A variable that is not in `dictionary`, such as the hospital, is encoded according to its
        dtype.
        """
        require_columns(cases, variables)
        fields = dictionary.fields if dictionary else {}
        encoders: list[NumericEncoder | CategoricalEncoder] = []
        for name in variables:
            column, field = cases[name], fields.get(name)
            if pd.api.types.is_numeric_dtype(column) and not (field and field.type == "category"):
                values = column.to_numpy(np.float64, na_value=np.nan)
                encoders.append(NumericEncoder.fit(name, values, field, splines))
            else:
                encoders.append(CategoricalEncoder.fit(name, column, field))
        return cls(inputs=tuple(encoders))

    @property
    def variables(self) -> list[str]:
        return [encoder.name for encoder in self.inputs]

    @cached_property
    def columns(self) -> list[str]:
        return [column for encoder in self.inputs for column in encoder.columns]

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """The columns of the matrix that each variable fills."""
        offsets = np.cumsum([0, *(len(encoder.columns) for encoder in self.inputs)]).tolist()
        return {name: slice(*offsets[i : i + 2]) for i, name in enumerate(self.variables)}

    @cache_for_single_case
    def transform(self, cases: pd.DataFrame) -> Matrix:
        require_columns(cases, self.variables)
        matrix = np.empty((len(self.columns), len(cases)), np.float32)
        for encoder in self.inputs:
            matrix[self.column_slices[encoder.name]] = encoder.encode_column(cases[encoder.name])
        return matrix.T

    def sum_by_variable(self, contributions: NDArray[np.floating], index: pd.Index) -> pd.DataFrame:
        """Sum `contributions` over the matrix columns of each variable."""
        sums = np.empty((len(self.column_slices), len(index)))
        for row, column_slice in zip(sums, self.column_slices.values(), strict=True):
            row[:] = contributions[:, column_slice].sum(1, np.float64)
        return pd.DataFrame(sums.T, index, list(self.column_slices), copy=False)


def require_columns(cases: pd.DataFrame, variables: Sequence[str]) -> None:
    available_columns = set(cases.columns.tolist())
    if missing_columns := [name for name in variables if name not in available_columns]:
        raise InputError(
            f"the model needs columns that the data lack: {', '.join(missing_columns)}"
        )
