"""Model explanations: importances, odds ratios, the elimination curve and tree rules."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from monitoring.documents.blocks import Block, Cell, Table, Text
from monitoring.documents.charts.theme import build_chart_block
from monitoring.documents.formatters import format_count, format_percent
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.domain.outcome_families import OUTCOME_FAMILIES
from monitoring.models.estimators.classifier import Classifier
from monitoring.study import sampling
from monitoring.study.analyses.base import Analysis, ModelAnalysis
from monitoring.study.charts.plots import (
    build_bar_chart,
    build_elimination_plot,
    build_shap_summary_plot,
)
from monitoring.study.design import StudyDesign
from monitoring.study.learners import RANKING_LEARNERS, STUDY_LEARNERS
from monitoring.study.regressions import compute_odds_ratios
from monitoring.study.results import StudyResults
from monitoring.study.selection import (
    EliminationRound,
    compute_elimination_curve,
    find_smallest_adequate_round,
)
from monitoring.study.specs import NameTuple
from monitoring.study.tuning import get_tuning_metric
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

BIN_COUNT = 10
MAX_EXPANDED_RULES = 25


class ImportanceAnalysis(ModelAnalysis):
    type: Literal["importance"] = "importance"
    title: str = "Variable importance"
    top: int = Field(default=20, ge=1, le=200)
    summary: bool = False  # show the direction of each effect as well
    rows: int = Field(default=2000, ge=50)

    outcome_kinds = tuple(OUTCOME_FAMILIES)
    description = (
        "SHAP values share each prediction among its variables. They describe the model, and not "
        "what would happen if a variable were changed."
    )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study = results.study
        cases = study.cases.iloc[
            sampling.sample_rows(results.get_test_rows(outcome), self.rows, study.recipe.seed)
        ]
        for name in self.select_models(results.recipe, outcome):
            shap_values = results.load_final_model(outcome, name).compute_contributions(cases)
            if shap_values is None:
                yield Text(f"{name} has no SHAP values.")
                continue
            importances = shap_values.abs().mean().nlargest(self.top)
            binned_shap_values = [
                bin_shap_values(
                    cases[variable], shap_values[variable], study.get_variable_label(variable)
                )
                for variable in importances[importances > 0].index
                if self.summary and variable in cases
            ]
            caption = f"{name}, on {format_count(len(cases))} test cases: "
            if binned_shap_values:
                chart = build_shap_summary_plot(pd.concat(binned_shap_values))
                caption += (
                    "SHAP summary. A dot is the mean for a tenth of a number’s values, or for a "
                    "level, and its line spans their middle 80%. "
                    "A category has a green dot on a row for each level."
                )
            else:
                chart = build_bar_chart(
                    importances.rename(study.get_variable_label), "Mean absolute SHAP value"
                )
                caption += f"the {len(importances)} most important variables."
            yield build_chart_block(chart, caption)


def bin_shap_values(values: pd.Series, shap_values: pd.Series, label: str) -> pd.DataFrame:
    """Aggregate `shap_values` into bins of `values`, named `label` and a category's level.

    The standard SHAP plot has one point per patient, which a report must not disclose.
    """
    is_ordered = pd.api.types.is_numeric_dtype(values)
    if is_ordered and values.nunique() > BIN_COUNT:
        values = np.ceil(values.rank(pct=True) * BIN_COUNT)
    groups = shap_values.groupby(values, observed=True)
    bins = pd.DataFrame(
        {"value": groups.mean(), "low": groups.quantile(0.1), "high": groups.quantile(0.9)}
    ).assign(share=groups.size() / len(values))
    bins["height"] = np.linspace(0, 1, len(bins)) if is_ordered else np.nan
    bins["name"] = label if is_ordered else [f"{label}: {level}" for level in bins.index]
    return bins[groups.size() >= MIN_CELL_SIZE].reset_index(drop=True)


class OddsRatiosAnalysis(ModelAnalysis):
    type: Literal["odds-ratios"] = "odds-ratios"
    title: str = "Odds ratios"

    outcome_kinds = ("binary",)
    first_outcome_only = True
    description = (
        "From a logistic regression on all the cases, with the model’s variables and no splines "
        "or penalty. A number counts per standard deviation. The intervals do not allow for the "
        "selection of variables, and an association is not a cause."
    )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study, target = results.study, results.study.targets[outcome]
        is_observed = ~np.isnan(target)
        for name in self.select_models(results.recipe, outcome):
            if variables := results.get_final_fit(outcome, name).variables:
                odds_ratios = compute_odds_ratios(
                    study.cases[variables][is_observed],
                    target[is_observed],
                    variables,
                    study.dictionary,
                )
                odds_ratios["usable"] = odds_ratios["high"] < 1000
                odds_ratios = odds_ratios.sort_values(["usable", "value"], ascending=False)
                rows: list[list[str | Cell]] = [
                    [
                        study.get_variable_label(variable),
                        term,
                        Cell.from_interval(ratio) if is_estimable else "too few events",
                    ]
                    for variable, term, *ratio, is_estimable in odds_ratios.to_numpy()
                ]
                headers = ["Variable", "Term", "Odds ratio (95% interval)"]
                yield Table.from_rows(
                    f"The variables of {name}", headers, rows, text_column_count=2
                )


class EliminationAnalysis(Analysis):
    type: Literal["elimination"] = "elimination"
    title: str = "Recursive feature elimination"
    variables: str
    learners: NameTuple = Field(min_length=1)
    rows: int = Field(default=10_000, ge=50)

    outcome_kinds = tuple(OUTCOME_FAMILIES)
    first_outcome_only = True

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        for outcome in self.get_applicable_outcomes(recipe):
            for name in self.learners:
                if (
                    name not in RANKING_LEARNERS
                    or recipe.outcomes[outcome].kind not in STUDY_LEARNERS[name].kinds
                ):
                    return f"{name} is not a learner that can rank variables for {outcome}"
        return super().get_validation_error(recipe)

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        fitter, variables = results.fitter, results.study.variables[self.variables]
        rows = fitter.sample_ranking_rows(outcome, results.get_training_rows(outcome), self.rows)
        training = fitter.build_training_set(outcome, rows, variables)

        def get_elimination_curve(learner: str) -> list[EliminationRound]:
            stored_rounds = fitter.checkpoints.get_or_compute(
                [
                    "elimination",
                    learner,
                    STUDY_LEARNERS[learner].search_params,
                    variables,
                    fitter.get_training_dependencies(outcome, rows, variables),
                ],
                lambda: list(map(asdict, compute_elimination_curve(learner, training, {}))),
            )
            return [EliminationRound(**round_fields) for round_fields in stored_rounds]

        curves = {
            name.replace("_", " ").capitalize(): get_elimination_curve(name)
            for name in self.learners
        }
        points = pd.DataFrame(
            {
                "learner": name,
                "variables": len(elimination_round.variables),
                "score": elimination_round.score,
                "error": elimination_round.error,
            }
            for name, rounds in curves.items()
            for elimination_round in rounds
        )
        metric = METRIC_SPECS[get_tuning_metric(training.kind)].label
        caption = (
            f"{metric} by cross-validation within the training cases, with one standard error."
        )
        yield build_chart_block(build_elimination_plot(points, metric), caption)
        minimal_variable_sets = {
            name: find_smallest_adequate_round(rounds).variables for name, rounds in curves.items()
        }
        yield Table.from_rows(
            "The fewest variables that come within 1% of the best score",
            ["Learner", "Variables, most important first", "Number"],
            [
                [
                    learner_name,
                    ", ".join(map(results.study.get_variable_label, variable_names)),
                    format_count(len(variable_names)),
                ]
                for learner_name, variable_names in minimal_variable_sets.items()
            ],
            text_column_count=2,
        )


class RulesAnalysis(ModelAnalysis):
    type: Literal["rules"] = "rules"
    title: str = "The tree as rules"

    outcome_kinds = ("binary", "groups")
    description = "A missing number counts as the median, and a missing yes or no as no."

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        for name in self.select_models(results.recipe, outcome):
            model = results.load_final_model(outcome, name)
            rules = model.list_rules() if isinstance(model, Classifier) else []
            if not rules:
                yield Text(f"{name} is not an ID3 or C4.5 tree, so it has no rules.")
                continue
            rows = [
                [rule.conditions or "Always", rule.group]
                + (
                    [
                        format_count(rule.case_count),
                        format_percent(rule.correct_count / rule.case_count, 0),
                    ]
                    if rule.case_count >= MIN_CELL_SIZE
                    else [f"<{MIN_CELL_SIZE}", ""]
                )
                for rule in sorted(rules, key=lambda rule: -rule.case_count)
            ]
            headers = ["If", "Then", "Training cases", "Right"]
            yield Table.from_rows(
                f"{name}: {len(rules)} rules, the most used first",
                headers,
                rows,
                2,
                is_collapsed=len(rules) > MAX_EXPANDED_RULES,
            )
