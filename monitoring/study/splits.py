"""Assigns cases to training, tuning and test sets."""

from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import DATE, BoolArray, FloatArray, IntArray
from monitoring.domain.errors import ConfigurationError
from monitoring.models.learners import assign_stratified_folds
from monitoring.study.dataset import Study
from monitoring.study.specs import SplitSpec

# Random splits and folds are numbered from 0. This split trains on all cases before the later era.
FULL_SPLIT_NUMBER = -1


@dataclass(frozen=True)
class Split:
    """Row indices of one split.

    `train` includes rows whose outcome is missing, because variable selection may use another
    outcome.
    """

    outcome: str
    number: int
    train: IntArray
    test: IntArray
    reserved: IntArray | None  # the training rows that are in no split's test set


def get_resampled_split_numbers(spec: SplitSpec) -> range:
    return range(spec.repeats or spec.folds)


def get_final_split_number(spec: SplitSpec) -> int:
    """Return the number of the split whose models are saved."""
    return FULL_SPLIT_NUMBER if spec.later_from or spec.folds else 0


def is_bootstrapped(spec: SplitSpec) -> bool:
    """Return whether the final split's test set is evaluated separately, by bootstrap."""
    return bool(spec.later_from) or spec.repeats == 1


def get_held_out_split_numbers(spec: SplitSpec) -> list[int]:
    """Return the splits whose predictions are stored for curves and statistical tests.

    Their test sets are disjoint.
    """
    return (
        list(get_resampled_split_numbers(spec))
        if spec.folds and not spec.later_from
        else [get_final_split_number(spec)]
    )


def get_later_era_mask(study: Study) -> BoolArray:
    start = study.recipe.splits.later_from
    if start is None:
        return np.zeros(len(study.cases), bool)
    return (study.cases[DATE] >= np.datetime64(start)).to_numpy()


def build_split(study: Study, outcome: str, split_number: int) -> Split:
    recipe, spec, target = study.recipe, study.recipe.splits, study.targets[outcome]
    is_later_era = get_later_era_mask(study)
    is_testable = ~np.isnan(target) & study.scorable_masks[outcome]
    if split_number == FULL_SPLIT_NUMBER:
        return Split(
            outcome,
            split_number,
            np.flatnonzero(~is_later_era),
            np.flatnonzero(is_later_era & is_testable),
            None,
        )

    uniform_draws = np.random.default_rng(recipe.seed).random(len(target))
    is_reserved = ~is_later_era & (uniform_draws < recipe.tuning.reserve)
    candidate_rows = np.flatnonzero(~is_later_era & ~is_reserved)
    strata = (
        np.nan_to_num(target[candidate_rows], nan=-1)
        if spec.stratify
        else np.zeros(len(candidate_rows))
    )
    is_test = np.zeros(len(target), bool)
    if spec.folds:
        is_test[candidate_rows] = (
            assign_stratified_folds(strata, spec.folds, recipe.seed) == split_number
        )
    else:
        rng = np.random.default_rng([recipe.seed, 1, split_number])
        is_test[candidate_rows] = _sample_systematically(
            strata, spec.test_share * (~is_later_era).sum() / len(candidate_rows), rng
        )
    return Split(
        outcome,
        split_number,
        np.flatnonzero(~is_later_era & ~is_test),
        np.flatnonzero(is_test & is_testable),
        np.flatnonzero(is_reserved) if recipe.tuning.reserve else None,
    )


def _sample_systematically(
    strata: FloatArray, fraction: float, rng: np.random.Generator
) -> BoolArray:
    """Return a mask of evenly spaced cases in stratum order: `fraction` of each stratum."""
    permutation = rng.permutation(len(strata))
    order = permutation[np.argsort(strata[permutation], kind="stable")]
    is_selected = np.empty(len(strata), bool)
    is_selected[order] = np.diff(np.floor(np.arange(len(strata) + 1) * fraction + rng.random())) > 0
    return is_selected


def validate_splits(study: Study) -> None:
    """Raise an error if a split has too few training cases or no test cases."""
    spec = study.recipe.splits
    for outcome, target in study.targets.items():
        for number in {get_final_split_number(spec), *get_held_out_split_numbers(spec)}:
            split = build_split(study, outcome, number)
            training_targets = target[split.train]
            if (
                len(np.unique(training_targets[~np.isnan(training_targets)])) < 2
                or np.isfinite(training_targets).sum() < 20
            ):
                raise ConfigurationError(
                    f"there are too few training cases, or {outcome} is the same in them all: "
                    "check the outcome, the exclusions and [splits]"
                )
            if not len(split.test) and number in get_held_out_split_numbers(spec):
                raise ConfigurationError(f"no case is left to test {outcome} on: check [splits]")
