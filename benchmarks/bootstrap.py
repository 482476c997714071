"""CPU time of the bootstrapped CEM beside its peers, and the cost and coverage of analytic
intervals.

RISKWATCH_PEERS_PYTHON names an interpreter with rapidstats, NumPy and PyArrow. Without it, the
rapidstats row is left out.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from monitoring.metrics import evaluate, evaluate_groups, expit

CASE_COUNT = 69_891
RESAMPLE_COUNT = 1000
HOSPITAL_COUNT = 42
MONTH_COUNT = 36
THRESHOLD = 0.13
WINDOW_SIZES = (2_600, 31_000, 95_000)

RAPIDSTATS_SCRIPT = """
import sys, time, numpy, rapidstats
y, p = numpy.load(sys.argv[1])
rapidstats.Bootstrap(2, seed=0).roc_auc(y == 1, p)
start = time.process_time()
rapidstats.Bootstrap(int(sys.argv[2]), seed=0).roc_auc(y == 1, p)
print(time.process_time() - start)
"""


def simulate_cases(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return outcomes and true risks, with about 2.7% mortality and an AUC of about 0.82."""
    risk = expit(rng.normal(-4.35, 1.35, n))
    return (rng.random(n) < risk).astype(int), risk


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    durations = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return float(np.median(durations))


def bootstrap_with_sklearn(
    outcome: np.ndarray, risk: np.ndarray, resample_count: int
) -> np.ndarray:
    """Return a bootstrap CEM interval from a plain scikit-learn and NumPy loop."""
    from sklearn.metrics import brier_score_loss, precision_recall_curve, roc_auc_score

    rng, thresholds, cem_values = np.random.default_rng(0), np.arange(1, 100) / 100, []
    for _ in range(resample_count):
        indices = rng.integers(0, len(risk), len(risk))
        y, p = outcome[indices], risk[indices]
        precision, recall, _ = precision_recall_curve(y, p)
        f1 = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
        band = (p * 100).astype(int)
        ece = np.abs(np.bincount(band // 10, y - p)).sum() / len(y)
        fn, tn = (
            np.bincount(band[y == outcome_class], minlength=100).cumsum()[:99]
            for outcome_class in (1, 0)
        )
        tp, fp, odds = y.sum() - fn, len(y) - y.sum() - tn, thresholds / (1 - thresholds)
        benefit = np.mean(tp - fp * odds + tn - fn / odds) / len(y)
        product = roc_auc_score(y, p) * f1 * (1 - ece) * (1 - brier_score_loss(y, p)) * benefit
        cem_values.append(product**0.2)
    return np.quantile(cem_values, [0.025, 0.975])


def measure_rapidstats_seconds(python: str, outcome: np.ndarray, risk: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as directory:
        cases_path = Path(directory) / "cases.npy"
        np.save(cases_path, [outcome, risk])
        command = [python, "-c", RAPIDSTATS_SCRIPT, str(cases_path), str(RESAMPLE_COUNT)]
        return float(subprocess.check_output(command, text=True))


def measure_replay_seconds(rng: np.random.Generator) -> float:
    windows = [(*simulate_cases(n, rng), rng.integers(0, HOSPITAL_COUNT, n)) for n in WINDOW_SIZES]

    def evaluate_windows() -> None:
        for y, p, hospital in windows * MONTH_COUNT:
            evaluate_groups(y, p, hospital, HOSPITAL_COUNT, threshold=THRESHOLD)
            evaluate_groups(y, p, np.zeros_like(hospital), 1, threshold=THRESHOLD)

    return measure_cpu_seconds(evaluate_windows, repeat_count=3)


def print_coverage(rng: np.random.Generator, sample_count: int = 1000) -> None:
    """Print how often each analytic interval contains the population value."""
    sizes = (720, 2_600)
    y, p = simulate_cases(sample_count * max(sizes), rng)
    population_estimates = evaluate_groups(y, p, np.zeros_like(y), 1, threshold=THRESHOLD)
    coverage_rates = []
    for size in sizes:
        sample = np.arange(sample_count).repeat(size)
        estimates = evaluate_groups(
            y[: len(sample)], p[: len(sample)], sample, sample_count, threshold=THRESHOLD
        )
        is_covered = (estimates.low <= population_estimates.value) & (
            population_estimates.value <= estimates.high
        )
        coverage_rates.append(is_covered.sum(axis=0) / np.isfinite(estimates.low).sum(axis=0))
    print(f"\n| Coverage of analytic 95% intervals | {sizes[0]:,} cases | {sizes[1]:,} cases |")
    print("|---|---:|---:|")
    for name, small_sample_coverage, large_sample_coverage in zip(
        population_estimates.metrics, *coverage_rates, strict=True
    ):
        if name != "spiegelhalter_z":  # a test statistic, with no population value to cover
            print(f"| {name} | {small_sample_coverage:.0%} | {large_sample_coverage:.0%} |")


def main() -> None:
    rng = np.random.default_rng(0)
    y, p = simulate_cases(CASE_COUNT, rng)
    evaluate(y, p, bootstrap=2)  # warm-up: no timing includes start-up
    bootstrap_with_sklearn(y, p, 2)

    evaluate_cem = partial(evaluate, y, p, metrics=["cem"], bootstrap=RESAMPLE_COUNT)
    riskwatch_seconds = measure_cpu_seconds(evaluate_cem, repeat_count=5)
    rows = {
        "Riskwatch, CEM": riskwatch_seconds,
        "scikit-learn loop, CEM": measure_cpu_seconds(
            partial(bootstrap_with_sklearn, y, p, RESAMPLE_COUNT)
        ),
    }
    if python := os.environ.get("RISKWATCH_PEERS_PYTHON"):
        rows["rapidstats, AUC alone"] = measure_rapidstats_seconds(python, y, p)
    rows["Riskwatch, all 14 metrics"] = measure_cpu_seconds(
        partial(evaluate, y, p, bootstrap=RESAMPLE_COUNT), repeat_count=5
    )

    print(
        f"| {RESAMPLE_COUNT:,} resamples of {CASE_COUNT:,} simulated cases | CPU seconds | Ratio |"
    )
    print("|---|---:|---:|")
    for name, seconds in rows.items():
        print(f"| {name} | {seconds:.2f} | {seconds / riskwatch_seconds:.1f} |")
    print(
        f"\nAll metrics with analytic intervals, for {HOSPITAL_COUNT} hospitals and the country, "
        f"{len(WINDOW_SIZES)} windows and {MONTH_COUNT} months: "
        f"{measure_replay_seconds(rng):.2f} CPU seconds."
    )
    print_coverage(np.random.default_rng(1))


if __name__ == "__main__":
    main()
