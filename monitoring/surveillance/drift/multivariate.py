"""A drift score for all variables together: a Mahalanobis distance between the periods' means.

Each case is a vector of normal scores and level indicators, whitened on the reference cases. One
more coordinate measures how unusual the case's combination of values is, so that the score also
rises when correlations change and no single distribution does.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.domain.drift import Distances
from monitoring.surveillance.drift.histograms import BinLayout

MAX_FEATURES = 80
MIN_CASES_PER_FEATURE = 10
MIN_FEATURE_VARIANCE = 0.02  # excludes rare levels, whose means are far from normally distributed
RIDGE = 0.1  # added to the correlation matrix's diagonal, because derived variables are collinear


class Moments(NamedTuple):
    """Sums of the whitened coordinates and of their squares, with shape [hospital, coordinate]."""

    sums: FloatArray
    squared_sums: FloatArray


class Whitener:
    """Transforms cases into coordinates that are nearly uncorrelated in the reference period."""

    def __init__(self, layout: BinLayout, reference_bins: IntArray, is_input: BoolArray) -> None:
        """`is_input` selects the variables to use."""
        self._reference_count = reference_bins.shape[1]
        self._variables, self._scores = _select_features(layout, reference_bins, is_input)
        features = self._get_features(reference_bins)
        correlation = (features @ features.T).astype(float) / self._reference_count
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        # The symmetric square root keeps each coordinate close to one original feature.
        matrix = eigenvectors / np.sqrt(eigenvalues + RIDGE) @ eigenvectors.T
        self._matrix = matrix.astype(np.float32)
        log_norms = self._compute_log_norms(self._matrix @ features, np.True_)
        self._log_norm_sd = max(float(log_norms.std()), 0.01)

    def compute_moments(
        self, bins: IntArray, is_reference: BoolArray, hospital_index: IntArray, hospital_count: int
    ) -> Moments:
        coordinates = self._matrix @ self._get_features(bins)
        log_norms = self._compute_log_norms(coordinates, is_reference)
        coordinates = np.vstack([coordinates, log_norms / self._log_norm_sd])
        # `hospital_index` is sorted, so each hospital's cases are one slice.
        present_indices, starts = np.unique(hospital_index, return_index=True)
        moments = Moments(*np.zeros((2, hospital_count, len(coordinates))))
        for total, values in zip(moments, (coordinates, coordinates**2), strict=True):
            total[present_indices] = np.add.reduceat(values, starts, axis=1).T
        return moments

    def _get_features(self, bins: IntArray) -> np.ndarray:
        features = np.empty((len(self._variables), bins.shape[1]), np.float32)
        for feature, variable, scores in zip(features, self._variables, self._scores, strict=True):
            scores.take(bins[variable], out=feature, mode="clip")
        return features

    def _compute_log_norms(
        self, coordinates: np.ndarray, is_reference: BoolArray | np.bool_
    ) -> np.ndarray:
        squared_norms = np.einsum("fc,fc->c", coordinates, coordinates)
        # The transform was fitted to the reference cases, so use their leave-one-out norms.
        leverage = np.minimum(squared_norms * is_reference / self._reference_count, 0.5)
        return np.log((1 + squared_norms / (1 - leverage)) / (1 + len(coordinates)))


def _select_features(
    layout: BinLayout, reference_bins: IntArray, is_input: BoolArray
) -> tuple[list[int], np.ndarray]:
    """Return each feature's variable, and its standardised value by [feature, bin]."""
    case_count, bin_count = reference_bins.shape[1], len(layout.is_value_bin)
    shares = np.bincount(reference_bins.ravel(), minlength=bin_count) / case_count
    candidates = []
    for variable in np.flatnonzero(is_input):
        bins = layout.starts[variable] + np.arange(1, layout.sizes[variable])
        if variable < len(layout.numeric):
            mid_ranks = (shares[bins].cumsum() - shares[bins] / 2) / (shares[bins].sum() or 1)
            bin_scores = ndtri(mid_ranks.clip(0.002, 0.998))[None]
        else:  # the commonest level is the baseline
            bin_scores = np.delete(np.eye(len(bins)), shares[bins].argmax(), axis=0)
        for values in bin_scores:
            scores = np.zeros(bin_count)
            scores[bins] = values
            own_shares = shares * (layout.variable_index == variable)
            scores -= own_shares @ scores
            if (variance := own_shares @ scores**2) >= MIN_FEATURE_VARIANCE:
                candidates.append((variance, int(variable), scores / np.sqrt(variance)))
    candidates.sort(key=lambda candidate: -round(candidate[0], 9))
    selected = candidates[: min(MAX_FEATURES, case_count // MIN_CASES_PER_FEATURE)]
    score_table = np.array([scores for *_, scores in selected], np.float32).reshape(-1, bin_count)
    return [variable for _, variable, _ in selected], score_table


def compute_overall_distances(
    reference: Moments, reference_counts: FloatArray, current: Moments, current_counts: FloatArray
) -> Distances:
    """Return each hospital's distance. The case counts have shape [hospital, 1]."""
    means, variances = [], np.zeros_like(current.sums)
    for moments, counts in ((reference, reference_counts), (current, current_counts)):
        means.append(moments.sums / counts)
        variances += np.maximum(moments.squared_sums / counts - means[-1] ** 2, 0) / (counts - 1)
    total_variance = variances.sum(axis=1)
    return Distances(
        np.linalg.norm(means[1] - means[0], axis=1),
        np.sqrt(total_variance),
        np.sqrt((variances**2).sum(axis=1) / total_variance),
    )
