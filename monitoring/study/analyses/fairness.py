"""Compares each model's flag, true positive and false positive rates across patient groups."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Cell, Table, Text
from monitoring.documents.charts.theme import build_chart_block
from monitoring.documents.formatters import UNDEFINED, format_count, format_percent
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.study.analyses.base import ModelAnalysis
from monitoring.study.charts.plots import build_trade_off_plot
from monitoring.study.design import StudyDesign
from monitoring.study.fairness import (
    FOUR_FIFTHS_THRESHOLD,
    PARITY_LABELS,
    Disparity,
    compute_disparities,
)
from monitoring.study.results import StudyResults
from monitoring.study.statistics import Interval
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE


class FairnessAnalysis(ModelAnalysis):
    type: Literal["fairness"] = "fairness"
    title: str = "Fairness"

    outcome_kinds = ("binary",)
    description = (
        "Each ratio is the lowest group’s rate over the highest’s, so 1 is parity. Demographic "
        "parity compares the shares flagged. Equalised odds takes the worse of the true and false "
        "positive rates. Groups that truly differ in risk lower both, so a low ratio is a reason "
        "to look and not proof of bias. The test cases of all the splits are pooled. The "
        "intervals count each patient once, and hold the fitted models fixed. "
        f"Groups of under {MIN_CELL_SIZE} are left out."
    )

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        return (
            super().get_validation_error(recipe)
            if recipe.protected
            else "it needs `protected` variables"
        )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        recipe, evaluation = results.recipe, results.build_evaluations(outcome)[0]
        models, primary_metric = self.select_models(recipe, outcome), evaluation.metrics[0]
        disparities_by_model = compute_disparities(results, outcome)
        columns = {
            f"{title} by {results.study.get_variable_label(name).lower()}": (name, ratio)
            for name in recipe.protected
            for ratio, title in PARITY_LABELS.items()
        }
        ratios = [
            [disparities_by_model[model][name].ratios[ratio] for name, ratio in columns.values()]
            for model in models
        ]
        is_below_threshold = np.array(ratios)[..., 2] < FOUR_FIFTHS_THRESHOLD
        sentences = [
            f"The {title.lower()} is clearly under {FOUR_FIFTHS_THRESHOLD} for {model_count} of "
            f"{len(models)} models."
            for title, model_count in zip(columns, is_below_threshold.sum(0), strict=True)
            if model_count
        ]
        summary_text = " ".join(sentences) or f"No ratio is clearly under {FOUR_FIFTHS_THRESHOLD}."
        yield Text(summary_text, "warning" if sentences else "text")

        points = pd.DataFrame(
            {
                "panel": title,
                "value": ratio.value,
                "merit": evaluation.estimates[model][primary_metric].value,
                "family": "Learned" if recipe.models[model].learner else "Published",
                "number": index + 1,
            }
            for index, model in enumerate(models)
            for title, ratio in zip(columns, ratios[index], strict=True)
        ).dropna()
        if len(points):
            caption = (
                f"Fairness against {METRIC_SPECS[primary_metric].label}. "
                "The numbers are those of the table."
            )
            yield build_chart_block(
                build_trade_off_plot(
                    points, METRIC_SPECS[primary_metric].label, FOUR_FIFTHS_THRESHOLD
                ),
                caption,
            )
        threshold_text = (
            f"{recipe.threshold:.1%}" if recipe.threshold else "the event rate in training"
        )
        yield Table.from_rows(
            f"A case is flagged when its risk reaches {threshold_text}. "
            "Ratios whose whole 95% interval is "
            f"under {FOUR_FIFTHS_THRESHOLD} are marked",
            ["Model", *columns],
            [
                [f"{i + 1}. {model}", *map(_build_ratio_cell, ratios[i])]
                for i, model in enumerate(models)
            ],
        )
        best_model = evaluation.rank_models(models)[0]
        yield _build_rates_table(
            best_model,
            {
                results.study.get_variable_label(name): disparity
                for name, disparity in disparities_by_model[best_model].items()
            },
        )


def _build_ratio_cell(ratio: Interval) -> Cell:
    return Cell.from_interval(
        ratio, highlight="flagged" if ratio.high < FOUR_FIFTHS_THRESHOLD else ""
    )


def _build_rates_table(model: str, disparities_by_label: dict[str, Disparity]) -> Table:
    rows = [
        [label, level, format_count(rates[0].case_count)]
        + [
            format_percent(rate.value) if rate.case_count >= MIN_CELL_SIZE else UNDEFINED
            for rate in rates
        ]
        for label, disparity in disparities_by_label.items()
        for level, rates in disparity.rates.items()
    ]
    headers = ["Variable", "Group", "Cases", "Flagged", "True positive rate", "False positive rate"]
    return Table.from_rows(
        f"The rates behind the ratios of {model}, the best model", headers, rows, 2
    )
