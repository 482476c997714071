"""Quinlan's ID3 and C4.5 decision trees. scikit-learn implements only CART."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, Self

import numpy as np
from scipy.special import betaincinv, xlogy

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.config_files import StrictModel
from monitoring.models.estimators.attributes import BOOLEAN_LEVELS, Attribute

MAX_DEPTH = 30


def compute_entropy(counts: FloatArray) -> FloatArray:
    """Return the entropy of `counts` in bits, along the last axis."""
    proportions = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
    return -xlogy(proportions, proportions).sum(-1) / np.log(2)


def compute_information_gain(counts: np.ndarray) -> FloatArray:
    """Return a split's information gain, from `counts` of shape [..., branch, class]."""
    sizes = counts.sum(-1)
    return compute_entropy(counts.sum(-2)) - (sizes * compute_entropy(counts)).sum(-1) / sizes.sum(
        -1
    )


@dataclass(frozen=True)
class TreeSplit:
    attribute: int
    threshold: float | None
    gain: float
    gain_ratio: float  # the gain over the entropy of the branches' sizes


class DecisionTree(StrictModel):
    method: Literal["tree"] = "tree"
    counts: tuple[int, ...]  # training cases of each class
    attribute: int = 0
    threshold: float | None = None  # for a number; the first branch is at or below it
    branches: tuple[DecisionTree, ...] = ()

    @classmethod
    def grow_tree(
        cls,
        attributes: Sequence[Attribute],
        values: FloatArray,
        classes: IntArray,
        n_classes: int,
        *,
        gain_ratio: bool,
        min_cases: int,
        confidence: float | None,
        depth: int = MAX_DEPTH,
    ) -> Self:
        """Fit a tree. ID3 maximises the gain; C4.5 maximises the gain ratio, and then prunes."""
        leaf = cls(counts=np.bincount(classes, minlength=n_classes).tolist())
        if max(leaf.counts) == len(classes) or not depth:
            return leaf
        class_indicators = np.eye(n_classes)[classes]
        candidate_splits = (
            _find_best_split(
                index, len(attribute.levels), values[:, index], class_indicators, min_cases
            )
            for index, attribute in enumerate(attributes)
        )
        splits = [split for split in candidate_splits if split and split.gain > 1e-9]
        if not splits:
            return leaf
        # Splitting off a few cases gives a high ratio on little gain, so C4.5 requires both.
        min_gain = np.mean([split.gain for split in splits]) - 1e-9
        best_split = max(
            splits, key=lambda s: (s.gain >= min_gain, s.gain_ratio if gain_ratio else s.gain)
        )
        branch_indices = _get_branch_indices(values[:, best_split.attribute], best_split.threshold)
        branches = tuple(
            cls.grow_tree(
                attributes,
                values[branch_indices == branch],
                classes[branch_indices == branch],
                n_classes,
                gain_ratio=gain_ratio,
                min_cases=min_cases,
                confidence=confidence,
                depth=depth - 1,
            )
            for branch in range(len(attributes[best_split.attribute].levels) or 2)
        )
        tree = cls(
            counts=leaf.counts,
            attribute=best_split.attribute,
            threshold=best_split.threshold,
            branches=branches,
        )
        if confidence and leaf.estimate_errors(confidence) <= tree.estimate_errors(confidence):
            return leaf
        return tree

    def estimate_errors(self, confidence: float) -> float:
        """Return C4.5's pessimistic error count: the sum of the leaves' upper binomial limits."""
        if self.branches:
            return sum(branch.estimate_errors(confidence) for branch in self.branches)
        case_count, correct_count = sum(self.counts), max(self.counts)
        return (
            case_count
            * float(betaincinv(case_count - correct_count + 1, correct_count, 1 - confidence))
            if case_count
            else 0
        )

    def prune_to_size(self, max_leaves: int) -> DecisionTree:
        """Return the subtree with the fewest training errors among those of up to `max_leaves`."""
        subtrees = self._find_best_subtrees(max_leaves)
        return subtrees[min(subtrees, key=lambda size: (subtrees[size][0], size))][1]

    def _find_best_subtrees(self, max_leaves: int) -> dict[int, tuple[int, DecisionTree]]:
        """Return (error count, subtree) by the number of leaves that have training cases."""
        combinations: dict[int, tuple[int, tuple[DecisionTree, ...]]] = {0: (0, ())}
        for branch in self.branches:
            pairs = product(combinations.items(), branch._find_best_subtrees(max_leaves).items())
            combinations = {}
            for (size, (errors, branches)), (branch_size, (branch_errors, subtree)) in pairs:
                total_size, total_errors = size + branch_size, errors + branch_errors
                if total_size <= max_leaves and (
                    total_size not in combinations or total_errors < combinations[total_size][0]
                ):
                    combinations[total_size] = total_errors, (*branches, subtree)
        subtrees = {
            size: (errors, self.model_copy(update={"branches": branches}))
            for size, (errors, branches) in combinations.items()
            if branches
        }
        leaf_errors = sum(self.counts) - max(self.counts)
        return subtrees | {int(any(self.counts)): (leaf_errors, DecisionTree(counts=self.counts))}

    def predict_probabilities(
        self, attributes: Sequence[Attribute], values: FloatArray
    ) -> FloatArray:
        # Smooth with one pseudo-case of the class prior, so no leaf gives a probability of 1.
        class_prior = np.array(self.counts) / sum(self.counts)
        probabilities = np.empty((len(values), len(class_prior)))
        for _, node, rows in self.walk_nodes(attributes, values, np.arange(len(values))):
            probabilities[rows] = (node.counts + class_prior) / (sum(node.counts) + 1)
        return probabilities

    def walk_nodes(
        self,
        attributes: Sequence[Attribute],
        values: FloatArray,
        rows: IntArray,
        path: tuple[tuple[DecisionTree, int], ...] = (),
    ) -> Iterator[tuple[str, DecisionTree, IntArray]]:
        """Yield (conditions, node, rows) in pre-order for each node with training cases.

        A row whose branch had no training cases stops at the parent node.
        """
        yield _format_conditions(attributes, path), self, rows
        branch_indices = _get_branch_indices(values[rows, self.attribute], self.threshold)
        for index, branch in enumerate(self.branches):
            if sum(branch.counts):
                child_path = (*path, (self, index))
                yield from branch.walk_nodes(
                    attributes, values, rows[branch_indices == index], child_path
                )


