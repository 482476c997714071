"""Writes a study's report: one self-contained HTML page with no row-level data."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import numpy as np

from monitoring.documents.blocks import (
    Block,
    Bullets,
    FlowBox,
    FlowChart,
    Report,
    Section,
    Table,
    Text,
)
from monitoring.documents.formatters import (
    format_count,
    format_date,
    format_percent,
)
from monitoring.documents.html import render_html
from monitoring.domain.cohort import DATE
from monitoring.domain.files import write_atomically
from monitoring.study import splits
from monitoring.study.analyses.base import Analysis
from monitoring.study.answers import generate_answer_blocks
from monitoring.study.conclusions import build_conclusions_section
from monitoring.study.dataset import Study
from monitoring.study.design import StudyDesign
from monitoring.study.outputs import get_model_path
from monitoring.study.questions import Question
from monitoring.study.recipe import Recipe
from monitoring.study.results import StudyResults

AnalysisOutputs = Sequence[tuple[tuple[Analysis, str], list[Block]]]

SIMULATED_DATA_WARNING = (
    "Simulated data. The patients and hospitals are invented. Draw no clinical conclusion from "
    "them."
)
QUICK_RUN_WARNING = (
    "A quick run, with fewer cases, splits, settings and resamples than the recipe asks for. It "
    "tries the recipe out, and is not for choosing a model."
)
ANSWERS_DESCRIPTION = (
    "Brackets hold 95% intervals. Where a question is about several models, the best stands for "
    "them. “No clear difference” means that the interval includes 0, or that two fairness "
    "intervals overlap: it does not show that the models are equal."
)
METHOD_NOTES = (
    "Imputation, scaling, selection and tuning happen inside the training cases, and never use the "
    "outcome of a test case.",
    "Conclusions rest on paired intervals, which adding resamples or splits cannot shrink to "
    "nothing.",
)
MODEL_FILES_DESCRIPTION = (
    "These files are beside this report. Support-vector and nearest-neighbour models hold their "
    "training rows, so guard those as you would the data. To register a model, give its name and "
    "its outcome in the workspace. Under the name of a live model it is a candidate, and waits for "
    "approval. Under a new name it is monitored at once."
)


def write_report(
    results: StudyResults, recipe: Recipe, analysis_outputs: AnalysisOutputs, path: Path
) -> None:
    write_atomically(path, render_html(build_report(results, recipe, analysis_outputs)))


def build_report(
    results: StudyResults, recipe: Recipe, analysis_outputs: AnalysisOutputs
) -> Report:
    study = results.study
    sections = [
        Section("", list(_generate_introduction(study))),
        *_generate_answers_section(results, recipe.questions),
        build_conclusions_section(results),
        Section("Cohort", [_build_flow_chart(results), _build_outcomes_table(study)]),
        *_generate_analysis_sections(recipe, analysis_outputs),
        _build_method_section(study),
        _build_models_section(results),
    ]
    return Report(
        title=recipe.title,
        eyebrow="Study",
        subtitle="Model comparison",
        footer=f"Riskwatch {version('riskwatch')} · seed {recipe.seed} · values in results.json",
        simulated=not study.source,
        sections=sections,
    )


def _generate_introduction(study: Study) -> Iterator[Text]:
    if study.recipe.question:
        yield Text(study.recipe.question)
    if not study.source:
        yield Text(SIMULATED_DATA_WARNING, "warning")
    if study.is_quick:
        yield Text(QUICK_RUN_WARNING, "warning")


def _generate_answers_section(
    results: StudyResults, questions: Sequence[Question]
) -> Iterator[Section]:
    if questions:
        blocks = [
            block for question in questions for block in generate_answer_blocks(results, question)
        ]
        evaluation = results.build_evaluations(next(iter(results.recipe.outcomes)))[0]
        note = Text(f"Tested on {evaluation.title}. {ANSWERS_DESCRIPTION}", "note")
        yield Section("Answers", [*blocks, note])


def _generate_analysis_sections(
    recipe: StudyDesign, analysis_outputs: AnalysisOutputs
) -> Iterator[Section]:
    for analysis, outputs in groupby(analysis_outputs, key=lambda output: output[0][0]):
        blocks: list[Block] = [Text(analysis.description, "note")] if analysis.description else []
        for (_, outcome), outcome_blocks in outputs:
            if len(recipe.outcomes) > 1 and analysis.has_outcome_heading:
                blocks.append(Text(recipe.get_outcome_label(outcome), "heading"))
            blocks += outcome_blocks
        yield Section(analysis.title, blocks)


def _build_method_section(study: Study) -> Section:
    recipe = study.recipe
    notes = Bullets([*METHOD_NOTES, *recipe.departures, *_generate_subsampling_notes(study)])
    if recipe.paper:
        return Section(
            "Departures from the paper", [Text(f"This study follows {recipe.paper}"), notes]
        )
    return Section("Notes on the method", [notes])


def _build_models_section(results: StudyResults) -> Section:
    recipe = results.recipe
    first_outcome = next(iter(recipe.outcomes))
    best_model = results.build_evaluations(first_outcome)[0].rank_models()[0]
    model_path = get_model_path(recipe, first_outcome, best_model)
    command = f"riskwatch models add {model_path} --name NAME --outcome OUTCOME"
    if DATE not in results.study.cases:
        command += " --trained-to DATE"
    tables = [_build_models_table(results, outcome) for outcome in recipe.outcomes]
    return Section("Models", [Text(MODEL_FILES_DESCRIPTION), Text(command, "code"), *tables])


def _build_flow_chart(results: StudyResults) -> FlowChart:
    study = results.study
    excluded_count = sum(study.exclusion_counts.values())
    source = study.source or "the simulated cohort"
    reasons = [f"{reason}: {count:,}" for reason, count in study.exclusion_counts.items()]
    return FlowChart(
        FlowBox(f"{len(study.cases) + excluded_count:,} rows in {source}"),
        FlowBox(f"{excluded_count:,} excluded", reasons) if reasons else None,
        FlowBox(f"{len(study.cases):,} cases in the study"),
        _build_flow_chart_arms(results, next(iter(study.recipe.outcomes))),
    )


def _build_flow_chart_arms(results: StudyResults, outcome: str) -> list[FlowBox]:
    spec, is_later_era = results.recipe.splits, splits.get_later_era_mask(results.study)
    resampling_lines = []
    if split_numbers := splits.get_resampled_split_numbers(spec):
        split = results.fitter.get_split(outcome, 0)
        resampling_lines = [
            f"In each of {len(split_numbers)} {'folds' if spec.folds else 'random splits'}",
            f"about {format_count(len(split.train))} train and {format_count(len(split.test))} "
            "test",
        ]
    if not spec.later_from:
        return [FlowBox(resampling_lines[0], resampling_lines[1:])]
    start_date_text = format_date(spec.later_from)
    return [
        FlowBox(
            f"Before {start_date_text}",
            [f"{format_count((~is_later_era).sum())} for development", *resampling_lines],
        ),
        FlowBox(
            f"From {start_date_text}", [f"{format_count(is_later_era.sum())} for testing only"]
        ),
    ]


def _build_outcomes_table(study: Study) -> Table:
    rows = []
    for name, spec in study.recipe.outcomes.items():
        is_observed = ~np.isnan(study.targets[name])
        values = study.targets[name][is_observed]
        if spec.is_event:
            summary = f"{format_count(values.sum())} events ({format_percent(values.mean(), 2)})"
        elif spec.is_quantity:
            median, low, high = np.percentile(values, [50, 25, 75])
            summary = f"median {median:g}, quartiles {low:g} and {high:g}"
        else:
            summary = ", ".join(
                f"{group} {format_count((values == i).sum())}"
                for i, group in enumerate(spec.groups)
            )
        unscored_count = (is_observed & ~study.scorable_masks[name]).sum()
        rows.append(
            [
                study.recipe.get_outcome_label(name),
                summary,
                *map(format_count, (len(values), (~is_observed).sum(), unscored_count)),
            ]
        )
    headers = [
        "Outcome",
        "Observed",
        "Cases",
        "Unknown or not eligible",
        "Not tested: a score is missing",
    ]
    return Table.from_rows("Outcomes", headers, rows, text_column_count=2)


def _generate_subsampling_notes(study: Study) -> Iterator[str]:
    """Yield notes on subsampling and shared tuning.

    They are generated from the settings, not written in the recipe, so that they stay correct when
    the recipe is edited.
    """
    tuning, max_training_rows = study.recipe.tuning, study.recipe.splits.training_rows
    if max_training_rows and max_training_rows < len(study.cases):
        yield (
            f"To save time, each learner is fitted on at most {max_training_rows:,} of its "
            "training cases. For "
            "a yes-or-no outcome, up to half are events, and weights restore the true rate. Every "
            "test case is used. Fewer cases cost trees more than they cost a regression, so remove "
            "training_rows from the recipe before choosing between the two."
        )
    if tuning.search != "none" and tuning.rows and tuning.rows < len(study.cases):
        yield (
            f"To save time, each search for settings uses at most {tuning.rows:,} training cases, "
            "of which up to half are events."
        )
    if (
        tuning.search != "none"
        and tuning.reserve
        and splits.get_resampled_split_numbers(study.recipe.splits)
    ):
        yield (
            f"{tuning.reserve:.0%} of the cases are for training in every split. One search on "
            "them serves all the splits, and sees no test case."
        )


def _build_models_table(results: StudyResults, outcome: str) -> Table:
    rows = []
    for name in results.recipe.get_model_names(outcome):
        fit, spec = results.get_final_fit(outcome, name), results.recipe.models[name]
        variables = format_count(len(fit.variables)) if spec.learner else ""
        if spec.select:
            variables += ": " + "; ".join(map(results.study.get_variable_label, fit.variables))
        settings = ", ".join(f"{key} = {value}" for key, value in fit.params.items())
        rows.append(
            [
                name,
                get_model_path(results.recipe, outcome, name),
                settings or "the defaults",
                variables,
            ]
        )
    headers = ["Model", "File", "Settings", "Variables"]
    return Table.from_rows(
        results.recipe.get_outcome_label(outcome),
        headers,
        rows,
        text_column_count=4,
        is_collapsed=True,
    )
