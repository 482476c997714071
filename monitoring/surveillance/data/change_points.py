"""Detects the month in which a hospital's series shifted to a new, sustained mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.data.scales import SampleTotals, SeriesScale

# The log-likelihood ratio (about 55 to 1) needed to assign months to the other side of a change.
DECISIVE_LOG_RATIO = 4.0
# Higher dispersion among peers indicates a shared fault, not noise.
MAX_DISPERSION = 10.0
MIN_UNSHARED_FRACTION = 1 / 3  # of a hospital's shift, after subtracting its peers' shift
CONVERGENCE_RATIO = 0.5  # a gap to the peers that shrinks below this fraction has converged
SCREEN_Z_RATIO = 0.8  # the screen's statistic is approximate, so its limit is lower
SCREEN_MIN_SQUARED_EXCESS = 0.25  # half a case, squared
MIN_PEER_CASES = 10  # on each side of the change point
MIN_DISPERSION_SAMPLES = 3
WINSORISING_QUANTILE = 0.8
# With no over-dispersion: the mean of a winsorised squared z, and the SD of its ratio to that mean.
WINSORISED_MEAN, WINSORISED_SD = 0.678, 1.5


class EffectThreshold(NamedTuple):
    """The minimum effect size at which a change point is reported."""

    min_shift: float  # in log-odds or SDs, net of the other hospitals' change
    min_share_change: float = 0.0  # absolute difference in the share
    min_case_change: float = 0.0  # absolute difference from the count at the earlier share
    increases_only: bool = False
    min_cases_before: float = 0.0  # cases before the change point


@dataclass(frozen=True)
class ChangePoint:
    hospital_index: int
    series_index: int
    start_index: int  # months since the first month
    z: float
    before: SampleTotals
    after: SampleTotals

    @property
    def mean_change(self) -> float:
        return float(self.after.mean - self.before.mean)


def find_change_points(
    hospital_totals: SampleTotals,
    national_totals: SampleTotals,
    scale: SeriesScale,
    thresholds: Sequence[EffectThreshold],
    z_limit: float,
) -> Iterator[ChangePoint]:
    """Yield the change points that still persist and whose z-score reaches `z_limit`.

    `hospital_totals` has shape [month, hospital, series], and `national_totals` is its sum over
    hospitals.
    """
    if len(hospital_totals.n) < 2 or not thresholds:
        return
    threshold_table = np.array([*zip(*thresholds, strict=True)], float)
    hospital_indices, series_indices = _screen_series(
        hospital_totals, scale, threshold_table[-1], z_limit
    )
    if not len(hospital_indices):
        return
    candidate_totals = hospital_totals.select_index(slice(None), hospital_indices, series_indices)
    before, after = candidate_totals.split_at_each_month()
    peers_before, peers_after = (
        national_totals.select_index(slice(None), series_indices)
        .subtract_totals(candidate_totals)
        .split_at_each_month()
    )
    has_peers = (peers_before.n > 0) & (peers_after.n > 0)
    link_before, link_after = scale.apply_link(before), scale.apply_link(after)
    peer_link_before = scale.apply_link(peers_before)
    peer_link_after = scale.apply_link(peers_after)

    shift = link_after - link_before
    peer_shift = np.where(has_peers, scale.estimate_shift(peers_before, peers_after), 0)
    # Count only the hospital's own change, net of the change among its peers.
    unshared_fraction = np.clip(1 - peer_shift / np.where(shift == 0, np.inf, shift), 0, 1)
    z = scale.compute_z(before, after) * unshared_fraction

    min_shift, min_share_change, min_case_change, increases_only, min_cases_before = (
        threshold_table[:, series_indices]
    )
    mean_change = after.mean - before.mean
    meets_threshold = (np.abs(shift) * unshared_fraction >= min_shift) & (
        np.abs(mean_change) >= min_share_change
    )
    meets_threshold &= (
        (np.abs(mean_change) * after.n >= min_case_change)
        & (candidate_totals.n > 0)
        & (unshared_fraction >= MIN_UNSHARED_FRACTION)
    )
    meets_threshold &= before.n >= min_cases_before
    # Convergence towards the peers is the end of a fault, not the start of one.
    has_converged = (
        np.abs(link_after - peer_link_after)
        < np.abs(link_before - peer_link_before) * CONVERGENCE_RATIO
    )
    z[~meets_threshold | np.where(increases_only, mean_change < 0, has_converged & has_peers)] = 0

    @cache
    def get_series_totals(series_index: int) -> SampleTotals:
        return SampleTotals(
            *(np.ascontiguousarray(array[:, :, series_index]) for array in hospital_totals)
        )

    for index in np.flatnonzero(z.max(axis=0) >= z_limit):
        monthly_totals = candidate_totals.select_index(slice(None), index)
        link_values = link_before[:, index], link_after[:, index]
        persistent_z = z[:, index] * _is_persistent(
            monthly_totals, scale, *link_values, is_two_sided=not increases_only[index]
        )
        start = int(persistent_z.argmax())
        dispersion = _estimate_monthly_dispersion(monthly_totals.select_index(slice(start)), scale)
        if persistent_z[start] < z_limit * np.sqrt(dispersion):
            continue
        peer_arguments = hospital_indices[index], start, peer_shift[start, index]
        dispersion = max(
            dispersion,
            _estimate_peer_dispersion(
                get_series_totals(series_indices[index]), scale, *peer_arguments
            ),
        )
        if (adjusted_z := float(persistent_z[start] / np.sqrt(dispersion))) >= z_limit:
            period_totals = before.select_index(start, index), after.select_index(start, index)
            yield ChangePoint(
                int(hospital_indices[index]),
                int(series_indices[index]),
                start,
                adjusted_z,
                *period_totals,
            )


def _screen_series(
    hospital_totals: SampleTotals, scale: SeriesScale, min_cases_before: np.ndarray, z_limit: float
) -> tuple[np.ndarray, ...]:
    """Return (hospital indices, series indices) of the candidates for the full test.

    The screen is a score statistic, which is fast because it needs no logarithms.
    """
    overall_totals = SampleTotals(hospital_totals.total.sum(axis=0), hospital_totals.n.sum(axis=0))
    variance = scale.compute_variance(overall_totals.mean)
    is_tested = (overall_totals.n > min_cases_before) & (variance > 0)
    score_limit = np.where(is_tested, (SCREEN_Z_RATIO * z_limit) ** 2 * variance, np.inf)
    dtype = np.result_type(*hospital_totals)
    total, n = (
        np.ascontiguousarray(array, dtype).reshape(len(array), -1) for array in hospital_totals
    )
    scores = _find_max_scores(
        total,
        n,
        *(array.astype(float).ravel() for array in (overall_totals.mean, overall_totals.n)),
    )
    return np.nonzero(scores.reshape(score_limit.shape) > score_limit)


@compile_on_first_call
def _find_max_scores(
    total: np.ndarray, n: np.ndarray, mean: np.ndarray, overall_n: np.ndarray
) -> np.ndarray:
    """Return each series' largest squared score over start months, for a variance of 1 per case.

    `total` and `n` are [month, series]. `mean` and `overall_n` cover all months.
    """
    series_count = len(mean)
    scores = np.zeros(series_count)
    excess, later_n = np.zeros(series_count), np.zeros(series_count)
    for month in range(len(n) - 1, 0, -1):
        for series in range(series_count):
            excess[series] += total[month, series] - mean[series] * n[month, series]
            later_n[series] += n[month, series]
            information = later_n[series] * (overall_n[series] - later_n[series])
            score = (excess[series] ** 2 - SCREEN_MIN_SQUARED_EXCESS) * overall_n[series]
            scores[series] = max(scores[series], score / max(information, 1.0))
    return scores


def _is_persistent(
    monthly_totals: SampleTotals,
    scale: SeriesScale,
    link_before: np.ndarray,
    link_after: np.ndarray,
    is_two_sided: bool,
) -> np.ndarray:
    """Return a mask of the starts whose change is not reverted and is not itself a reversion."""
    earlier, later = (
        period.select_index(slice(None), None) for period in monthly_totals.split_at_each_month()
    )
    # Both are [cut, start].
    is_reverted = np.tril(
        scale.compute_log_likelihood(later, link_before)
        - scale.compute_log_likelihood(later, link_after)
        > DECISIVE_LOG_RATIO,
        -1,
    )
    is_reversion = np.triu(
        scale.compute_log_likelihood(earlier, link_after)
        - scale.compute_log_likelihood(earlier, link_before)
        > DECISIVE_LOG_RATIO,
        1,
    )
    return ~(is_reverted | (is_reversion & is_two_sided)).any(axis=0)


def _estimate_monthly_dispersion(monthly_totals: SampleTotals, scale: SeriesScale) -> float:
    """Return the over-dispersion factor of the hospital's months before the change."""
    monthly_totals = monthly_totals.select_index(monthly_totals.n > 0)
    # Use differences between adjacent months, so an old fault affects only its start and end.
    first = monthly_totals.select_index(slice(None, -1))
    second = monthly_totals.select_index(slice(1, None))
    variance = scale.compute_variance(
        scale.invert_link(scale.apply_link(monthly_totals.sum_axis(0)))
    )
    return _estimate_dispersion(
        (second.mean - first.mean) ** 2 / (variance * (1 / first.n + 1 / second.n))
    )


