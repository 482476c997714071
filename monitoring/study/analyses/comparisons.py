"""Pairwise model comparisons: paired intervals, and the tests used in the source papers."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import stats

from monitoring import metrics
from monitoring.documents.blocks import Block, Cell, Highlight, Table, Text
from monitoring.documents.formatters import (
    UNDEFINED,
    format_count,
    format_number,
    format_p_value,
    format_signed,
)
from monitoring.domain.cohort import FloatArray
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.study.analyses.base import Analysis, ModelAnalysis
from monitoring.study.design import match_names
from monitoring.study.model_metrics import orient_metric_values
from monitoring.study.results import StudyResults
from monitoring.study.specs import NameTuple
from monitoring.study.statistics import (
    Interval,
    classify_gain,
    compute_bonferroni_tests,
    compute_repeated_measures_anova,
    get_decimal_places,
    is_negligible,
)


class DifferencesAnalysis(Analysis):
    type: Literal["differences"] = "differences"
    title: str = "Paired differences"
    pairs: tuple[tuple[str, str], ...] = Field(min_length=1)  # (pattern, reference model)

    description = (
        "Both models are judged on the same cases. A gain above 0 favours the first, whichever "
        "way the metric runs. Clear gains are blue and clear losses amber: their 95% intervals "
        "leave out 0. The verdict goes by the first metric. "
        "The intervals are not widened for their number."
    )

    def get_model_patterns(self) -> Sequence[str]:
        return [name for pair in self.pairs for name in pair]

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        models = results.recipe.get_model_names(outcome)
        for evaluation in results.build_evaluations(outcome):
            metric_names = evaluation.paired_metrics[:3]
            pairs = [
                (model, reference_model)
                for pattern, reference_pattern in self.pairs
                for reference_model in evaluation.rank_models(
                    match_names([reference_pattern], models)
                )[:1]
                for model in match_names([pattern], models)
                if model != reference_model
            ]
            gains = [
                [evaluation.compute_gain(*pair, name) for name in metric_names] for pair in pairs
            ]
            decimal_places = [
                get_decimal_places(METRIC_SPECS[name].precision + 1, metric_gains)
                for name, metric_gains in zip(metric_names, zip(*gains, strict=True), strict=False)
            ]
            yield Table.from_rows(
                f"Tested on {evaluation.title}",
                [
                    "Model",
                    "Against",
                    "Verdict",
                    *(f"Gain: {METRIC_SPECS[name].label}" for name in metric_names),
                ],
                [
                    [
                        *pair,
                        ", but ".join(
                            filter(
                                None,
                                [
                                    classify_gain(row[0]),
                                    evaluation.describe_secondary_verdict(*pair),
                                ],
                            )
                        ),
                        *(
                            Cell.from_interval(gain, precision, _get_gain_highlight(gain))
                            for gain, precision in zip(row, decimal_places, strict=True)
                        ),
                    ]
                    for pair, row in zip(pairs, gains, strict=True)
                ],
                text_column_count=3,
            )


def _get_gain_highlight(gain: Interval) -> Highlight:
    return "best" if gain.low > 0 else "flagged" if gain.high < 0 else ""


class DeLongAnalysis(ModelAnalysis):
    type: Literal["delong"] = "delong"
    title: str = "DeLong’s tests"
    control: str

    outcome_kinds = ("binary",)

    def get_model_patterns(self) -> Sequence[str]:
        return [*self.models, self.control]

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        control = match_names([self.control], results.recipe.get_model_names(outcome))[0]
        observed = results.get_observed_outcomes(outcome)
        control_predictions = results.load_predictions(outcome, control)
        rows: list[list[str | Cell]] = []
        for model in self.select_models(results.recipe, outcome):
            if model != control:
                test = metrics.delong_test(
                    observed, results.load_predictions(outcome, model), control_predictions
                )
                difference_cell = Cell.from_interval((test.difference, test.low, test.high), 3)
                rows.append(
                    [model, difference_cell, format_number(test.z), format_p_value(test.p_value)]
                )
        caption = (
            f"AUC less that of {control}, "
            f"on {results.held_out_description} ({format_count(observed.sum())} events)"
        )
        yield Table.from_rows(caption, ["Model", "Difference (95% interval)", "z", "p"], rows)


class PaperTestsAnalysis(ModelAnalysis):
    type: Literal["paper-tests"] = "paper-tests"
    title: str = "The paper’s tests"
    tests: tuple[Literal["shapiro", "anova", "bonferroni", "dunnett", "paired"], ...] = ("paired",)
    best_of: NameTuple = ()  # overrides `models`: the best match of each pattern
    control: str | None = None  # default: the best model
    metrics: NameTuple = ()  # default: the primary metric

    def get_model_patterns(self) -> Sequence[str]:
        return [*self.models, *self.best_of, *filter(None, [self.control])]

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        evaluation = results.build_evaluations(outcome)[0]
        available_models = results.recipe.get_model_names(outcome)
        models = [
            evaluation.rank_models(match_names([pattern], available_models))[0]
            for pattern in self.best_of
        ]
        models = models or self.select_models(results.recipe, outcome)
        control = evaluation.rank_models(
            match_names([self.control], available_models) if self.control else models
        )[0]
        models = list(dict.fromkeys([control, *models]))
        unit = "resamples" if evaluation.test_train_ratio is None else "splits"
        if outcome == self.get_applicable_outcomes(results.recipe)[0]:
            yield Text(
                f"Shown as the paper ran them, and not used for any conclusion. These tests take "
                f"{unit} of the same cases for independent samples, so their p-values shrink as "
                f"{unit} are added.",
                "warning",
            )
        for metric in [
            name for name in self.metrics if name in evaluation.metrics
        ] or evaluation.metrics[:1]:
            draws = np.array([evaluation.draws[model][metric] for model in models])
            draws = draws[:, np.isfinite(draws).all(0)]
            if len(models) < 2 or draws.shape[1] < 3:
                yield Text(
                    f"There are too few models or usable {unit} to test "
                    f"{METRIC_SPECS[metric].label}."
                )
                continue
            caption_suffix = f"{METRIC_SPECS[metric].label} over {draws.shape[1]:,} {unit}"
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # identical models give NaN, shown as a dash
                tables = [
                    _TEST_TABLE_BUILDERS[test](models, draws, metric, caption_suffix)
                    for test in self.tests
                ]
            yield from tables


def _format_test_cells(
    metric: str, values: FloatArray, reference_values: FloatArray, test_cells: Sequence[str]
) -> list[str]:
    """Return the mean difference and `test_cells`, which are omitted if the models are equal."""
    difference = (values - reference_values).mean()
    if is_negligible(difference, reference_values):
        return ["equal", *[UNDEFINED] * len(test_cells)]
    decimal_places = get_decimal_places(METRIC_SPECS[metric].precision, [[difference]])
    return [format_signed(difference, decimal_places), *test_cells]


def _build_shapiro_table(
    models: Sequence[str], draws: FloatArray, metric: str, caption_suffix: str
) -> Table:
    tests = zip(models, map(stats.shapiro, draws), strict=True)
    rows = [
        [model, format_number(test.statistic, 4), format_p_value(test.pvalue)]
        for model, test in tests
    ]
    return Table.from_rows(
        f"Shapiro-Wilk test of normality: {caption_suffix}",
        ["Model", "W", "p"],
        rows,
        is_collapsed=True,
    )


def _build_anova_table(
    models: Sequence[str], draws: FloatArray, metric: str, caption_suffix: str
) -> Table:
    test = compute_repeated_measures_anova(draws)
    row = [
        "Model",
        format_number(test.f, 1),
        f"{test.between_df} and {test.within_df:,}",
        format_p_value(test.p_value),
    ]
    return Table.from_rows(
        f"Repeated-measures ANOVA: {caption_suffix}",
        ["Effect", "F", "Degrees of freedom", "p"],
        [row],
        is_collapsed=True,
    )


def _build_bonferroni_table(
    models: Sequence[str], draws: FloatArray, metric: str, caption_suffix: str
) -> Table:
    rows = [
        [
            models[index],
            models[reference_index],
            *_format_test_cells(
                metric,
                draws[index],
                draws[reference_index],
                [format_number(t, 1), format_p_value(p_value)],
            ),
        ]
        for index, reference_index, t, p_value in compute_bonferroni_tests(draws)
    ]
    headers = ["Model", "Against", "Difference", "t", "Adjusted p"]
    return Table.from_rows(
        f"Paired t-tests with Bonferroni’s correction: {caption_suffix}",
        headers,
        rows,
        2,
        is_collapsed=True,
    )


def _build_dunnett_table(
    models: Sequence[str], draws: FloatArray, metric: str, caption_suffix: str
) -> Table:
    test = stats.dunnett(*draws[1:], control=draws[0], rng=0)
    limits = test.confidence_interval()
    differences = list(
        zip(draws[1:].mean(1) - draws[0].mean(), limits.low, limits.high, strict=True)
    )
    decimal_places = get_decimal_places(METRIC_SPECS[metric].precision, differences)
    rows: list[list[str | Cell]] = [
        [model, Cell.from_interval(difference, decimal_places), format_p_value(p)]
        for model, difference, p in zip(models[1:], differences, test.pvalue, strict=True)
    ]
    headers = ["Model", "Difference (95% family-wise interval)", "p"]
    return Table.from_rows(f"Dunnett’s test against {models[0]}: {caption_suffix}", headers, rows)


def _build_paired_test_table(
    models: Sequence[str], draws: FloatArray, metric: str, caption_suffix: str
) -> Table:
    rows = []
    for model, values in zip(models[1:], draws[1:], strict=True):
        test = stats.ttest_rel(
            orient_metric_values(metric, draws[0]),
            orient_metric_values(metric, values),
            alternative="greater",
        )
        two_tailed_p = 2 * stats.t.sf(abs(test.statistic), test.df)
        p_value_cells = [format_p_value(test.pvalue), format_p_value(two_tailed_p)]
        rows.append([model, *_format_test_cells(metric, values, draws[0], p_value_cells)])
    headers = ["Model", "Difference", "p that it is worse, one-tailed", "p, two-tailed"]
    return Table.from_rows(
        f"Paired t-tests against {models[0]}: {caption_suffix}", headers, rows, is_collapsed=True
    )


_TEST_TABLE_BUILDERS = {
    "shapiro": _build_shapiro_table,
    "anova": _build_anova_table,
    "bonferroni": _build_bonferroni_table,
    "dunnett": _build_dunnett_table,
    "paired": _build_paired_test_table,
}
