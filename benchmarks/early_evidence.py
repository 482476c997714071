"""Delays of the test of a model's fit at one hospital, and of the chart with complications.

python -m benchmarks.early_evidence [SECTION...] [--seed N] [--scale X]
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from benchmarks import registries
from benchmarks.sections import print_sections
from monitoring.domain.cohort import BoolArray, Cohort
from monitoring.domain.findings import Cause, Finding, Scope
from monitoring.domain.months import Month
from monitoring.simulator.risk import OutcomeDistribution
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    describe_delays,
    disable_non_benchmark_models,
)

POPULATION_COUNT = 2  # each with its own patients, hospitals and trained models
RUN_COUNT = 100
ANNUAL_VOLUME = 750
COMPLICATION_RATE = 0.14
COMPLICATION_SD = 0.3  # of the hospitals' steady effects, in log-odds
COMPLICATION_SLOPE = 0.4  # on the log-odds of death

type TableRow = tuple[str, str]


@dataclass(frozen=True)
class Scenario:
    """A fault at one hospital, from `start` on."""

    trial: MonitoringSimulation
    hospital: str
    start: Month
    is_affected: BoolArray

    def measure_delay(self, cohort: Cohort, cause: Cause) -> float:
        def is_target(finding: Finding) -> bool:
            return (finding.cause, finding.scope) == (cause, Scope.for_hospital(self.hospital))

        return self.trial.measure_delay(cohort, self.start, is_target, include_data_monitors=False)


class EarlyEvidenceBenchmark:
    def __init__(self, seed: int, scale: float) -> None:
        self.rng, self.run_count = np.random.default_rng(seed), max(1, round(RUN_COUNT * scale))
        self.trials = [
            registries.build_trained_trial(seed + index) for index in range(POPULATION_COUNT)
        ]

    def run_fit_section(self) -> Iterator[TableRow]:
        delays = []
        for scenario in self.sample_scenarios():
            risk, is_affected = scenario.trial.true_means["death"], scenario.is_affected
            flat_risk = np.where(is_affected, risk[is_affected].mean(), risk)
            trial = replace(scenario.trial, true_means={"death": flat_risk})
            delays.append(scenario.measure_delay(trial.draw_outcomes(self.rng), Cause.MODEL))
        yield "Deaths unrelated to risk: months", describe_delays(delays, 36)

    def run_complications_section(self) -> Iterator[TableRow]:
        for death_ratio, complication_ratio in ((2, 2), (1.5, 1.5), (2, 1)):
            delays = [
                scenario.measure_delay(
                    self.draw_outcomes(scenario, death_ratio, complication_ratio), Cause.HOSPITAL
                )
                for scenario in self.sample_scenarios()
            ]
            label = f"Odds of death × {death_ratio}, of complications × {complication_ratio}"
            yield f"{label}: months", describe_delays(delays, 36)

    def run_coding_section(self) -> Iterator[TableRow]:
        counts = Counter[str]()
        for scenario in self.sample_scenarios():
            assessments = scenario.trial.replay_months(
                self.draw_outcomes(scenario, 1, 2),
                range(scenario.start, scenario.start + 12),
                include_data_monitors=False,
            )
            counts.update(
                {
                    f"`{finding.kind}` {finding.severity}"
                    for assessment in assessments
                    for finding in assessment.findings
                    if finding.scope == Scope.for_hospital(scenario.hospital)
                }
            )
        for name in (
            "`more-complications` watch",
            "`more-complications` alarm",
            "`worse-outcomes` alarm",
        ):
            label = f"Only the odds of a coded complication × 2: a {name} within a year"
            yield label, f"{counts[name]} of {self.run_count}"

    def sample_scenarios(self) -> Iterator[Scenario]:
        """Yield faults that start in the second monitored year, at a hospital of median size."""
        for run_index in range(self.run_count):
            trial = self.trials[run_index % POPULATION_COUNT]
            population = trial.population
            index = self.rng.choice(registries.find_nearest_hospitals(trial, ANNUAL_VOLUME))
            start = trial.monitored_months.start + 12 + int(self.rng.integers(12))
            is_affected = (population.hospital_index == index) & (population.month >= start)
            yield Scenario(trial, population.hospitals[index], start, is_affected)

    def draw_outcomes(
        self, scenario: Scenario, death_ratio: float, complication_ratio: float
    ) -> Cohort:
        """Return newly sampled deaths and complications, the latter all in the first field."""
        trial, is_affected = scenario.trial, scenario.is_affected
        cohort = trial.draw_outcomes(self.rng, {"death": np.where(is_affected, death_ratio, 1)})
        effects = self.rng.normal(0, COMPLICATION_SD, len(cohort.hospitals))
        distribution = OutcomeDistribution(
            COMPLICATION_SLOPE * logit(trial.true_means["death"]) + effects[cohort.hospital_index]
        ).calibrate_to_rate(COMPLICATION_RATE)
        risk = expit(distribution.linear_predictor + np.log(complication_ratio) * is_affected)
        first_field, *other_fields = cohort.dictionary.outcomes["death"].complications
        columns = {first_field: (self.rng.random(len(risk)) < risk) * 1.0}
        cases = cohort.cases.assign(**columns, **dict.fromkeys(other_fields, 0.0))
        return disable_non_benchmark_models(replace(cohort, cases=cases))


if __name__ == "__main__":
    print_sections(EarlyEvidenceBenchmark, ("fit", "complications", "coding"), __doc__, seed=15_000)
