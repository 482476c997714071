"""Descriptive analyses of the cohort: baseline characteristics and variable correlations."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import stats

from monitoring.documents.blocks import Block, Cell, Table, Text
from monitoring.documents.charts.theme import build_chart_block
from monitoring.documents.formatters import (
    UNDEFINED,
    format_count,
    format_number,
    format_p_value,
    format_percent,
)
from monitoring.domain.cohort import BoolArray
from monitoring.models.preprocessing import Preprocessor
from monitoring.study import sampling, splits
from monitoring.study.analyses.base import Analysis
from monitoring.study.charts.plots import build_correlation_plot
from monitoring.study.dataset import Study
from monitoring.study.design import StudyDesign
from monitoring.study.results import StudyResults
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE

MAX_CORRELATION_ROWS = 50_000
MAX_PLOTTED_VARIABLES = 80


def _list_all_variables(study: Study) -> list[str]:
    return list(dict.fromkeys(name for names in study.variables.values() for name in names))


class BaselineAnalysis(Analysis):
    type: Literal["baseline"] = "baseline"
    title: str = "Baseline characteristics"
    by: Literal["outcome", "era"] = "outcome"

    first_outcome_only = True
    has_outcome_heading = False
    description = (
        "Numbers are medians with their quartiles, compared by Wilcoxon’s rank-sum test or, for "
        "three groups or more, Kruskal and Wallis’s. Counts are compared by Pearson’s χ² test, or "
        "Fisher’s where a 2 × 2 table is sparse. "
        f"Counts from 1 to {MIN_CELL_SIZE - 1} are not shown."
    )

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        if self.by == "era" and not recipe.splits.later_from:
            return 'by = "era" needs splits.later_from'
        return super().get_validation_error(recipe)

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study = results.study
        groups = self._build_group_masks(study, outcome)
        rows: list[Sequence[str | Cell]] = []
        for name in _list_all_variables(study):
            label = ", ".join(
                filter(None, [study.get_variable_label(name), study.dictionary.fields[name].unit])
            )
            rows += _build_variable_rows(
                label, study.get_filled_column(name), groups, study.cases[name].isna().mean()
            )
        for name, spec in study.recipe.outcomes.items():
            if self.by == "era" and spec.kind != "groups":
                target = pd.Series(study.targets[name])
                rows += _build_variable_rows(
                    study.recipe.get_outcome_label(name), target, groups, target.isna().mean()
                )
        sizes = {"All": len(study.cases)} | {name: rows.sum() for name, rows in groups.items()}
        headers = [
            "Variable",
            *(f"{name} (n = {format_count(case_count)})" for name, case_count in sizes.items()),
        ]
        caption = (
            "The cases, by "
            f"{'era' if self.by == 'era' else study.recipe.get_outcome_label(outcome).lower()}"
        )
        yield Table.from_rows(caption, [*headers, "p", "Blank"], rows)

    def _build_group_masks(self, study: Study, outcome: str) -> dict[str, BoolArray]:
        if self.by == "era":
            is_later_era = splits.get_later_era_mask(study)
            return {"Earlier": ~is_later_era, "Later": is_later_era}
        spec, target = study.recipe.outcomes[outcome], study.targets[outcome]
        if spec.is_quantity:
            median = np.nanmedian(target)
            return {f"Up to {median:g}": target <= median, f"Over {median:g}": target > median}
        return {name: target == index for index, name in enumerate(spec.groups or ("No", "Yes"))}


def _build_variable_rows(
    label: str, column: pd.Series, group_masks: dict[str, BoolArray], missing_fraction: float
) -> Sequence[Sequence[str | Cell]]:
    group_samples = [column[mask].dropna() for mask in group_masks.values()]
    displayed_samples = [column.dropna(), *group_samples]
    missing_text = format_percent(missing_fraction)
    non_empty_samples = [sample for sample in group_samples if len(sample)]
    is_number = pd.api.types.is_numeric_dtype(column)
    if is_number and not displayed_samples[0].isin((0, 1)).all():
        return [
            [
                label,
                *map(_format_quartiles, displayed_samples),
                format_p_value(compute_rank_test_p_value(non_empty_samples)),
                missing_text,
            ]
        ]
    counts = pd.concat(
        [sample.value_counts(sort=False) for sample in displayed_samples], axis=1
    ).fillna(0)
    p = format_p_value(compute_contingency_p_value(counts.to_numpy()[:, 1:]))

    def format_level_cells(level: object) -> list[str]:
        total_cell, *group_cells = map(
            _format_count_and_percent, counts.loc[level], map(len, displayed_samples), strict=False
        )
        # Suppress the total too, because a suppressed count could be derived from it.
        return [UNDEFINED if f"<{MIN_CELL_SIZE}" in group_cells else total_cell, *group_cells]

    frequent_levels = counts.index[counts.iloc[:, 0] >= MIN_CELL_SIZE]
    if is_number:
        return [[label, *format_level_cells(1), p, missing_text]] if 1 in frequent_levels else []
    level_rows = [
        [f"\u2003{level}", *format_level_cells(level), "", ""] for level in frequent_levels
    ]
    return [[label, *[""] * len(displayed_samples), p, missing_text], *level_rows]


def compute_rank_test_p_value(samples: list[pd.Series]) -> float:
    if len(samples) < 2 or pd.concat(samples).nunique() < 2:
        return np.nan
    return float((stats.mannwhitneyu if len(samples) == 2 else stats.kruskal)(*samples).pvalue)


def compute_contingency_p_value(counts: np.ndarray) -> float:
    counts = counts[counts.any(1)][:, counts.any(0)]
    if min(counts.shape) < 2:
        return np.nan
    test = stats.chi2_contingency(counts, correction=False)
    is_sparse = counts.shape == (2, 2) and test.expected_freq.min() < 5
    return float((stats.fisher_exact(counts) if is_sparse else test).pvalue)


def _format_quartiles(values: pd.Series) -> str | Cell:
    if len(values) < MIN_CELL_SIZE:
        return UNDEFINED
    quartiles = values.quantile([0.5, 0.25, 0.75])
    median, low, high = (format_number(x, 0) if abs(x) >= 100 else f"{x:.3g}" for x in quartiles)
    return Cell(median, detail=f"({low} to {high})")


def _format_count_and_percent(case_count: float, total: int) -> str:
    if 0 < case_count < MIN_CELL_SIZE:
        return f"<{MIN_CELL_SIZE}"
    return (
        f"{format_count(case_count)} ({format_percent(case_count / total)})" if total else UNDEFINED
    )


class CorrelationAnalysis(Analysis):
    type: Literal["correlation"] = "correlation"
    title: str = "Correlation between variables"
    variables: str | None = None
    limit: float = Field(default=0.7, gt=0, lt=1)

    first_outcome_only = True
    has_outcome_heading = False
    description = (
        "Pearson’s r in the training cases. For a category, it is that of its closest level."
    )

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        return (
            super().get_validation_error(recipe)
            if recipe.variables
            else "it needs a set of [variables]"
        )

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        study = results.study
        names = study.variables[self.variables] if self.variables else _list_all_variables(study)
        rows = sampling.sample_rows(
            results.get_training_rows(outcome), MAX_CORRELATION_ROWS, study.recipe.seed
        )
        cases = study.cases[names].iloc[rows]
        preprocessor = Preprocessor.fit(cases, names, study.dictionary)
        with np.errstate(all="ignore"):
            r = np.atleast_2d(np.nan_to_num(np.corrcoef(preprocessor.transform(cases).T)))
        spans = preprocessor.column_slices.values()
        labels = list(map(study.get_variable_label, names))
        strongest_correlations = np.array(
            [[max(r[a, b].flat, key=abs, default=0) for b in spans] for a in spans]
        )
        np.fill_diagonal(strongest_correlations, 1)
        pairs = sorted(
            np.argwhere(np.triu(abs(strongest_correlations), 1) > self.limit),
            key=lambda index_pair: -abs(strongest_correlations[*index_pair]),
        )
        if pairs:
            caption = (
                f"Pairs beyond {self.limit:g}. They share importance, and unsettle coefficients"
            )
            cells = [
                [labels[a], labels[b], format_number(strongest_correlations[a, b])]
                for a, b in pairs
            ]
            yield Table.from_rows(
                caption, ["Variable", "Variable", "r"], cells, text_column_count=2
            )
        else:
            yield Text(f"No pair of variables has a correlation beyond {self.limit:g}.")
        if 1 < len(names) <= MAX_PLOTTED_VARIABLES:
            caption = "The correlation of each pair of variables."
            yield build_chart_block(build_correlation_plot(strongest_correlations, labels), caption)
