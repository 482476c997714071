"""Runs a complete study. A rerun resumes from the checkpoints."""

from pathlib import Path

from monitoring.documents.blocks import Block
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.workers import WorkerPool, open_worker_pool
from monitoring.study import outputs, splits
from monitoring.study.analyses.base import Analysis
from monitoring.study.checkpoints import CheckpointStore
from monitoring.study.dataset import Study
from monitoring.study.fitting import ModelFitter
from monitoring.study.recipe import Recipe
from monitoring.study.report import write_report
from monitoring.study.results import FitResults, StudyResults


def run_study(
    study: Study[Recipe],
    output_directory: Path,
    worker_count: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> StudyResults:
    """Run `study` and write report.html, results.json and models/ in `output_directory`."""
    recipe, checkpoint_directory = study.recipe, output_directory / "checkpoints"
    checkpoint_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    fitter = ModelFitter(study, CheckpointStore(checkpoint_directory))
    with open_worker_pool(fitter, worker_count, progress) as worker_pool:
        fits = fit_all_models(worker_pool)
        analysis_jobs = [
            (analysis, name)
            for analysis in recipe.list_analyses()
            for name in analysis.get_applicable_outcomes(recipe)
        ]
        blocks = worker_pool.map_jobs(
            _run_analysis, [(fits, *step) for step in analysis_jobs], "Analysing"
        )
        save_jobs = [(fits, output_directory, outcome) for outcome in recipe.outcomes]
        worker_pool.map_jobs(outputs.save_models, save_jobs, "Saving models")
    results = StudyResults(fitter, fits)
    outputs.write_results_json(results, output_directory / "results.json")
    write_report(
        results,
        recipe,
        list(zip(analysis_jobs, blocks, strict=True)),
        output_directory / "report.html",
    )
    return results


def fit_all_models(worker_pool: WorkerPool[ModelFitter]) -> FitResults:
    recipe = worker_pool.state.study.recipe
    split_numbers = dict.fromkeys(
        [
            splits.get_final_split_number(recipe.splits),
            *splits.get_resampled_split_numbers(recipe.splits),
        ]
    )
    jobs = [
        (outcome, number, model)
        for number in split_numbers
        for outcome in recipe.outcomes
        for model in recipe.get_model_names(outcome)
    ]
    return dict(
        zip(jobs, worker_pool.map_jobs(ModelFitter.fit_model, jobs, "Fitting models"), strict=True)
    )


def _run_analysis(
    fitter: ModelFitter, fits: FitResults, analysis: Analysis, outcome: str
) -> list[Block]:
    return list(analysis.generate_blocks(StudyResults(fitter, fits), outcome))
