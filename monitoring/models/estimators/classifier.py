"""Multiclass models that assign a case to one of several groups."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.domain.cohort import FloatArray
from monitoring.models.base import Model
from monitoring.models.estimators.attributes import Attribute, encode_attributes
from monitoring.models.estimators.classic import (
    MultinomialRegression,
    NaiveBayes,
    NearestNeighbours,
)
from monitoring.models.estimators.trees import DecisionTree
from monitoring.models.preprocessing import require_columns


@dataclass(frozen=True)
class ClassificationRule:
    conditions: str
    group: str
    case_count: int  # in training
    correct_count: int

    def __str__(self) -> str:
        return f"The group is {self.group}, by the rule: {self.conditions or 'always'}."


class Classifier(Model):
    """A classifier whose prediction is the probability-weighted mean of the groups' risks."""

    type: Literal["classifier"] = "classifier"
    attributes: tuple[Attribute, ...]
    groups: tuple[str, ...]
    risks: tuple[float, ...]  # one for each group
    method: DecisionTree | NaiveBayes | NearestNeighbours | MultinomialRegression = Field(
        repr=False
    )

    @property
    def variables(self) -> list[str]:
        return [attribute.source.name for attribute in self.attributes]

    def get_description(self) -> str:
        return f"{self.method.method} for the groups {', '.join(self.groups)}"

    def predict_probabilities(self, cases: pd.DataFrame) -> FloatArray:
        """Return the probability of each group, with shape [case, group]."""
        require_columns(cases, self.variables)
        return self.method.predict_probabilities(
            self.attributes, encode_attributes(self.attributes, cases)
        )

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.predict_probabilities(cases) @ np.array(self.risks)

    def list_rules(self) -> list[ClassificationRule]:
        """Return one rule per leaf of a decision tree, or an empty list for other methods."""
        if not isinstance(self.method, DecisionTree):
            return []
        empty_values = np.empty((0, len(self.attributes)))
        paths = self.method.walk_nodes(self.attributes, empty_values, np.arange(0))
        return [
            self._build_rule(conditions, node) for conditions, node, _ in paths if not node.branches
        ]

    def get_matching_rules(self, cases: pd.DataFrame) -> list[str] | None:
        """Return the rule that each case matches as a sentence, or None if not a tree."""
        if not isinstance(self.method, DecisionTree):
            return None
        sentences = np.empty(len(cases), object)
        values = encode_attributes(self.attributes, cases)
        for conditions, node, rows in self.method.walk_nodes(
            self.attributes, values, np.arange(len(cases))
        ):
            sentences[rows] = str(self._build_rule(conditions, node))
        return list(sentences)

    def _build_rule(self, conditions: str, node: DecisionTree) -> ClassificationRule:
        assert isinstance(self.method, DecisionTree)
        # Ties go to the group that is more frequent overall, as in `predict_probabilities`.
        majority_index = np.lexsort((np.negative(self.method.counts), np.negative(node.counts)))[0]
        return ClassificationRule(
            conditions, self.groups[majority_index], sum(node.counts), max(node.counts)
        )
