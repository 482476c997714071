"""A study's derived columns, stored with its models so that they can score raw cases."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd

from monitoring.domain.code_lists import normalise_code, split_code_lists
from monitoring.domain.cohort import FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.expressions.evaluator import evaluate_expression, get_field_names
from monitoring.models.base import AnyModel, Model
from monitoring.models.preprocessing import require_columns
from monitoring.scores import SCORES


def compute_code_flags(code_lists: pd.Series, groups: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return a 0/1 column per group: whether a row has a code with one of its prefixes."""
    groups_by_prefix = defaultdict(list)
    for index, prefixes in enumerate(groups.values()):
        for prefix in prefixes:
            groups_by_prefix[prefix].append(index)
    exploded_codes = split_code_lists(code_lists)
    code_indices, codes = pd.factorize(exploded_codes)
    membership = np.zeros((len(codes), len(groups)), bool)
    max_prefix_length = max(map(len, groups_by_prefix), default=0)
    for row, code in enumerate(map(normalise_code, codes)):
        for length in range(1, min(len(code), max_prefix_length) + 1):
            membership[row, groups_by_prefix.get(code[:length], [])] = True
    flags = np.zeros((len(code_lists), len(groups)))
    entry_indices, group_indices = membership[code_indices].nonzero()
    flags[exploded_codes.index.to_numpy()[entry_indices], group_indices] = 1
    return pd.DataFrame(flags, code_lists.index, list(groups))


class FeatureDerivation(StrictModel):
    """Derives columns in order: flags from code lists, then expressions, then scores."""

    codes: dict[str, dict[str, tuple[str, ...]]] = {}  # column: flag: its codes
    derive: list[tuple[str, str]] = []
    scores: dict[str, dict[str, str]] = {}  # published score: its input: an expression

    def add_derived_columns(self, cases: pd.DataFrame) -> pd.DataFrame:
        require_columns(cases, list(self.codes))
        for column, groups in self.codes.items():
            flags = compute_code_flags(cases[column], groups)
            cases = pd.concat([cases.drop(columns=list(groups), errors="ignore"), flags], axis=1)
        for name, expression in self.derive:
            cases = cases.assign(**{name: evaluate_expression(expression, cases)})
        for name, inputs in self.scores.items():
            score_inputs = pd.DataFrame(
                {key: evaluate_expression(source, cases) for key, source in inputs.items()}
            )
            cases = cases.assign(**{name: SCORES[name].compute(score_inputs)})
        return cases

    def select_required_steps(self, variables: Iterable[str]) -> tuple[Self, list[str]]:
        """Return the steps that derive `variables`, and the input columns that they need."""
        required_names = set(variables)
        scores = {name: inputs for name, inputs in self.scores.items() if name in required_names}
        required_names -= set(scores)
        required_names.update(
            *(get_field_names(source) for inputs in scores.values() for source in inputs.values())
        )
        derive: list[tuple[str, str]] = []
        for name, expression in reversed(self.derive):
            if name in required_names:
                derive.insert(0, (name, expression))
                required_names = required_names - {name} | get_field_names(expression)
        codes = {}
        for column, groups in self.codes.items():
            if required_groups := {flag: groups[flag] for flag in groups if flag in required_names}:
                codes[column] = required_groups
                required_names = required_names - set(required_groups) | {column}
        return type(self)(codes=codes, derive=derive, scores=scores), sorted(required_names)


class DerivedFeatureModel(Model):
    type: Literal["prepared"] = "prepared"
    base: AnyModel
    preparation: FeatureDerivation
    labels: dict[str, str] = {}  # of the derived columns, which a workspace's dictionary lacks

    @classmethod
    def from_model(
        cls, base: Model, preparation: FeatureDerivation, get_label: Callable[[str], str]
    ) -> Model:
        """Wrap `base` with the steps that it needs, or return `base` if it needs none."""
        steps, input_columns = preparation.select_required_steps(base.variables)
        if steps == FeatureDerivation():
            return base
        labels = {
            name: get_label(name)
            for name in base.variables
            if name not in input_columns and get_label(name) not in base.variables
        }
        return cls(kind=base.kind, base=base, preparation=steps, labels=labels)

    @property
    def variables(self) -> list[str]:
        return self.preparation.select_required_steps(self.base.variables)[1]

    def get_description(self) -> str:
        return self.base.get_description()

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        return self.base.predict(self.preparation.add_derived_columns(cases))

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        contributions = self.base.compute_contributions(self.preparation.add_derived_columns(cases))
        return None if contributions is None else contributions.rename(columns=self.labels)

    def get_matching_rules(self, cases: pd.DataFrame) -> list[str] | None:
        return self.base.get_matching_rules(self.preparation.add_derived_columns(cases))
