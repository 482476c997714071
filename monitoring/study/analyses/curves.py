"""Analyses of held-out predictions: calibration, net benefit and risk reclassification."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import betaincinv

from monitoring import metrics
from monitoring.documents.blocks import Block, Cell, Figure, Figures, Table, Text
from monitoring.documents.charts.performance import plot_calibration_curves, plot_decision_curves
from monitoring.documents.charts.theme import PALETTE
from monitoring.documents.formatters import UNDEFINED, format_count, format_percent
from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.outcome_families import OUTCOME_FAMILIES, get_family
from monitoring.study.analyses.base import Analysis, ModelAnalysis
from monitoring.study.design import match_names
from monitoring.study.regressions import fit_calibration_spline
from monitoring.study.results import StudyResults
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE


class _CurveAnalysis(ModelAnalysis):
    def select_plotted_models(self, results: StudyResults, outcome: str) -> list[str]:
        """Return the selected models, limited to the best `len(PALETTE)` of them."""
        models = self.select_models(results.recipe, outcome)
        best_models = results.build_evaluations(outcome)[0].rank_models(models)[: len(PALETTE)]
        return [model for model in models if model in best_models]


class CalibrationAnalysis(_CurveAnalysis):
    type: Literal["calibration"] = "calibration"
    title: str = "Calibration"

    outcome_kinds = tuple(OUTCOME_FAMILIES)
    description = "A curve above the diagonal shows a model that predicts too little."

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        observed = results.get_observed_outcomes(outcome)
        family = get_family(results.recipe.outcomes[outcome].kind)
        if family.count_effective_events(observed) < 2 * MIN_CELL_SIZE:
            yield Text(
                f"There are too few cases or events among {results.held_out_description} for a "
                "curve."
            )
            return
        compute_curve = fit_calibration_spline if family.is_event else _compute_decile_means
        curves = pd.concat(
            compute_curve(observed, results.load_predictions(outcome, model)).assign(model=model)
            for model in self.select_plotted_models(results, outcome)
        )
        method_description = (
            "Cubic splines with 95% bands"
            if family.is_event
            else "Means in each tenth of the predictions"
        )
        caption = f"{method_description}, on {results.held_out_description}."
        if len(curves):
            plot = plot_calibration_curves(curves, is_probability=family.is_event)
            yield Figures([Figure("", plot.render_svg(caption), caption)])


def _compute_decile_means(observed: FloatArray, predicted: FloatArray) -> pd.DataFrame:
    decile_indices = np.searchsorted(np.quantile(predicted, np.arange(1, 10) / 10), predicted)
    bins = pd.DataFrame({"predicted": predicted, "observed": observed}).groupby(decile_indices)
    return bins.mean()[bins.size() >= MIN_CELL_SIZE]


class DecisionCurveAnalysis(_CurveAnalysis):
    type: Literal["decision-curve"] = "decision-curve"
    title: str = "Net benefit"

    outcome_kinds = ("binary",)

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        observed = results.get_observed_outcomes(outcome)
        thresholds = np.linspace(0.005, np.clip(10 * observed.mean(), 0.1, 0.8), 80)
        curves = pd.concat(
            metrics.decision_curve(
                observed, results.load_predictions(outcome, model), thresholds
            ).assign(model=model)
            for model in self.select_plotted_models(results, outcome)
        )
        caption = (
            "The net benefit of acting on cases above each risk, "
            f"on {results.held_out_description}."
        )
        plot = plot_decision_curves(curves, observed.mean() or 0.01)
        yield Figures([Figure("", plot.render_svg(caption), caption)])


class ShiftTableAnalysis(Analysis):
    type: Literal["shift"] = "shift"
    title: str = "Shift tables"
    pairs: tuple[tuple[str, str], ...] = Field(min_length=1)  # (base model, new model)
    strata: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.01, 0.03, 0.05, 0.1)

    outcome_kinds = ("binary",)
    description = (
        "Each cell gives the observed rate, the number of cases and the rate’s exact 95% interval. "
        "A model under- or overestimates the cases of a cell only if that whole interval is "
        "outside the stratum that it gave them. "
        f"Cells of under {MIN_CELL_SIZE} cases are not shown or counted."
    )

    def get_model_patterns(self) -> Sequence[str]:
        return [name for pair in self.pairs for name in pair]

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        cuts, observed = sorted(set(self.strata)), results.get_observed_outcomes(outcome)
        labels = [f"{100 * a:g} to {100 * b:g}%" for a, b in pairwise([0, *cuts, 1])]
        case_count = len(observed)
        for pair in self.pairs:
            names = [
                match_names([name], results.recipe.get_model_names(outcome))[0] for name in pair
            ]
            first_risks, second_risks = (results.load_predictions(outcome, name) for name in names)
            case_counts, rates = compute_shift_table(observed, first_risks, second_risks, cuts)
            limits = compute_rate_limits(case_counts, rates)
            cells = [
                list(map(_build_shift_cell, *row, strict=True))
                for row in zip(case_counts, rates, *limits, strict=True)
            ]
            yield Table.from_rows(
                f"Rows: {names[0]}. Columns: {names[1]}. On {results.held_out_description}",
                ["Predicted risk", *labels],
                [
                    [label, *row[:index], replace(row[index], highlight="best"), *row[index + 1 :]]
                    for index, (label, row) in enumerate(zip(labels, cells, strict=True))
                ],
            )
            yield Text(
                " ".join(
                    f"“{name}” clearly underestimates {format_count(underestimated_count)} cases "
                    f"({format_percent(underestimated_count / case_count)}) "
                    f"and clearly overestimates {format_count(overestimated_count)} "
                    f"({format_percent(overestimated_count / case_count)})."
                    for name, (underestimated_count, overestimated_count) in zip(
                        names, count_misclassified_cases(case_counts, rates, cuts), strict=True
                    )
                )
            )


def compute_shift_table(
    observed: FloatArray, first_risks: FloatArray, second_risks: FloatArray, cuts: Sequence[float]
) -> tuple[IntArray, FloatArray]:
    """Return case counts and event rates, indexed by [first stratum, second stratum].

    The rate is NaN for a cell below the disclosure threshold.
    """
    stratum_count = len(cuts) + 1
    cell_indices = np.digitize(first_risks, cuts) * stratum_count + np.digitize(second_risks, cuts)
    case_counts, event_counts = (
        np.bincount(cell_indices, weights, stratum_count**2).reshape(stratum_count, stratum_count)
        for weights in (None, observed)
    )
    return case_counts.astype(np.int64), np.where(
        case_counts >= MIN_CELL_SIZE, event_counts / np.maximum(case_counts, 1), np.nan
    )


def compute_rate_limits(case_counts: IntArray, rates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the Clopper-Pearson 95% limits of `rates`, which are NaN where a rate is."""
    event_counts = np.round(case_counts * rates)
    non_event_counts = case_counts - event_counts
    return (
        np.where(event_counts == 0, 0, betaincinv(event_counts, non_event_counts + 1, 0.025)),
        np.where(non_event_counts == 0, 1, betaincinv(event_counts + 1, non_event_counts, 0.975)),
    )


def count_misclassified_cases(
    case_counts: IntArray, rates: FloatArray, cuts: Sequence[float]
) -> list[tuple[int, int]]:
    """Return (underestimated count, overestimated count) for each of the two models.

    A cell counts only if its rate's whole interval is outside the model's stratum.
    """
    low, high = compute_rate_limits(case_counts, rates)
    bounds = np.array([0, *cuts, 1])
    return [
        (case_counts[low > bounds[strata + 1]].sum(), case_counts[high < bounds[strata]].sum())
        for strata in np.indices(case_counts.shape)
    ]


def _build_shift_cell(case_count: int, rate: float, low: float, high: float) -> Cell:
    if np.isnan(rate):
        return Cell(f"(<{MIN_CELL_SIZE})" if case_count else UNDEFINED)
    return Cell(
        f"{format_percent(rate)} of {format_count(case_count)}",
        detail=f"({format_percent(low)} to {format_percent(high)})",
    )
