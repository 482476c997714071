"""Each model's performance metrics, and the components of its CEM."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Cell, Figure, Figures, Highlight, Table, Text
from monitoring.documents.charts.performance import render_rain_plot
from monitoring.documents.charts.theme import build_chart_block
from monitoring.domain.metric_specs import CEM_COMPONENTS, METRIC_SPECS
from monitoring.study.analyses.base import ModelAnalysis
from monitoring.study.charts.plots import build_interval_plot
from monitoring.study.design import StudyDesign
from monitoring.study.model_metrics import orient_metric_values
from monitoring.study.results import OutcomeEvaluation, StudyResults

MAX_METRIC_COLUMNS = 5


def _build_estimates_frame(
    evaluation: OutcomeEvaluation, models: Sequence[str], metric_labels: dict[str, str]
) -> pd.DataFrame:
    return pd.DataFrame(
        {"name": model, "panel": label, **evaluation.estimates[model][metric]._asdict()}
        for metric, label in metric_labels.items()
        for model in models
    )


class PerformanceAnalysis(ModelAnalysis):
    type: Literal["performance"] = "performance"
    title: str = "Performance"

    description = (
        "Every figure is from cases that the model was not trained, tuned or selected on. Two "
        "models’ intervals can overlap though one is clearly better: see the paired differences."
    )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        models = self.select_models(results.recipe, outcome)
        for index, evaluation in enumerate(results.build_evaluations(outcome)):
            metric_names = evaluation.metrics
            caption = f"Tested on {evaluation.title}. {evaluation.interval_method}"
            estimates_frame = _build_estimates_frame(
                evaluation, models, {name: METRIC_SPECS[name].label for name in metric_names}
            )
            if not index:
                chart = build_interval_plot(estimates_frame[: 3 * len(models)])
                yield build_chart_block(chart, f"{caption}.")
            metric_chunks = np.array_split(
                metric_names, -(-len(metric_names) // MAX_METRIC_COLUMNS)
            )
            for metric_chunk in metric_chunks:
                yield _build_metrics_table(
                    evaluation,
                    models,
                    metric_chunk.tolist(),
                    caption,
                    len(results.recipe.outcomes) > 2,
                )
            if estimates_frame["value"].isna().any():
                yield Text(
                    "A dash is a figure that is undefined, as with too few events to test on."
                )


def _build_metrics_table(
    evaluation: OutcomeEvaluation,
    models: list[str],
    metric_names: list[str],
    caption: str,
    is_collapsed: bool,
) -> Table:
    estimates = [[evaluation.estimates[model][name] for name in metric_names] for model in models]
    oriented_values = map(
        orient_metric_values, metric_names, np.array(estimates)[..., 0].T, strict=False
    )
    best_row_indices = [
        np.nanargmax(values) if np.isfinite(values).any() else None for values in oriented_values
    ]
    rows: list[list[str | Cell]] = [[model] for model in models]
    for name, best_row_index in zip(metric_names, best_row_indices, strict=True):
        for index, model in enumerate(models):
            highlight: Highlight = "best" if index == best_row_index else ""
            estimate = evaluation.estimates[model][name]
            rows[index].append(
                Cell.from_interval(estimate, METRIC_SPECS[name].precision, highlight)
            )
    return Table.from_rows(
        f"{caption}. The best in each column is marked",
        ["Model", *(METRIC_SPECS[name].label for name in metric_names)],
        rows,
        is_collapsed=is_collapsed,
    )


class RainPlotAnalysis(ModelAnalysis):
    type: Literal["rain"] = "rain"
    title: str = "The parts of the CEM"

    outcome_kinds = ("binary",)

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        if not set(CEM_COMPONENTS) <= set(recipe.metrics):
            return f"`metrics` must include {', '.join(CEM_COMPONENTS)}"
        return super().get_validation_error(recipe)

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        labels = {name: METRIC_SPECS[name].label for name in CEM_COMPONENTS} | {
            "ece": "1 − ECE",
            "brier": "1 − Brier",
        }
        frame = _build_estimates_frame(
            results.build_evaluations(outcome)[0],
            self.select_models(results.recipe, outcome),
            labels,
        )
        frame["value"] = frame["value"].mask(frame["panel"].str.startswith("1"), 1 - frame["value"])
        caption = (
            "Rain plot. In each column, larger and darker is better, from that column’s worst "
            "model to its best, however small the gap."
        )
        svg = render_rain_plot(frame.rename(columns={"name": "model", "panel": "metric"}), caption)
        yield Figures([Figure("", svg, caption)], wide=True)
