"""Divides the annual false-alarm budget among the monitors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings.discovery import import_monitor_modules
from monitoring.domain.settings.surveillance import SurveillanceSettings

HOSPITALS_PER_ALARM = 40

# The share of the first outcome, and of its benchmark, when there are several.
PRIMARY_SHARE = 0.75

# The false-signal rate of a watch, as a multiple of that of an alarm.
WATCH_RATE_FACTOR = 5

# The standard errors by which an event's rate must exceed one half to occur in "most" cases.
MAJORITY_Z = 3


def count_active_hospitals(cohort: Cohort) -> int:
    """Return the number of hospitals with a case in the last WINDOW_MONTHS, and at least 1."""
    return max(1, cohort.active_hospital_count)


def compute_total_budget(cohort: Cohort, settings: SurveillanceSettings) -> float:
    """Return the false alarms per year that the monitors share by default."""
    return settings.false_alarms_per_year or min(
        1.0, count_active_hospitals(cohort) / HOSPITALS_PER_ALARM
    )


@dataclass(frozen=True)
class BudgetShare:
    """A monitor's weight among the monitors that have the same `compute_budget`.

    Weights are normalised, so a new monitor reduces the others' allowances and not the guarantee.
    """

    weight: float
    compute_budget: Callable[[Cohort, SurveillanceSettings], float] = compute_total_budget
    # A monitor that has nothing to test in a cohort leaves its share to the others.
    is_active: Callable[[Cohort], bool] = lambda cohort: True

    def compute_allowance(self, cohort: Cohort, settings: SurveillanceSettings) -> float:
        """Return the false alarms per year that this share allows."""
        if not self.is_active(cohort):
            return 0.0
        shares = (module.MONITOR.budget_share for module in import_monitor_modules())
        total_weight = math.fsum(
            share.weight
            for share in shares
            if share.compute_budget is self.compute_budget and share.is_active(cohort)
        )
        return self.compute_budget(cohort, settings) * self.weight / total_weight


def get_compared_outcomes(cohort: Cohort) -> list[str]:
    """Return the outcomes on which hospitals get verdicts: adverse events with a benchmark."""
    return [
        name
        for name, outcome in cohort.dictionary.outcomes.items()
        if outcome.family.is_event
        and cohort.get_benchmark(name)
        and outcome.better != "higher"
        and not needs_direction(cohort, name)
    ]


def needs_direction(cohort: Cohort, outcome: str) -> bool:
    """Return whether `outcome` declares no direction, and its event occurs in most cases.

    Such an event may be a success, for which an alarm would accuse the best hospital.
    """
    definition = cohort.dictionary.outcomes[outcome]
    if definition.better or not definition.family.is_event:
        return False
    observed = cohort.get_observed_outcome(outcome)
    case_count = np.count_nonzero(observed.is_observed)
    return bool(observed.event_count - case_count / 2 > MAJORITY_Z * math.sqrt(case_count) / 2)


def rank_model_names(cohort: Cohort) -> list[str]:
    """Return the models' names in order of outcome, with each benchmark first."""
    outcomes = list(cohort.dictionary.outcomes)
    models = sorted(
        cohort.models.values(),
        key=lambda model: (outcomes.index(model.outcome), not model.benchmark, model.name),
    )
    return [model.name for model in models]


def split_budget(alarms_per_year: float, names: Sequence[str]) -> dict[str, float]:
    """Give PRIMARY_SHARE of `alarms_per_year` to the first name; split the rest equally."""
    if len(names) < 2:
        return dict.fromkeys(names, alarms_per_year)
    primary_name, *other_names = names
    secondary_rate = alarms_per_year * (1 - PRIMARY_SHARE) / len(other_names)
    return {
        primary_name: alarms_per_year * PRIMARY_SHARE,
        **dict.fromkeys(other_names, secondary_rate),
    }
