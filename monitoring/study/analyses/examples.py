"""Composite examples of the patients whose risk differs most between two models."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.documents.blocks import Block, Table, Text
from monitoring.documents.formatters import format_percent
from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.study.analyses.base import Analysis
from monitoring.study.dataset import Study
from monitoring.study.design import match_names
from monitoring.study.results import StudyResults
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

CANDIDATE_COUNT = 6 * MIN_CELL_SIZE  # the largest shifts in each direction
EXAMPLES_PER_DIRECTION = 2
VARIABLES_PER_EXAMPLE = 5


class ExamplesAnalysis(Analysis):
    type: Literal["examples"] = "examples"
    title: str = "Patients whose risk shifts most"
    pairs: tuple[tuple[str, str], ...] = Field(min_length=1)  # (base model, new model)

    outcome_kinds = ("binary",)
    first_outcome_only = True
    description = (
        f"So that no patient is disclosed, each example is the mean of {MIN_CELL_SIZE} whose risks "
        "shift far, and for similar reasons. It lists the variables that add most to the shift."
    )

    def get_model_patterns(self) -> Sequence[str]:
        return [name for pair in self.pairs for name in pair]

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        available_models = results.recipe.get_model_names(outcome)
        for pair in self.pairs:
            names = [match_names([pattern], available_models)[0] for pattern in pair]
            if rows := list(_generate_example_rows(results, outcome, names)):
                yield Table.from_rows(
                    f"From “{names[0]}” to “{names[1]}”, on {results.held_out_description}",
                    ["Risk", "The patients", *names],
                    rows,
                    text_column_count=2,
                )
            else:
                yield Text(f"Too few risks shift to describe, or “{names[1]}” has no SHAP values.")


def _generate_example_rows(
    results: StudyResults, outcome: str, model_names: Sequence[str]
) -> Iterator[list[str]]:
    study, test_rows = results.study, results.get_test_rows(outcome)
    base_model, new_model = (results.load_final_model(outcome, name) for name in model_names)
    risks = np.array([results.load_predictions(outcome, name) for name in model_names])
    for direction, sign in (("Rises", 1), ("Falls", -1)):
        shifts = sign * (risks[1] - risks[0])
        candidates = np.argsort(-shifts, kind="stable")[: min(CANDIDATE_COUNT, (shifts > 0).sum())]
        if len(candidates) < MIN_CELL_SIZE:
            continue
        cases = study.cases.iloc[test_rows[candidates]]
        if (contributions := new_model.compute_contributions(cases)) is None:
            return
        if (base_contributions := base_model.compute_contributions(cases)) is not None:
            contributions = contributions.sub(base_contributions, fill_value=0)
        contributions = sign * contributions.filter(list(study.dictionary.fields))
        for members in group_similar_cases(contributions.to_numpy(), EXAMPLES_PER_DIRECTION):
            ranking = contributions.iloc[members].mean().sort_values(ascending=False)
            descriptions = (
                _describe_variable(study, name, test_rows[candidates[members]])
                for name in ranking[ranking > 0].index
            )
            yield [
                direction,
                "; ".join(list(filter(None, descriptions))[:VARIABLES_PER_EXAMPLE]),
                *map(format_percent, risks[:, candidates[members]].mean(1)),
            ]


def group_similar_cases(coordinates: FloatArray, max_groups: int) -> Iterator[IntArray]:
    """Yield disjoint groups of row indices: the first unused row and its nearest neighbours."""
    unused_rows = np.arange(len(coordinates))
    for _ in range(min(max_groups, len(coordinates) // MIN_CELL_SIZE)):
        distances = np.linalg.norm(coordinates[unused_rows] - coordinates[unused_rows[0]], axis=1)
        members = unused_rows[np.argsort(distances, kind="stable")[:MIN_CELL_SIZE]]
        yield members
        unused_rows = np.setdiff1d(unused_rows, members)


def _describe_variable(study: Study, name: str, rows: IntArray) -> str:
    """Return the mean or the majority level in `rows`, or "" if that would not describe them."""
    field, column = study.dictionary.fields[name], study.get_filled_column(name)
    if field.type == "boolean":
        column = (column == 1).map({True: "yes", False: "no"})
    values, label = column.iloc[rows].dropna(), study.get_variable_label(name)
    if len(values) <= len(rows) / 2:
        return ""
    if pd.api.types.is_numeric_dtype(values):
        mean_text = f"{values.mean():.3g} {field.unit}".strip()
        return f"{label} {mean_text} (all patients: {column.mean():.3g})"
    counts = values.value_counts()
    return f"{label}: mostly {counts.idxmax()}" if counts.max() > len(rows) / 2 else ""
