"""A drill's scenarios, and those in which the data or the patients are unusual."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray
from monitoring.domain.findings import Cause, Finding, FindingKind, IncidentKey, Scope
from monitoring.surveillance.conditions import (
    DECLINED_SHARE,
    decline_riskiest_cases,
    make_specialists,
    misreport_outcomes,
    sample_steady_odds_ratios,
)
from monitoring.surveillance.data.case_selection import CASE_SELECTION_SPEC
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.late_events import delay_events
from monitoring.surveillance.monitor import Stage
from monitoring.surveillance.simulation import MonitoringSimulation
from monitoring.surveillance.subgroups import Subgroup, Subgroups

HIDDEN_EVENT_SHARE = 0.6
BLANK_OUTCOME_SHARE = 0.25
SPECIALIST_SHARE = 0.5
STEADY_SD = 0.4  # of hospitals' effects, in log-odds

# A scenario runs only the monitors that raise its target finding, or that its fault would lead to
# revise it. The others could affect it only by a false alarm of their own.
HOSPITAL_STAGES = frozenset({Stage.OUTCOMES, Stage.COMPLICATIONS})
MODEL_STAGES = frozenset({Stage.NATIONAL_FIT, Stage.THRESHOLDS})
DATA_STAGES = frozenset({Stage.DATA})


@dataclass(frozen=True)
class Scenario:
    name: str
    stages: frozenset[Stage]
    is_target_finding: Callable[[Finding], bool]
    get_odds_ratios: Callable[[Cohort], FloatArray | float] = lambda _: 1.0  # per case, after onset
    change_patients: Callable[[MonitoringSimulation], MonitoringSimulation] | None = None
    # Given the true outcomes and a mask of the cases after onset, returns the reported outcomes.
    misreport: Callable[[Cohort, BoolArray], Cohort] | None = None
    includes_watches: bool = False  # a target finding counts even if it is not an alarm


def get_subgroup_mask(cohort: Cohort, subgroup: Subgroup) -> BoolArray:
    subgroups = Subgroups(cohort)
    return subgroups.get_mask(subgroups.definitions.index(subgroup))


class UntidyHospitalScenarios:
    """Builds the scenarios for the hospital at `hospital_index`, the median in volume."""

    def __init__(
        self, cohort: Cohort, outcome: str, hospital_index: int, rng: np.random.Generator
    ) -> None:
        self._outcome, self._hospital_index, self._rng = outcome, hospital_index, rng
        self._event_label = cohort.dictionary.outcomes[outcome].events
        self._scope = Scope.for_hospital(cohort.hospitals[hospital_index])

    def build_reporting_scenarios(self) -> list[Scenario]:
        return [
            Scenario(
                f"The median hospital leaves its {self._event_label} blank",
                DATA_STAGES,
                self._match_kinds(FindingKind.MISSING_OUTCOMES),
                misreport=self._make_misreporter(1, true_value=1),
            ),
            Scenario(
                f"The median hospital records {HIDDEN_EVENT_SHARE:.0%} of its {self._event_label} "
                "as none (months to a data check or watch)",
                DATA_STAGES | {Stage.OUTCOMES},
                self._match_kinds(FindingKind.DATA_CHECK, FindingKind.MISSING_OUTCOMES),
                misreport=self._make_misreporter(HIDDEN_EVENT_SHARE, 0, true_value=1),
                includes_watches=True,
            ),
            Scenario(
                "Odds × 2 at the median hospital, "
                f"with {BLANK_OUTCOME_SHARE:.0%} of outcomes blank",
                DATA_STAGES | HOSPITAL_STAGES,
                self._is_hospital_finding,
                lambda population: np.where(self._get_hospital_mask(population), 2.0, 1.0),
                misreport=self._make_misreporter(BLANK_OUTCOME_SHARE),
            ),
        ]

    def build_selection_scenario(self) -> Scenario:
        return Scenario(
            f"The median hospital stops operating on its riskiest {DECLINED_SHARE:.0%}",
            DATA_STAGES,
            self._match_kinds(CASE_SELECTION_SPEC.name),
            misreport=lambda cohort, is_after_onset: decline_riskiest_cases(
                cohort, self._outcome, is_after_onset & self._get_hospital_mask(cohort)
            ),
        )

    def build_specialist_scenario(self, subgroup: Subgroup) -> Scenario:
        def change_patients(simulation: MonitoringSimulation) -> MonitoringSimulation:
            population = simulation.population
            masks = self._get_hospital_mask(population), get_subgroup_mask(population, subgroup)
            return make_specialists(simulation, *masks, SPECIALIST_SHARE, self._rng)

        return Scenario(
            f"Should not alarm: a sound hospital with {SPECIALIST_SHARE:.0%} of its cases in "
            f"a group whose odds double everywhere ({subgroup.label})",
            HOSPITAL_STAGES,
            self._is_hospital_finding,
            lambda population: np.where(get_subgroup_mask(population, subgroup), 2.0, 1.0),
            change_patients,
        )

    def _get_hospital_mask(self, cohort: Cohort) -> BoolArray:
        return cohort.hospital_index == self._hospital_index

    def _is_hospital_finding(self, finding: Finding) -> bool:
        return finding.incident_key == IncidentKey(Cause.HOSPITAL, self._scope, self._outcome)

    def _match_kinds(self, *kinds: str) -> Callable[[Finding], bool]:
        return lambda finding: finding.scope == self._scope and finding.kind in kinds

    def _make_misreporter(
        self, share: float, reported_value: float = np.nan, true_value: float | None = None
    ) -> Callable[[Cohort, BoolArray], Cohort]:
        def misreport(cohort: Cohort, is_after_onset: BoolArray) -> Cohort:
            is_sampled = self._rng.random(len(is_after_onset)) < share
            case_mask = is_after_onset & is_sampled & self._get_hospital_mask(cohort)
            return misreport_outcomes(cohort, self._outcome, case_mask, reported_value, true_value)

        return misreport


def build_untidy_national_scenarios(
    outcome: str, is_model_finding: Callable[[Finding], bool], rng: np.random.Generator
) -> list[Scenario]:
    """Return the scenarios in which events are late everywhere, or all hospitals differ."""

    def report_late(simulation: MonitoringSimulation) -> MonitoringSimulation:
        return replace(simulation, population=delay_events(simulation.population, outcome, rng))

    def vary_hospitals(simulation: MonitoringSimulation) -> MonitoringSimulation:
        odds_ratios = sample_steady_odds_ratios(simulation, outcome, STEADY_SD, rng)
        risk = apply_odds_ratio(simulation.true_means[outcome], odds_ratios)
        return replace(simulation, true_means={**simulation.true_means, outcome: risk})

    prefix = "Should not alarm the model, except by chance:"
    return [
        Scenario(
            "National odds × 0.75, with late reports",
            MODEL_STAGES,
            is_model_finding,
            lambda _: 0.75,
            report_late,
        ),
        Scenario(
            f"{prefix} late reports", MODEL_STAGES, is_model_finding, change_patients=report_late
        ),
        Scenario(
            f"{prefix} hospitals differ steadily (SD {STEADY_SD:g})",
            MODEL_STAGES | {Stage.OUTCOMES},
            is_model_finding,
            change_patients=vary_hospitals,
        ),
    ]
