"""Learns a Bayesian network and classifies its variables' roles relative to the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

Edge = tuple[str, str]  # parent, child

MAX_STATES = 4
MAX_PARENTS = 5


def discretise_column(column: pd.Series) -> np.ndarray:
    """Return state codes: quartiles for numbers, and rare levels pooled for categories.

    Missing values get the most frequent state; numbers that are binned are imputed with the median.
    """
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_STATES:
        column = column.fillna(column.median())
        edges = column.quantile(np.arange(1, MAX_STATES) / MAX_STATES).unique()
        column = pd.Series(np.searchsorted(edges, column))
    rank = column.value_counts().index.get_indexer(column)
    return np.clip(rank, 0, MAX_STATES - 1)


def learn_structure(
    cases: pd.DataFrame, sink_node: str | None = None, root_nodes: Sequence[str] = ()
) -> list[Edge]:
    """Return the edges found by a tabu search on the BIC.

    `sink_node` is constrained to have no children, and `root_nodes` to have no parents.
    """
    import pyagrum

    states = {name: discretise_column(column) for name, column in cases.items()}
    names = [name for name in states if len(np.unique(states[name])) > 1]
    if len(names) < 2:
        return []
    # pyAgrum passes names and values through a CSV file, so give it only numeric codes.
    encoded_cases = pd.DataFrame({f"v{index}": states[name] for index, name in enumerate(names)})
    learner = pyagrum.BNLearner(encoded_cases)
    learner.setNumberOfThreads(1)
    learner.useScoreBIC().useLocalSearchWithTabuList(100, 20).setMaxIndegree(MAX_PARENTS)
    if sink_node in names:
        learner.addNoChildrenNode(names.index(sink_node))
    for name in set(root_nodes) & set(names):
        learner.addNoParentNode(names.index(name))
    return sorted((names[parent], names[child]) for parent, child in learner.learnDAG().arcs())


@dataclass(frozen=True)
class VariableRoles:
    parents: list[str]
    confounders: dict[str, list[str]]  # confounder: the parents whose association it confounds
    mediators: dict[str, list[str]]  # mediator: the variables whose effect it mediates
    colliders: dict[str, list[str]]  # collider: its parents


def classify_roles(edges: Sequence[Edge], outcome: str) -> VariableRoles:
    def get_parents(node: str) -> list[str]:
        return [source for source, target in edges if target == node]

    def find_ancestors(node: str, stop_nodes: set[str]) -> set[str]:
        visited_nodes: set[str] = set()
        queue = [node]
        while queue:
            new_nodes = set(get_parents(queue.pop())) - visited_nodes
            visited_nodes |= new_nodes
            queue += new_nodes - stop_nodes
        return visited_nodes

    parents = get_parents(outcome)
    confounders: dict[str, list[str]] = {}
    for parent in parents:
        # The nearest common causes. Adjusting for them blocks every back-door path from `parent`.
        other_ancestors = find_ancestors(outcome, stop_nodes={parent})
        for cause in sorted(find_ancestors(parent, stop_nodes=other_ancestors) & other_ancestors):
            confounders.setdefault(cause, []).append(parent)
    # Adjusting for a common effect induces an association between its other causes and the outcome.
    parents_by_node = {node: get_parents(node) for _, node in edges if node != outcome}
    outcome_and_parents = {outcome, *parents}
    return VariableRoles(
        parents,
        confounders,
        {parent: parents_by_node[parent] for parent in parents if parent in parents_by_node},
        {
            node: causes
            for node, causes in parents_by_node.items()
            if len(causes) > 1 and outcome_and_parents & set(causes)
        },
    )
