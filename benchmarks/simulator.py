"""How fast the simulator is, and how near a trained model comes to its true risks."""

import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from monitoring.domain.cohort import DATE
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.expressions.evaluator import evaluate_expression
from monitoring.domain.workspace import PROFILES_DIRECTORY
from monitoring.intake.validation.cleaning import clean_table
from monitoring.models.learners import fit_model
from monitoring.scores import SCORES
from monitoring.simulator import Registry, build_demo_faults, simulate


def run_timed[T](label: str, function: Callable[[], T]) -> T:
    start_time = time.process_time()
    result = function()
    print(f"| {label} | {time.process_time() - start_time:.2f} |")
    return result


def print_discrimination(registry: Registry) -> None:
    dictionary = Dictionary.from_file(PROFILES_DIRECTORY / "nacsa" / "dictionary.toml")
    cleaning_result = clean_table(registry.export, dictionary)
    is_training = (cleaning_result.cases[DATE] < "2017-01-01").to_numpy()
    outcome_field = dictionary.outcomes["death"].field
    model = fit_model(
        "xgboost",
        cleaning_result.cases[is_training],
        outcome_field,
        dictionary.get_predictors("pre"),
        dictionary,
    )
    test_cases = cleaning_result.cases[~is_training]
    inputs = {
        name: evaluate_expression(expression, test_cases)
        for name, expression in dictionary.scores["euroscore2"].items()
    }
    true_risk = registry.truth["risk"].to_numpy()[cleaning_result.source_rows[~is_training]]
    risks = {
        "True risk": true_risk,
        "XGBoost, trained on 2012 to 2016": model.predict(test_cases),
        "EuroSCORE II, as published": SCORES["euroscore2"].compute(pd.DataFrame(inputs)),
    }
    print("\n| Risk, from 2017 | AUC on these deaths | AUC expected | True / predicted deaths |")
    print("|---|---|---|---|")
    # Count each patient twice: as a death weighted by the true risk, and as a survivor by 1 - risk.
    labels, weights = [1] * len(true_risk) + [0] * len(true_risk), [*true_risk, *(1 - true_risk)]
    for name, risk in risks.items():
        expected_auc = roc_auc_score(labels, [*risk, *risk], sample_weight=weights)
        observed_auc = roc_auc_score(test_cases[outcome_field], risk)
        print(
            f"| {name} | {observed_auc:.3f} | {expected_auc:.3f} | "
            f"{true_risk.sum() / risk.sum():.2f} |"
        )


def main() -> None:
    print("| Work | CPU seconds |\n|---|---|")
    registry = run_timed("NACSA, 227,087 operations", simulate)
    run_timed("Redraw its outcomes", lambda: registry.redraw(1))
    run_timed("Redraw, and shuffle its patients", lambda: registry.redraw(1, shuffle=True))
    run_timed(
        "Redraw with the demonstration's faults", lambda: registry.redraw(1, build_demo_faults())
    )
    with tempfile.TemporaryDirectory() as directory:
        run_timed("Write one file", lambda: registry.write_export(Path(directory) / "all.csv"))
        run_timed(
            "Write 3,654 hospital-month files", lambda: registry.write_submissions(Path(directory))
        )
    run_timed("STS, 227,087 operations", lambda: simulate("sts"))
    run_timed(
        "NACSA, 2,300,000 at 1,000 hospitals",
        lambda: simulate(operations=2_300_000, hospitals=1_000),
    )
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
    print_discrimination(registry)


if __name__ == "__main__":
    main()
