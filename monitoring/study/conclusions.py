"""The report's conclusions: the best model for each outcome, and what qualifies it."""

from collections.abc import Iterator
from dataclasses import replace

from monitoring.documents.blocks import Cell, Section, Table, Text
from monitoring.documents.formatters import format_interval
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.scores import SCORES
from monitoring.study.answers import format_gain
from monitoring.study.fairness import FOUR_FIFTHS_THRESHOLD, PARITY_LABELS, compute_disparities
from monitoring.study.results import StudyResults
from monitoring.study.statistics import classify_gain

CONCLUSIONS_DESCRIPTION = (
    "A model is clearly worse than the best when the 95% interval of their paired difference "
    "leaves out 0. Among the rest, the simplest is a sound choice, unless it is marked as worse on "
    "a second metric. The best of many models owes something to luck, so expect a little less of "
    "it on new cases."
)


def build_conclusions_section(results: StudyResults) -> Section:
    warnings = list(_generate_score_warnings(results))
    for outcome in results.recipe.outcomes:
        warnings += _generate_secondary_metric_warnings(results, outcome)
        warnings += _generate_fairness_warnings(results, outcome)
    return Section(
        "Conclusions",
        [
            Text(CONCLUSIONS_DESCRIPTION),
            _build_conclusions_table(results),
            *(Text(warning, "warning") for warning in warnings),
        ],
    )


def _build_conclusions_table(results: StudyResults) -> Table:
    rows: list[list[str | Cell]] = []
    for outcome in results.recipe.outcomes:
        for evaluation in results.build_evaluations(outcome):
            (best_model, *other_models), metric = evaluation.rank_models(), evaluation.metrics[0]
            comparable_models = [
                f"{model} (but {secondary_verdict})"
                if (secondary_verdict := evaluation.describe_secondary_verdict(model, best_model))
                else model
                for model in other_models
                if classify_gain(evaluation.compute_gain(model, best_model, metric)) != "worse"
            ]
            estimate_cell = Cell.from_interval(
                evaluation.estimates[best_model][metric], METRIC_SPECS[metric].precision
            )
            label = results.recipe.get_outcome_label(outcome)
            comparable_text = "; ".join(comparable_models) or "None"
            rows.append(
                [
                    label,
                    evaluation.title,
                    best_model,
                    comparable_text,
                    replace(
                        estimate_cell, text=f"{METRIC_SPECS[metric].label} {estimate_cell.text}"
                    ),
                ]
            )
    headers = ["Outcome", "Tested on", "Best model", "Not clearly worse", "The best’s figure"]
    return Table.from_rows("The best model for each outcome", headers, rows, text_column_count=4)


def _generate_score_warnings(results: StudyResults) -> Iterator[str]:
    study = results.study
    scores = {name: spec.score for name, spec in results.recipe.models.items() if spec.score}
    scores |= {SCORES[name].title: name for name in study.preparation.scores}
    for name, score in scores.items():
        if unmapped_inputs := study.build_score_model(score).unmapped_inputs:
            yield (
                f"{name} is worked out without {', '.join(unmapped_inputs)}, which count as "
                "normal for everyone. Map those that you have under [cohort.score_inputs]."
            )


def _generate_secondary_metric_warnings(results: StudyResults, outcome: str) -> Iterator[str]:
    """Name every model that clearly beats the best one on the second metric."""
    evaluation = results.build_evaluations(outcome)[0]
    best_model, *other_models = evaluation.rank_models()
    for metric in evaluation.paired_metrics[1:2]:
        gains = {name: evaluation.compute_gain(name, best_model, metric) for name in other_models}
        descriptions = [
            f"“{name}” by {format_gain(metric, gain)}"
            for name, gain in sorted(gains.items(), key=lambda item: -item[1].value)
            if gain.low > 0
        ]
        if descriptions:
            yield (
                f"{results.recipe.get_outcome_label(outcome)}: “{best_model}” has the best "
                f"{METRIC_SPECS[evaluation.metrics[0]].label}, but its "
                f"{METRIC_SPECS[metric].label} is clearly worse than that of "
                f"{'; '.join(descriptions)}."
            )


def _generate_fairness_warnings(results: StudyResults, outcome: str) -> Iterator[str]:
    """Report the best model's disparities, beside those of the other models."""
    best_model = results.build_evaluations(outcome)[0].rank_models()[0]
    disparities = compute_disparities(results, outcome)
    for name, disparity in disparities.get(best_model, {}).items():
        low_ratios = {
            ratio_name: ratio
            for ratio_name, ratio in disparity.ratios.items()
            if ratio.high < FOUR_FIFTHS_THRESHOLD
        }
        if not low_ratios:
            continue
        ratio_texts = (
            f"{PARITY_LABELS[ratio_name].lower()} {format_interval(*ratio)}"
            for ratio_name, ratio in low_ratios.items()
        )
        warning = (
            f"{results.recipe.get_outcome_label(outcome)}: the best model, {best_model}, flags "
            f"patients unevenly by {results.study.get_variable_label(name).lower()}, "
            f"with {' and '.join(ratio_texts)}."
        )
        ratio_name, best_ratio = next(iter(low_ratios.items()))
        lower_ratios = {
            model: ratio
            for model in disparities
            if (ratio := disparities[model][name].ratios[ratio_name]).value < best_ratio.value
        }
        if lower_ratios:
            lowest_model = min(lower_ratios, key=lambda model: lower_ratios[model].value)
            warning += (
                f" The {PARITY_LABELS[ratio_name].lower()} is lower still for {len(lower_ratios)} "
                f"of the other {len(disparities) - 1} models, and lowest for {lowest_model}: "
                f"{format_interval(*lower_ratios[lowest_model])}."
            )
        yield warning
