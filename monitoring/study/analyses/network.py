"""A Bayesian network of the variables and the outcome."""

from collections.abc import Iterator
from typing import Literal

import pandas as pd
from pydantic import Field

from monitoring.documents.blocks import Block, Figure, Figures, Table, Text
from monitoring.study import networks, sampling
from monitoring.study.analyses.base import ModelAnalysis
from monitoring.study.charts.graph import render_graph
from monitoring.study.results import StudyResults
from monitoring.study.specs import NameTuple

MAX_VARIABLES = 150


class NetworkAnalysis(ModelAnalysis):
    """Learns a Bayesian network over the variables of the best model in `models`."""

    type: Literal["network"] = "network"
    title: str = "Bayesian network"
    outcome_last: bool = True  # every variable was recorded before the outcome
    first: NameTuple = ()  # variables constrained to have no parents, such as age
    rows: int = Field(default=200_000, ge=100)

    first_outcome_only = True
    description = (
        "A learned network shows dependence. It does not prove cause: many arrows fit the data as "
        "well reversed, and a variable that was not recorded can lie behind any of them. It is "
        "learned from the training cases by a tabu search on the BIC, with numbers in quartiles."
    )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study, fitter = results.study, results.fitter
        best_model = results.build_evaluations(outcome)[0].rank_models(
            self.select_models(results.recipe, outcome)
        )[0]
        variables = results.get_final_fit(outcome, best_model).variables
        if not 0 < len(variables) <= MAX_VARIABLES:
            yield Text(
                f"A network needs 1 to {MAX_VARIABLES} variables, "
                f"and {best_model} has {len(variables)}."
            )
            return
        rows = sampling.sample_rows(
            results.get_training_rows(outcome), self.rows, study.recipe.seed
        )
        outcome_node = study.recipe.outcomes[outcome].field
        columns = {name: study.get_filled_column(name) for name in variables}
        cases = pd.DataFrame({**columns, outcome_node: study.targets[outcome]}).iloc[rows]
        order_constraints = (outcome_node if self.outcome_last else None, self.first)
        edges = fitter.checkpoints.get_or_compute(
            [
                "network",
                order_constraints,
                list(cases),
                fitter.get_training_dependencies(outcome, rows, variables),
            ],
            lambda: networks.learn_structure(cases, *order_constraints),
        )
        labels = {name: study.get_variable_label(name) for name in variables} | {
            outcome_node: study.recipe.get_outcome_label(outcome)
        }
        roles = networks.classify_roles(edges, outcome_node)

        def join_labels(names: list[str]) -> str:
            return "; ".join(labels[name] for name in names)

        caption = f"The {len(variables)} variables of {best_model}, in {len(rows):,} cases."
        if isolated_nodes := [name for name in labels if not any(name in edge for edge in edges)]:
            caption += f" Linked to nothing: {join_labels(isolated_nodes)}."
        if edges:
            legend_text = " The outcome is red and its direct parents are blue."
            svg = render_graph(edges, labels, outcome_node, caption)
            yield Figures([Figure("", svg, caption + legend_text)], wide=True)
        else:
            yield Text(caption)
        role_descriptions = {
            "Confounder": (roles.confounders, "Leads both to the outcome and to"),
            "Mediator": (roles.mediators, "Carries to the outcome the link from"),
            "Collider": (roles.colliders, "Adjusting for it would link"),
        }
        table_rows = [["Direct parents", join_labels(roles.parents) or "None", ""]]
        for role, (role_members, phrase) in role_descriptions.items():
            cells = [
                [role, labels[name], f"{phrase}: {join_labels(linked_names)}"]
                for name, linked_names in role_members.items()
            ]
            table_rows += cells or [[role, "None", ""]]
        yield Table.from_rows(
            "How the variables stand to the outcome", ["Role", "Variable", "How"], table_rows, 3
        )
