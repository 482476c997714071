"""Fairness metrics, computed from the pooled test predictions of all splits.

A ratio in one split is based on a few hundred patients of the smaller group, and that sampling
error biases the ratio of the lowest rate to the highest downwards. The splits are therefore pooled
before the ratio is computed.
"""

from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from monitoring import metrics
from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.study import splits
from monitoring.study.statistics import Interval
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

if TYPE_CHECKING:
    from monitoring.study.results import StudyResults

PARITY_LABELS = {"parity": "Demographic parity ratio", "odds": "Equalised odds ratio"}
FOUR_FIFTHS_THRESHOLD = 0.8


@dataclass(frozen=True)
class FlagRate:
    value: float
    case_count: int
    log_rate: float  # with one flagged and one unflagged case added, so that it is finite
    variance: float  # of `log_rate`

    @classmethod
    def from_flags(cls, case_indices: IntArray, is_flagged: BoolArray) -> FlagRate:
        """Compute the flag rate, counting a case tested in several splits as one patient."""
        test_counts = np.r_[np.bincount(case_indices), 1, 1]
        flag_counts = np.r_[np.bincount(case_indices, is_flagged), 0, 1]
        rate = flag_counts.sum() / test_counts.sum()
        variance = ((flag_counts - rate * test_counts) ** 2).sum() / flag_counts.sum() ** 2
        value = is_flagged.mean() if len(case_indices) else np.nan
        return cls(value, int(np.count_nonzero(test_counts)) - 2, np.log(rate), variance)


@dataclass(frozen=True)
class Disparity:
    """One model's flag rates and their ratios across the levels of a protected variable."""

    ratios: dict[str, Interval]  # keyed like PARITY_LABELS
    rates: dict[str, tuple[FlagRate, ...]]  # by level: all cases, events, non-events

    @classmethod
    def from_flags(
        cls,
        case_indices: IntArray,
        is_event: BoolArray,
        is_flagged: BoolArray,
        case_levels: pd.Series,
    ) -> Disparity:
        """Compute the disparity from arrays with one entry per test prediction."""
        codes, levels = pd.factorize(case_levels, sort=True)
        level_masks = {str(name): codes == index for index, name in enumerate(levels)}
        level_masks = {
            name: level_mask
            for name, level_mask in level_masks.items()
            if len(np.unique(case_indices[level_mask])) >= MIN_CELL_SIZE
        }
        rates = {
            name: tuple(
                FlagRate.from_flags(case_indices[subset_mask], is_flagged[subset_mask])
                for subset_mask in (level_mask, level_mask & is_event, level_mask & ~is_event)
            )
            for name, level_mask in level_masks.items()
        }
        if len(rates) < 2:
            return cls(dict.fromkeys(PARITY_LABELS, Interval(np.nan)), rates)
        is_included = np.any(list(level_masks.values()), 0)
        fairness_metrics = metrics.fairness(
            is_event[is_included], is_flagged[is_included].astype(float), codes[is_included], 0.5
        )
        overall_rates, *rates_by_outcome = zip(*rates.values(), strict=True)
        ratios = {
            "parity": _compute_min_ratio_interval(
                fairness_metrics.demographic_parity_ratio, [overall_rates]
            ),
            "odds": _compute_min_ratio_interval(
                fairness_metrics.equalised_odds_ratio, rates_by_outcome
            ),
        }
        return cls(ratios, rates)


def _compute_min_ratio_interval(
    value: float | None, rate_groups: list[tuple[FlagRate, ...]]
) -> Interval:
    """Return `value` with a confidence interval for the minimum pairwise rate ratio.

    Bonferroni limits hold for all pairs of groups simultaneously, and therefore for the minimum.
    """
    if value is None:
        return Interval(np.nan)
    pairs = [pair for rates in rate_groups for pair in permutations(rates, 2)]
    log_ratios = np.array([a.log_rate - b.log_rate for a, b in pairs])
    half_width = stats.norm.isf(0.05 / len(pairs)) * np.sqrt(
        [a.variance + b.variance for a, b in pairs]
    )
    low, high = np.exp([(log_ratios - half_width).min(), min((log_ratios + half_width).min(), 0)])
    return Interval(value, min(low, value), max(high, value))


def compute_disparities(results: StudyResults, outcome: str) -> dict[str, dict[str, Disparity]]:
    """Return disparities by model and protected variable, on the first evaluation's cases."""
    study, recipe = results.study, results.recipe
    if not recipe.protected or not recipe.outcomes[outcome].is_event:
        return {}
    target = study.targets[outcome]
    split_numbers = splits.get_resampled_split_numbers(recipe.splits) or [splits.FULL_SPLIT_NUMBER]
    test_splits = [splits.build_split(study, outcome, number) for number in split_numbers]
    case_indices = np.concatenate([split.test for split in test_splits])
    threshold = np.repeat(
        [recipe.threshold or np.nanmean(target[split.train]) for split in test_splits],
        [len(split.test) for split in test_splits],
    )
    levels = {name: study.get_filled_column(name).iloc[case_indices] for name in recipe.protected}
    disparities_by_model = {}
    for model in recipe.get_model_names(outcome):
        is_flagged = results.load_predictions(outcome, model, split_numbers) >= threshold
        disparities_by_model[model] = {
            name: Disparity.from_flags(case_indices, target[case_indices] == 1, is_flagged, level)
            for name, level in levels.items()
        }
    return disparities_by_model