def _estimate_peer_dispersion(
    hospital_totals: SampleTotals,
    scale: SeriesScale,
    hospital_index: int,
    start_index: int,
    peer_shift: float,
) -> float:
    """Return the over-dispersion factor of the other hospitals' changes at `start_index`."""
    before = hospital_totals.select_index(slice(start_index)).sum_axis(0)
    after = hospital_totals.select_index(slice(start_index, None)).sum_axis(0)
    peer_mask = (before.n >= MIN_PEER_CASES) & (after.n >= MIN_PEER_CASES)
    peer_mask[hospital_index] = False
    before, after = before.select_index(peer_mask), after.select_index(peer_mask)
    residual = scale.invert_link(scale.apply_link(after)) - scale.invert_link(
        scale.apply_link(before) + peer_shift
    )
    variance = scale.compute_variance(scale.invert_link(scale.apply_link(before.add_totals(after))))
    net_dispersion = _estimate_dispersion(residual**2 / (variance * (1 / before.n + 1 / after.n)))
    # A fault at one peer changes `peer_shift`, even if the other peers did not change.
    return min(net_dispersion, _estimate_dispersion(scale.compute_z(before, after) ** 2))


def _estimate_dispersion(squared_z: np.ndarray) -> float:
    """Return the mean of `squared_z`, with the top fifth winsorised, less its standard error."""
    if len(squared_z) < MIN_DISPERSION_SAMPLES:
        return 1.0
    cap = np.sort(squared_z)[int(WINSORISING_QUANTILE * (len(squared_z) - 1))]
    estimate = np.minimum(squared_z, cap).mean() / WINSORISED_MEAN
    return float(np.clip(estimate - WINSORISED_SD / np.sqrt(len(squared_z)), 1, MAX_DISPERSION))
