"""Ranks the attributes that a classifier of groups relies on."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Cell, Table, Text
from monitoring.documents.formatters import format_percent
from monitoring.models.base import Model
from monitoring.study import sampling
from monitoring.study.analyses.base import ModelAnalysis
from monitoring.study.learners import predict_outcome
from monitoring.study.results import StudyResults

MAX_ROWS = 5_000
PERMUTATION_COUNT = 5


class RankingAnalysis(ModelAnalysis):
    type: Literal["ranking"] = "ranking"
    title: str = "Attribute ranking"
    paper_result: str = ""  # the paper's ranking, in words

    outcome_kinds = ("groups",)
    description = (
        "Each figure is the share of cases that a model puts in another group when that "
        "attribute’s values are shuffled. It describes the model, and not the attribute’s effect "
        "on patients."
    )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study, seed = results.study, results.recipe.seed
        cases = study.cases.iloc[
            sampling.sample_rows(results.get_training_rows(outcome), MAX_ROWS, seed)
        ]
        rankings = {
            name: rank_attributes(results.load_final_model(outcome, name), cases, seed).rename(
                study.get_variable_label
            )
            for name in self.select_models(results.recipe, outcome)
        }
        leaders = "; ".join(f"{ranking.index[0]} in “{name}”" for name, ranking in rankings.items())
        yield Text(f"The first attribute is {leaders}. {self.paper_result}".strip())
        columns = (
            [Cell(label, detail=f"({format_percent(share)})") for label, share in ranking.items()]
            for ranking in rankings.values()
        )
        rows: list[list[str | Cell]] = [
            [str(rank), *(cell or "" for cell in cells)]
            for rank, cells in enumerate(zip_longest(*columns), 1)
        ]
        yield Table.from_rows(
            "The attributes, most used first",
            ["Rank", *rankings],
            rows,
            text_column_count=len(rankings) + 1,
        )


def rank_attributes(model: Model, cases: pd.DataFrame, seed: int) -> pd.Series:
    """Return, by attribute, the share of predicted groups that permuting it changes, descending."""
    rng, cases = np.random.default_rng(seed), cases[model.variables]
    predicted_groups = predict_outcome(model, cases, "groups")

    def compute_changed_share(name: str) -> float:
        permuted_cases = cases.assign(**{name: cases[name].array[rng.permutation(len(cases))]})
        return float((predict_outcome(model, permuted_cases, "groups") != predicted_groups).mean())

    shares = {
        name: np.mean([compute_changed_share(name) for _ in range(PERMUTATION_COUNT)])
        for name in model.variables
    }
    return pd.Series(shares).sort_values(ascending=False, kind="stable")
