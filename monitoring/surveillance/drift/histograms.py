"""Histograms by hospital, on bins that the reference cases fix, so that months can be summed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.surveillance.data.aggregates import MAX_CATEGORY_LEVELS

type Column = np.ndarray | pd.Categorical  # floats for a number or a boolean

MISSING_BIN = 0  # the first bin of every variable
TAIL_PROBABILITY = 0.005
EDGE_PROBABILITIES = np.r_[
    TAIL_PROBABILITY, 0.02, np.arange(1, 24) / 24, 0.98, 1 - TAIL_PROBABILITY
]


@dataclass(frozen=True)
class NumericBins:
    """Bin k lies between `edges[k - 1]` and `edges[k]`. Values are clipped to the outer edges."""

    edges: FloatArray

    @classmethod
    def from_reference(cls, values: FloatArray) -> Self:
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            return cls(np.array([0.0, 1.0]))
        quantiles = values[np.rint(EDGE_PROBABILITIES * (len(values) - 1)).astype(int)]
        # Without the outer edges, one mistyped value could dominate a distance or its scale.
        margin = np.ptp(quantiles) or np.ptp(values) or max(abs(values[0]), 1)
        return cls(np.unique(np.r_[quantiles[0] - margin, quantiles, quantiles[-1] + margin]))

    def __len__(self) -> int:
        return len(self.edges)

    def assign_bins(self, values: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each value's bin, and its offset from that bin's lower edge."""
        is_missing = np.isnan(values)
        values = np.fmin(np.fmax(values, self.edges[0]), self.edges[-1])
        interval_indices = self.edges[1:-1].searchsorted(values, "right")
        return interval_indices + ~is_missing, values - self.edges[interval_indices]


@dataclass(frozen=True)
class LevelBins:
    """One bin for each common level of the reference cases, and a last bin for all others."""

    bin_by_level: Mapping[object, int]

    @classmethod
    def from_reference(cls, column: Column) -> Self:
        if not isinstance(column, pd.Categorical):
            return cls({False: 1, True: 2})
        counts = np.bincount(column.codes + 1, minlength=len(column.categories) + 1)[1:]
        ranked_levels = sorted(zip(-counts[counts > 0], column.categories[counts > 0], strict=True))
        levels = [level for _, level in ranked_levels[:MAX_CATEGORY_LEVELS]]
        return cls({level: index for index, level in enumerate(levels, 1)})

    def __len__(self) -> int:
        return len(self.bin_by_level) + 2

    def assign_bins(self, column: Column) -> IntArray:
        if not isinstance(column, pd.Categorical):
            return (column == 0) + 2 * (column > 0)
        other_bin = len(self) - 1
        levels = column.categories.tolist()
        bin_by_code = [self.bin_by_level.get(level, other_bin) for level in levels]
        return np.array([*bin_by_code, MISSING_BIN]).take(column.codes)


class Histograms(NamedTuple):
    """Sums over cases, each with shape [hospital, bin]. Offsets cover the numeric bins only."""

    counts: FloatArray
    risk_sums: FloatArray
    offset_sums: FloatArray
    squared_offset_sums: FloatArray


@dataclass(frozen=True)
class BinLayout:
    """The bins of all variables on one axis, with the numeric variables first."""

    numeric: Mapping[str, NumericBins]
    categorical: Mapping[str, LevelBins]

    @cached_property
    def names(self) -> list[str]:
        return [*self.numeric, *self.categorical]

    @cached_property
    def sizes(self) -> IntArray:
        return np.array([*map(len, self.numeric.values()), *map(len, self.categorical.values())])

    @cached_property
    def starts(self) -> IntArray:
        """The index of each variable's first bin, which counts its missing values."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def variable_index(self) -> IntArray:
        """The variable that each bin belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def is_value_bin(self) -> FloatArray:
        return np.isin(np.arange(self.sizes.sum()), self.starts, invert=True).astype(float)

    @cached_property
    def lower_edges(self) -> FloatArray:
        """Each numeric bin's lower edge, relative to its variable's first edge."""
        edges = (np.r_[0, bins.edges[:-1] - bins.edges[0]] for bins in self.numeric.values())
        return np.concatenate([np.empty(0), *edges])

    @cached_property
    def widths(self) -> FloatArray:
        widths = (np.r_[0, np.diff(bins.edges)] for bins in self.numeric.values())
        return np.concatenate([np.empty(0), *widths])

    def sum_by_variable(self, values: FloatArray) -> FloatArray:
        """Sum `values` over each variable's bins. They may cover the numeric bins only."""
        return np.add.reduceat(values, self.starts[self.starts < values.shape[-1]], axis=-1)

    def assign_bins(self, columns: Mapping[str, Column], n: int) -> tuple[IntArray, FloatArray]:
        """Return the [variable, case] bins of `n` cases, and the numeric variables' offsets."""
        bins, offsets = np.empty((len(self.names), n), np.int64), np.empty((len(self.numeric), n))
        for index, (name, numeric_bins) in enumerate(self.numeric.items()):
            bins[index], offsets[index] = numeric_bins.assign_bins(columns[name])
        for index, (name, level_bins) in enumerate(self.categorical.items(), len(self.numeric)):
            bins[index] = level_bins.assign_bins(columns[name])
        bins += self.starts[:, None]
        return bins, offsets

    def build_histograms(
        self,
        bins: IntArray,
        offsets: FloatArray,
        risk: FloatArray,
        hospital_index: IntArray,
        hospital_count: int,
    ) -> Histograms:
        bin_count, numeric_bin_count = len(self.is_value_bin), len(self.widths)
        cells = (bins + hospital_index * bin_count).ravel()

        def sum_by_cell(weights: FloatArray | None) -> FloatArray:
            selected_cells = cells if weights is None else cells[: len(weights)]
            sums = np.bincount(selected_cells, weights, hospital_count * bin_count)
            return sums.reshape(hospital_count, bin_count).astype(float, copy=False)

        return Histograms(
            sum_by_cell(None),
            sum_by_cell(np.tile(risk, len(bins))),
            sum_by_cell(offsets.ravel())[:, :numeric_bin_count].copy(),
            sum_by_cell(offsets.ravel() ** 2)[:, :numeric_bin_count].copy(),
        )
