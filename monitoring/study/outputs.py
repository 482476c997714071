"""Writes a study's machine-readable outputs: results.json and registrable model files."""

import json
import re
from math import nan
from pathlib import Path

import pandas as pd

from monitoring.domain.cohort import DATE
from monitoring.domain.files import write_atomically
from monitoring.metrics.estimates import to_finite_or_none
from monitoring.models import serialisation
from monitoring.models.estimators.prepared import DerivedFeatureModel
from monitoring.study.design import StudyDesign
from monitoring.study.fairness import compute_disparities
from monitoring.study.fitting import ModelFitter
from monitoring.study.results import FitResults, StudyResults
from monitoring.study.statistics import Interval


def get_model_path(recipe: StudyDesign, outcome: str, model: str) -> str:
    """Return the model file's path relative to the output directory.

    Names whose slugs collide get a numeric suffix.
    """

    def make_unique_slug(name: str, all_names: list[str]) -> str:
        slugs = {
            other_name: re.sub(r"[^a-z0-9]+", "-", other_name.lower()).strip("-")[:80]
            for other_name in all_names
        }
        colliding_names = [
            other_name for other_name in all_names if slugs[other_name] == slugs[name]
        ]
        return (
            slugs[name]
            if slugs[name] and len(colliding_names) == 1
            else f"{slugs[name]}_{colliding_names.index(name) + 1}"
        )

    outcome_slug = make_unique_slug(outcome, list(recipe.outcomes))
    return f"models/{outcome_slug}/{make_unique_slug(model, list(recipe.models))}.json"


def save_models(
    fitter: ModelFitter, fits: FitResults, output_directory: Path, outcome: str
) -> None:
    results, study = StudyResults(fitter, fits), fitter.study
    training_dates = (
        study.cases[DATE].iloc[results.get_training_rows(outcome)].dropna()
        if DATE in study.cases
        else pd.Series()
    )
    run_description = "a quick run of the study" if study.is_quick else "the study"
    origin = f"{run_description} “{study.recipe.title}” on {study.source or 'simulated data'}"
    for name in study.recipe.get_model_names(outcome):
        spec = study.recipe.models[name]
        has_training_period = len(training_dates) and (
            spec.learner or (spec.score and spec.calibrate)
        )
        serialisation.save_model_file(
            DerivedFeatureModel.from_model(
                results.load_final_model(outcome, name), study.preparation, study.get_variable_label
            ),
            output_directory / get_model_path(study.recipe, outcome, name),
            trained_from=training_dates.min().date() if has_training_period else None,
            trained_to=training_dates.max().date() if has_training_period else None,
            notes=f"{name}, from {origin}.",
        )


def write_results_json(results: StudyResults, path: Path) -> None:
    def serialise_interval(interval: Interval, prefix: str = "") -> dict[str, float | None]:
        return {
            prefix + name: to_finite_or_none(value) for name, value in interval._asdict().items()
        }

    rows = []
    for outcome in results.recipe.outcomes:
        fairness = compute_disparities(results, outcome)
        for evaluation in results.build_evaluations(outcome):
            best_model = evaluation.rank_models()[0]
            for model, estimates in evaluation.estimates.items():
                metric_results = {
                    metric: (estimate, evaluation.compute_gain(model, best_model, metric))
                    for metric, estimate in estimates.items()
                }
                # pop(), because the fairness ratios apply only to the first evaluation.
                for name, disparity in fairness.pop(model, {}).items():
                    metric_results |= {
                        f"{ratio_name}:{name}": (estimate, Interval(nan))
                        for ratio_name, estimate in disparity.ratios.items()
                    }
                key_columns = {"outcome": outcome, "tested_on": evaluation.title, "model": model}
                rows += [
                    {
                        **key_columns,
                        "metric": metric,
                        **serialise_interval(estimate),
                        "best": best_model,
                        **serialise_interval(gain, "gain_"),
                    }
                    for metric, (estimate, gain) in metric_results.items()
                ]
    write_atomically(path, json.dumps(rows, indent=1).encode())