def _get_branch_indices(column: FloatArray, threshold: float | None) -> FloatArray:
    return column if threshold is None else (column > threshold).astype(float)


def _find_best_split(
    attribute: int,
    level_count: int,
    column: FloatArray,
    class_indicators: FloatArray,
    min_cases: int,
) -> TreeSplit | None:
    distinct_values, value_indices = np.unique(column, return_inverse=True)
    counts = np.column_stack(
        [np.bincount(value_indices, indicator) for indicator in class_indicators.T]
    )
    if level_count:
        if (counts.sum(1) >= min_cases).sum() < 2:
            return None
        gain = float(compute_information_gain(counts))
        return TreeSplit(attribute, None, gain, gain / float(compute_entropy(counts.sum(1))))
    left_counts = counts.cumsum(0)[:-1]
    branch_counts = np.stack([left_counts, counts.sum(0) - left_counts], axis=1)
    # C4.5's minimum for each side of a threshold: 10% of the mean class size, up to 25 cases.
    min_branch_size = max(min_cases, min(0.1 * len(column) / class_indicators.shape[1], 25))
    valid_cut_indices = np.flatnonzero(branch_counts.sum(2).min(1) >= min_branch_size)
    if not len(valid_cut_indices):
        return None
    gains = compute_information_gain(branch_counts[valid_cut_indices])
    cut_index = valid_cut_indices[gains.argmax()]
    # Penalise a numeric attribute for the number of thresholds tried (Quinlan 1996).
    gain = float(gains.max() - np.log2(len(valid_cut_indices)) / len(column))
    return TreeSplit(
        attribute,
        float(distinct_values[cut_index]),
        gain,
        gain / float(compute_entropy(branch_counts[cut_index].sum(1))),
    )


def _format_conditions(
    attributes: Sequence[Attribute], path: Sequence[tuple[DecisionTree, int]]
) -> str:
    """Format the conditions along `path`.

    For example: "Age over 59 and up to 69; Female; none of Emergency, Endocarditis".
    """
    limits: dict[str, dict[int, str]] = {}
    positive_conditions: list[str] = []
    negated_labels: list[str] = []
    for node, branch in path:
        attribute = attributes[node.attribute]
        if node.threshold is not None:
            # A later test of a number on the same side is the tighter one.
            side = "over" if branch else "up to"
            limits.setdefault(attribute.label, {})[-branch] = f"{side} {node.threshold:g}"
        elif attribute.levels != BOOLEAN_LEVELS:
            positive_conditions.append(f"{attribute.label} is {attribute.levels[branch]}")
        else:
            (positive_conditions if branch else negated_labels).append(attribute.label)
    ranges = [
        f"{name} {' and '.join(bounds[side] for side in sorted(bounds))}"
        for name, bounds in limits.items()
    ]
    negative_conditions = (
        [f"{'none of' if len(negated_labels) > 1 else 'not'} {', '.join(negated_labels)}"]
        if negated_labels
        else []
    )
    return "; ".join([*ranges, *positive_conditions, *negative_conditions])
