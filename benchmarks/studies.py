"""Times the recipes, and checks studies on injected effects and on real data.

python -m benchmarks.studies [quick] [truths] [real] [full] [--data DIR] [--out DIR] [--seed N]
"""

import argparse
import json
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import measure_riskwatch
from monitoring.documents.formatters import format_interval
from monitoring.domain.progress import ignore_progress
from monitoring.domain.workers import open_worker_pool
from monitoring.simulator import cohorts
from monitoring.study import catalogue, networks
from monitoring.study.checkpoints import CheckpointStore
from monitoring.study.cohort import build_study
from monitoring.study.fairness import FOUR_FIFTHS_THRESHOLD, PARITY_LABELS, compute_disparities
from monitoring.study.fitting import ModelFitter
from monitoring.study.recipe import Recipe
from monitoring.study.results import StudyResults
from monitoring.study.runner import fit_all_models
from monitoring.study.statistics import classify_gain

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
PARTS = ("quick", "truths", "real", "full")
TableRow = list[object]


def time_study(*arguments: object) -> TableRow:
    usage = measure_riskwatch("study", *arguments, "--workers", 2)
    return [round(usage.wall_seconds), round(usage.cpu_seconds)]


def time_recipes(output_directory: Path, *options: str) -> Iterator[TableRow]:
    yield ["Recipe", "Wall, s", "CPU, s", "Report, kB"]
    for name in catalogue.BUILTIN_RECIPES:
        seconds = time_study(name, "--out", output_directory / name, *options)
        yield [
            f"`{name}`",
            *seconds,
            (output_directory / name / "report.html").stat().st_size // 1000,
        ]


def run_real_data_studies(output_directory: Path, data_directory: Path) -> Iterator[TableRow]:
    if not data_directory.is_dir():
        print(
            f"Skipped the real data: there is no directory {data_directory}; see --data",
            file=sys.stderr,
        )
        return
    yield ["Data", "Model", "Figure (95% interval)", "Gain over the best"]
    for name, file_name, metric in [
        ("stroke-trial", "IST.csv.gz", "cem"),
        ("azpro", "azpro.csv", "r2"),
    ]:
        wall_seconds, cpu_seconds = time_study(
            RECIPE_DIRECTORY / f"{name}.toml",
            data_directory / file_name,
            "--out",
            output_directory / name,
        )
        yield [f"{file_name}: {wall_seconds} s wall, {cpu_seconds} s CPU", "", metric, ""]
        for row in json.loads((output_directory / name / "results.json").read_text()):
            if row["metric"] == metric:
                intervals = (
                    format_interval(
                        row[f"{prefix}value"], row[f"{prefix}low"], row[f"{prefix}high"], 4
                    )
                    for prefix in ("", "gain_")
                )
                yield ["", row["model"], *intervals]


