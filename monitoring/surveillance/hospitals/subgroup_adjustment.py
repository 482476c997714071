"""Corrects the benchmark in subgroups where it misfits, so that specialists are compared fairly.

A subgroup's events are compared with the other events of the same hospital and period. Neither a
hospital's own quality nor the national level can then be mistaken for a subgroup effect.
"""

from typing import NamedTuple

import numpy as np

from monitoring.domain.cohort import BoolArray, FloatArray, IntArray
from monitoring.surveillance.event_counts import (
    EPSILON,
    EventSums,
    apply_group_odds_ratios,
    compute_deviance_z,
    estimate_odds_ratio,
    sum_events,
)
from monitoring.surveillance.hospitals.periods import PeriodGrid, sum_over_peers
from monitoring.surveillance.subgroups import Subgroups

MIN_NATIONAL_Z = 3.5  # over any range of periods, for a subgroup to be adjusted
MIN_PEER_Z = 2.0  # over that range without a hospital, for that hospital's cases to be adjusted
MIN_POOLED_EVENTS = 40  # behind each period's estimate for a subgroup
MAX_ADJUSTED_SUBGROUPS = 6


class _Misfit(NamedTuple):
    subgroup_index: int
    periods: slice
    z: float


class SubgroupAdjuster:
    """`rows` are cohort rows in order of operation, and `outcome` is NaN where it is missing."""

    def __init__(
        self,
        subgroups: Subgroups,
        rows: IntArray,
        outcome: FloatArray,
        grid: PeriodGrid,
        is_reference: BoolArray,
    ) -> None:
        self._grid, self._is_reference = grid, is_reference
        self._subgroups, self._rows, self._outcome = subgroups, rows, outcome

    def adjust_risks(self, risk: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the adjusted risks, and each hospital's increase in `peer_ratio`.

        Subgroups overlap, so the worst is adjusted first and the others are tested again.
        """
        peer_ratio = np.zeros(self._grid.shape[1])
        is_candidate = np.ones(len(self._subgroups.definitions), bool)
        for _ in range(min(MAX_ADJUSTED_SUBGROUPS, len(is_candidate))):
            cell_sums = self._grid.sum_events(self._outcome, risk)
            if not (misfit := self._find_worst_misfit(risk, cell_sums, is_candidate)):
                break
            is_candidate[misfit.subgroup_index] = False
            risk, ratio_increase = self._adjust_subgroup(risk, cell_sums, misfit)
            peer_ratio += ratio_increase
        return risk, peer_ratio

    def _find_worst_misfit(
        self, risk: FloatArray, cell_sums: EventSums, is_candidate: BoolArray
    ) -> _Misfit | None:
        grid, reference_events = self._grid, cell_sums.observed * self._is_reference
        cell_ratio = (reference_events / (cell_sums.expected + EPSILON)).ravel()
        case_expected = cell_ratio.take(grid.cell_indices)
        case_expected *= risk
        case_expected[np.isnan(self._outcome)] = 0
        expected = self._subgroups.sum_by_group(
            self._rows, case_expected, grid.period, grid.shape[0]
        )
        events = np.flatnonzero(self._outcome == 1)
        events = events[cell_ratio[grid.cell_indices[events]] > 0]
        observed = self._subgroups.sum_by_group(
            self._rows[events], np.ones(len(events)), grid.period[events], grid.shape[0]
        )
        variance = expected * (1 - expected / (reference_events.sum(axis=1)[:, None] + EPSILON))
        totals = np.zeros((3, grid.shape[0] + 1, len(is_candidate)))
        np.cumsum([(observed - expected) * is_candidate, expected, variance], 1, out=totals[:, 1:])
        first, stop = np.triu_indices(grid.shape[0] + 1, 1)
        range_totals = totals.take(stop, axis=1) - totals.take(first, axis=1)
        # The deviance is at most twice Pearson's statistic, which needs no logarithm.
        range_indices, subgroup_indices = np.nonzero(
            2 * range_totals[0] ** 2 > MIN_NATIONAL_Z**2 * range_totals[2]
        )
        z = compute_deviance_z(*range_totals[:, range_indices, subgroup_indices])
        if np.abs(z).max(initial=0) < MIN_NATIONAL_Z:
            return None
        # The two levels of a variable tie, and rounding error must not choose between them.
        worst_index = np.argmax(np.abs(z) > np.abs(z).max() - 1e-6)
        periods = slice(first[range_indices[worst_index]], stop[range_indices[worst_index]])
        return _Misfit(int(subgroup_indices[worst_index]), periods, z[worst_index])

    def _adjust_subgroup(
        self, risk: FloatArray, cell_sums: EventSums, misfit: _Misfit
    ) -> tuple[FloatArray, FloatArray]:
        grid, events, cell_expected = self._grid, cell_sums.observed, cell_sums.expected
        members = np.flatnonzero(self._subgroups.get_mask(misfit.subgroup_index)[self._rows])
        member_risk, member_cells = risk[members], grid.cell_indices[members]
        member_sums = sum_events(self._outcome[members], member_risk, member_cells, grid.shape)
        member_expected = member_sums.expected
        share = member_expected / (cell_expected + EPSILON)
        # Given a cell's events, the number that fall in the subgroup is binomial with `share`.
        sums = np.array([member_sums.observed, events * share, events * share * (1 - share)])
        peer_sums = sum_over_peers(sums, self._is_reference)
        observed, expected, variance = peer_sums[:, misfit.periods].sum(axis=1)
        peer_z = compute_deviance_z(observed - expected, expected, variance)
        is_adjusted = peer_z * np.sign(misfit.z) >= MIN_PEER_Z

        kernel = grid.build_kernel(sums[2].sum(), MIN_POOLED_EVENTS)
        rate_ratio = np.where(is_adjusted, estimate_odds_ratio(*(kernel @ peer_sums)), 1.0)
        # These odds ratios multiply the members' total risk by `rate_ratio`.
        total_risk = member_expected.sum()
        odds_ratio = estimate_odds_ratio(
            rate_ratio * total_risk, total_risk, member_sums.variance.sum()
        )
        adjusted_risk = risk.copy()
        adjusted_risk[members] = apply_group_odds_ratios(
            member_risk, odds_ratio.ravel(), member_cells
        )

        # The estimate's error matters in proportion to how far a hospital's share is from the rest.
        hospital_share = member_expected.sum(axis=0) / (cell_expected.sum(axis=0) + EPSILON)
        share_difference = hospital_share - member_expected.sum() / cell_expected.sum()
        ratio_increase = events.sum(axis=0) * share_difference**2 / (peer_sums[2].sum(axis=0) + 0.5)
        return adjusted_risk, ratio_increase * is_adjusted
