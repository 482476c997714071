"""Evidently's two default distances and their sampling errors, computed from histograms.

Results have shape [hospital, variable]. They are NaN where a period has no values.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from monitoring.domain.cohort import FloatArray
from monitoring.domain.drift import Distances
from monitoring.surveillance.drift.histograms import BinLayout, Histograms

NUMERIC_METHOD_LABEL = "Wasserstein distance (normed)"
CATEGORICAL_METHOD_LABEL = "Jensen-Shannon distance"
MIN_SCALE = 0.001  # Evidently's lower bound on the reference standard deviation


@dataclass(frozen=True)
class Distributions:
    """One period's distribution of every variable at every hospital."""

    layout: BinLayout
    histograms: Histograms

    @cached_property
    def case_counts(self) -> FloatArray:
        return self.histograms.counts[:, : self.layout.sizes[0]].sum(axis=1, keepdims=True)

    @cached_property
    def value_counts(self) -> FloatArray:
        return self.case_counts - self.histograms.counts[:, self.layout.starts]

    @cached_property
    def shares(self) -> FloatArray:
        """Each bin's share of its variable's values."""
        return self.histograms.counts * self.layout.is_value_bin * self._bin_weights

    @cached_property
    def cdf_integrals(self) -> FloatArray:
        """The exact integral of the empirical distribution function over each numeric bin."""
        layout, bins = self.layout, slice(len(self.layout.widths))
        counts = self.histograms.counts[:, bins].cumsum(axis=1)
        counts -= counts[:, layout.starts[layout.variable_index[bins]]]
        return (layout.widths * counts - self.histograms.offset_sums) * self._bin_weights[:, bins]

    @cached_property
    def cdf_integral_variances(self) -> FloatArray:
        """An upper bound on the sampling variance of `cdf_integrals`."""
        variances = np.maximum(self.cdf_integrals * (self.layout.widths - self.cdf_integrals), 0)
        return variances * self._bin_weights[:, : len(self.layout.widths)]

    @cached_property
    def means(self) -> FloatArray:
        """The means of the numeric variables, relative to their first edges."""
        edges = self.layout.lower_edges
        return self._average(
            self.histograms.counts[:, : len(edges)] * edges + self.histograms.offset_sums
        )

    @cached_property
    def variances(self) -> FloatArray:
        edges, histograms = self.layout.lower_edges, self.histograms
        squares = edges * (edges * histograms.counts[:, : len(edges)] + 2 * histograms.offset_sums)
        return np.maximum(
            self._average(squares + histograms.squared_offset_sums) - self.means**2, 0
        )

    @cached_property
    def _bin_weights(self) -> FloatArray:
        return np.repeat(1 / self.value_counts, self.layout.sizes, axis=1)

    def _average(self, sums: FloatArray) -> FloatArray:
        return self.layout.sum_by_variable(sums) / self.value_counts[:, : len(self.layout.numeric)]


def get_method_labels(layout: BinLayout) -> list[str]:
    return [
        NUMERIC_METHOD_LABEL if name in layout.numeric else CATEGORICAL_METHOD_LABEL
        for name in layout.names
    ]


def compute_distances(reference: Distributions, current: Distributions) -> Distances:
    """Return the Wasserstein distance for numbers, and the Jensen-Shannon distance for levels."""
    by_method = (
        _compute_wasserstein(reference, current),
        _compute_jensen_shannon(reference, current),
    )
    return Distances(*map(np.hstack, zip(*by_method, strict=True)))


def _compute_wasserstein(reference: Distributions, current: Distributions) -> Distances:
    """Return the area between the distribution functions, in reference standard deviations.

    The area is exact in each bin within which the two functions do not cross.
    """
    layout = reference.layout
    area = layout.sum_by_variable(np.abs(current.cdf_integrals - reference.cdf_integrals))
    variances = current.cdf_integral_variances + reference.cdf_integral_variances
    chance_area = layout.sum_by_variable(np.sqrt(2 / np.pi * variances))
    # The area varies most when the functions never cross. It is then the difference in means.
    variance = sum(
        period.variances / period.value_counts[:, : len(layout.numeric)]
        for period in (reference, current)
    )
    scale = np.maximum(np.sqrt(reference.variances), MIN_SCALE)
    return Distances(area / scale, chance_area / scale, np.sqrt(variance) / scale)


def _compute_jensen_shannon(reference: Distributions, current: Distributions) -> Distances:
    layout = reference.layout
    bins, variables = slice(len(layout.widths), None), slice(len(layout.numeric), None)
    starts = layout.starts[variables] - bins.start
    p, q = reference.shares[:, bins], current.shares[:, bins]
    mixture = (p + q) / 2
    divergence = np.add.reduceat(rel_entr(p, mixture) + rel_entr(q, mixture), starts, axis=1) / 2
    level_counts = np.add.reduceat(mixture > 0, starts, axis=1, dtype=float)
    # With no drift, divergence / variance is chi-squared on level_counts - 1 degrees of freedom.
    variance = (1 / reference.value_counts + 1 / current.value_counts)[:, variables] / 8
    return Distances(
        np.sqrt(np.maximum(divergence, 0)),
        np.sqrt(variance * (level_counts - 1)),
        np.sqrt(variance),
    )


def estimate_risk_effects(reference: Distributions, current: Distributions) -> FloatArray:
    """Return the relative change in mean risk that each variable's change in bin shares implies.

    Each bin's mean risk is weighted by its share of cases, which works for any type of model.
    """
    counts = reference.histograms.counts + current.histograms.counts
    bin_risk = (reference.histograms.risk_sums + current.histograms.risk_sums) / counts.clip(1)
    reference_mean, current_mean = (
        period.layout.sum_by_variable(period.histograms.counts * bin_risk) / period.case_counts
        for period in (reference, current)
    )
    return current_mean / reference_mean - 1