def run_reduced_recipe(
    name: str, models: list[str], output_directory: Path, seed: int, **cohort: Any
) -> StudyResults:
    """Run shipped recipe `name` with only `models` and its first outcome, without tuning."""
    content = tomllib.loads(catalogue.find_recipe(name).read_text(encoding="utf-8"))
    outcome = next(iter(content["outcomes"]))
    content |= {
        "seed": seed,
        "cohort": content["cohort"] | cohort,
        "outcomes": {outcome: content["outcomes"][outcome]},
        "models": {model: content["models"][model] for model in models},
        "tuning": {},
        "questions": [],
        "analyses": [],
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    fitter = ModelFitter(
        build_study(Recipe.from_dict(content, name), output_directory, None),
        CheckpointStore(output_directory),
    )
    with open_worker_pool(fitter, 1, ignore_progress) as worker_pool:
        return StudyResults(fitter, fit_all_models(worker_pool))


def measure_hospital_effects(
    output_directory: Path, seed: int, cohort_count: int = 8
) -> Iterator[TableRow]:
    kinds = ("XGBoost", "XGBoost + hospitals", "Mixed XGBoost")
    baseline_model, one_hot_model, mixed_model = models = [
        f"{kind}, all variables" for kind in kinds
    ]
    for hospital_sd in (0.3, 0):
        study_results = (
            run_reduced_recipe(
                "hospital-effects",
                models,
                output_directory,
                cohort_seed,
                planted={"hospital_sd": hospital_sd},
            )
            for cohort_seed in range(seed, seed + cohort_count)
        )
        evaluations = [result.build_evaluations("death")[0] for result in study_results]
        pairs = [
            (one_hot_model, baseline_model),
            (mixed_model, baseline_model),
            (mixed_model, one_hot_model),
        ]
        for (model, comparator), metric in product(pairs, ("cem", "auc")):
            value, low, high = np.array(
                [evaluation.compute_gain(model, comparator, metric) for evaluation in evaluations]
            ).T
            yield [
                f"Hospital SD {hospital_sd}",
                f"{metric.upper()}: {model} over {comparator}".replace(", all variables", ""),
                f"mean {value.mean():z.4f}, from {value.min():z.4f} to {value.max():z.4f}",
                f"better in {(low > 0).sum()} and worse in {(high < 0).sum()} of {cohort_count} "
                "cohorts",
            ]


def measure_unfairness(
    output_directory: Path, seed: int, cohort_count: int = 20
) -> Iterator[TableRow]:
    model = "Logistic regression"
    for unfairness in (1, 0):
        study_results = (
            run_reduced_recipe(
                "atrial-fibrillation",
                [model],
                output_directory,
                cohort_seed,
                planted={"unfairness": unfairness},
            )
            for cohort_seed in range(seed, seed + cohort_count)
        )
        cohort_disparities = [
            compute_disparities(result, "atrial_fibrillation")[model] for result in study_results
        ]
        for name, ratio in product(cohort_disparities[0], PARITY_LABELS):
            value, _, high = np.array(
                [disparity[name].ratios[ratio] for disparity in cohort_disparities]
            ).T
            yield [
                f"Unfairness {unfairness}",
                f"{PARITY_LABELS[ratio]} by {name}, {model.lower()}",
                f"mean {value.mean():.2f}, SD {value.std(ddof=1):.2f}",
                f"clearly under {FOUR_FIFTHS_THRESHOLD} in {(high < FOUR_FIFTHS_THRESHOLD).sum()} "
                f"of {cohort_count} cohorts",
            ]


def measure_injected_effects(output_directory: Path, seed: int) -> Iterator[TableRow]:
    yield ["Planted", "Measure", "Figure", "Verdict"]
    yield from measure_hospital_effects(output_directory, seed)

    combined_model, preoperative_model = models = ["XGBoost, both", "XGBoost, pre"]
    for signal in (1, 0):
        cohort = {"simulated_rows": 60_000, "planted": {"signal": signal}}
        results = run_reduced_recipe("intraoperative", models, output_directory, seed, **cohort)
        gain = results.build_evaluations("death")[0].compute_gain(
            combined_model, preoperative_model, "auc"
        )
        measure = "AUC for death: both over pre, 60,000 cases"
        yield [f"Theatre signal {signal}", measure, format_interval(*gain, 3), classify_gain(gain)]

    yield from measure_unfairness(output_directory, seed)

    for strength in (1, 0):
        counts = []
        for cohort_seed in range(seed, seed + 10):
            cases, edges = cohorts.network(cohort_seed, strength=strength)
            learned_edges = networks.learn_structure(cases)
            matched_edge_count = len(
                set(map(frozenset, learned_edges)) & set(map(frozenset, edges))
            )
            counts.append(
                [
                    matched_edge_count,
                    len(set(learned_edges) & set(edges)),
                    len(learned_edges) - matched_edge_count,
                ]
            )
        summary = "{:.1f} found, {:.1f} the right way, {:.1f} false".format(*np.mean(counts, 0))
        yield [f"Network of {len(edges)} edges", "Mean of 10 cohorts of 20,000", summary, ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, help="a new directory to keep the reports in")
    parser.add_argument("--seed", type=int, default=7101, help="of the planted truths")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown_parts)}: choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Use one directory per part, so that no timing benefits from another part's checkpoints.
        output_directory = options.out or Path(temporary_directory)
        tables = {
            "quick": time_recipes(output_directory / "quick", "--quick"),
            "truths": measure_injected_effects(output_directory / "truths", options.seed),
            "real": run_real_data_studies(output_directory / "real", options.data),
            "full": time_recipes(output_directory / "full"),
        }
        for part in options.parts or PARTS:
            print(f"\n### {part}\n", flush=True)
            for index, row in enumerate(tables[part]):
                print("| " + " | ".join(map(str, row)) + " |", flush=True)
                if not index:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
