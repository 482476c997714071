"""Evaluates several models on one table of cases, whose values may be missing (NaN)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.metrics.delong import AucTest, delong_test
from monitoring.metrics.estimates import Estimate

MetricEvaluator = Callable[[np.ndarray, np.ndarray], dict[str, Estimate]]


@dataclass(frozen=True)
class ScorecardRow:
    model: str
    group: str | None
    metric: str
    estimate: Estimate


def build_scorecard(
    outcome: np.ndarray,
    predictions: Mapping[str, np.ndarray],
    groups: Mapping[str, np.ndarray],
    evaluate_metrics: MetricEvaluator,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[ScorecardRow]:
    """Yield each model's metrics on all cases (group None), then on each group's indices."""
    samples = [(None, np.arange(len(outcome))), *groups.items()]
    tasks = [(model, *sample) for sample in samples for model in predictions]
    for model, group, case_indices in progress(tasks, "Evaluating"):
        y, p = outcome[case_indices], predictions[model][case_indices]
        missing_masks = {"outcome": np.isnan(y), "prediction": np.isnan(p) & ~np.isnan(y)}
        exclusion_notes = [
            _format_exclusion_note(int(missing_mask.sum()), label)
            for label, missing_mask in missing_masks.items()
            if missing_mask.any()
        ]
        is_complete = ~np.isnan(y + p)
        for metric, estimate in evaluate_metrics(y[is_complete], p[is_complete]).items():
            note = "; ".join(filter(None, [estimate.note, *exclusion_notes]))
            yield ScorecardRow(model, group, metric, replace(estimate, note=note))


def run_paired_tests(
    outcome: np.ndarray, risks: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, str, int, AucTest]]:
    """Yield (model a, model b, count of cases scored by both, DeLong's test) per pair."""
    for model_a, model_b in combinations(risks, 2):
        is_complete = ~np.isnan(outcome + risks[model_a] + risks[model_b])
        test = delong_test(
            outcome[is_complete], risks[model_a][is_complete], risks[model_b][is_complete]
        )
        yield model_a, model_b, int(is_complete.sum()), test


def _format_exclusion_note(count: int, label: str) -> str:
    return f"{count} {'row' if count == 1 else 'rows'} with a missing {label} left out"
