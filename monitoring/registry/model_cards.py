"""Model cards: a version's description, training data and held-out metrics."""

import platform
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version as installed
from statistics import NormalDist
from typing import Literal

import numpy as np

from monitoring import metrics
from monitoring.domain.cohort import Cohort, FloatArray
from monitoring.domain.config_files import StrictModel
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.models.base import Model
from monitoring.registry.benchmark_inputs import list_ineligible_inputs
from monitoring.registry.model_inputs import InputDefinition, get_input_definitions
from monitoring.registry.phases import is_known_before_surgery

MIN_EVENTS = 10  # with fewer events, standard errors are unreliable
BOOTSTRAP_RESAMPLES = 200


class HeldOutMetrics(StrictModel):
    """Metrics on cases outside the training set, used as the monitors' reference."""

    source: str = "none"
    cases: int = 0
    threshold: float | None = None  # for F1
    figures: dict[str, tuple[float, float]] = {}  # metric: (value, standard error)


class ModelCard(StrictModel):
    description: str
    variables: tuple[str, ...]
    phase: Literal["pre", "intra"]
    can_be_benchmark: bool
    cases: int  # number of training cases
    events: int
    held_out: HeldOutMetrics
    notes: tuple[str, ...]
    libraries: dict[str, str]
    inputs: dict[str, InputDefinition] | None = None  # None until an upgraded workspace's first run


@dataclass(frozen=True)
class ModelDraft:
    """A model that is ready to be registered."""

    model: Model
    kind: str  # the declared model kind, the update strategy, or "added"
    held_out_metrics: HeldOutMetrics
    trained_from: date | None = None
    trained_to: date | None = None
    case_count: int = 0
    event_count: int = 0
    phase: Literal["pre", "intra"] = "pre"  # as declared; its variables may imply a later phase
    notes: tuple[str, ...] = ()

    def build_card(self, cohort: Cohort) -> ModelCard:
        variables, dictionary = self.model.variables, cohort.dictionary
        is_preoperative = self.phase == "pre" and is_known_before_surgery(variables, dictionary)
        return ModelCard(
            description=self.model.get_description(),
            variables=tuple(variables),
            phase="pre" if is_preoperative else "intra",
            can_be_benchmark=is_preoperative and not list_ineligible_inputs(variables, cohort),
            cases=self.case_count,
            events=self.event_count,
            held_out=self.held_out_metrics,
            notes=self.notes,
            libraries=_get_library_versions(),
            inputs=get_input_definitions(variables, dictionary),
        )


def _get_library_versions() -> dict[str, str]:
    xgboost_package = "xgboost" if platform.system() == "Darwin" else "xgboost-cpu"
    library_versions = {
        name: installed(name) for name in ("numpy", "pandas", "scikit-learn", xgboost_package)
    }
    return {
        "riskwatch": installed("riskwatch"),
        "python": platform.python_version(),
        **library_versions,
    }


def compute_held_out_metrics(
    outcome: FloatArray,
    prediction: FloatArray,
    kind: OutcomeKind,
    source: str,
    seed: int,
    threshold: float | None = None,
) -> HeldOutMetrics:
    """Evaluate `prediction` on the cases where neither it nor `outcome` is NaN."""
    scored_mask = ~np.isnan(outcome + prediction)
    outcome, prediction = outcome[scored_mask], prediction[scored_mask]
    family = get_family(kind)
    if family.count_effective_events(outcome) < MIN_EVENTS:
        return HeldOutMetrics(source="none, as there were too few cases with an outcome")
    if family.is_event:
        threshold = threshold or metrics.best_threshold(outcome, prediction)
    estimates = metrics.evaluate(
        outcome,
        prediction,
        metrics=family.model_card_metrics,
        threshold=threshold,
        bootstrap=BOOTSTRAP_RESAMPLES if family.is_event else 0,
        seed=seed,
        kind=kind,
    )
    interval_width_in_se = 2 * NormalDist().inv_cdf(0.975)
    metric_values = {
        name: (estimate.value, (estimate.high - estimate.low) / interval_width_in_se)
        for name, estimate in estimates.items()
        if estimate.value is not None and estimate.low is not None and estimate.high is not None
    }
    return HeldOutMetrics(
        source=source, cases=len(outcome), threshold=threshold, figures=metric_values
    )
