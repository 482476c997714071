"""False alarms and delays on simulated registries, with default settings.

python -m benchmarks.alarms [SECTION...] [--seed N] [--scale X]
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cache

import numpy as np

from benchmarks import registries
from benchmarks.sections import print_sections
from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import NATIONAL_SCOPE, Cause, Finding, Scope
from monitoring.domain.months import get_first_day, get_month
from monitoring.simulator.faults import SickerPatients
from monitoring.surveillance.budget import compute_total_budget
from monitoring.surveillance.drill import compute_offsetting_odds_ratio
from monitoring.surveillance.hospitals import funnel
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    count_alarms,
    describe_delays,
    describe_rate,
    disable_non_benchmark_models,
    get_cohort_at_month_end,
)

TableRow = tuple[str, str]
OddsRatios = np.ndarray | float
POPULATION_COUNT = 4  # each with its own patients, hospitals and trained models


class AlarmBenchmark:
    def __init__(self, seed: int, scale: float) -> None:
        self.seed, self.scale, self.rng = seed, scale, np.random.default_rng(seed)
        self.get_national_trials = cache(self._build_national_trials)
        self.get_large_trial = cache(
            lambda: registries.build_true_risk_trial(
                seed, hospitals=1000, annual_operations=320_000
            )
        )

    def _build_national_trials(self) -> list[MonitoringSimulation]:
        return [
            registries.build_trained_trial(self.seed + index) for index in range(POPULATION_COUNT)
        ]

    def repeat_trials(
        self, trials: list[MonitoringSimulation], count: int
    ) -> list[MonitoringSimulation]:
        return [trials[index % len(trials)] for index in range(max(1, round(count * self.scale)))]

    def run_quiet_section(self) -> Iterator[TableRow]:
        yield self.measure_false_alarms(
            "No drift, three live models", self.get_national_trials(), 24
        )

    def run_sicker_section(self) -> Iterator[TableRow]:
        fault = SickerPatients(start=date(2018, 1, 1), ratio=1.25, months=12)
        trials = [
            registries.build_trained_trial(self.seed + 10 + index, faults=[fault])
            for index in range(2)
        ]
        ramp_dates = [get_first_day(get_month(fault.start) + month) for month in range(13)]
        yield self.measure_false_alarms("Patients get 25% sicker", trials, 12, breaks=ramp_dates)

    def run_steady_section(self) -> Iterator[TableRow]:
        def sample_hospital_odds(trial: MonitoringSimulation) -> OddsRatios:
            effects = self.rng.normal(0, 0.15, len(trial.population.hospitals))
            effect = np.exp(effects)[trial.population.hospital_index]
            return effect / np.average(effect, weights=trial.true_means["death"])

        yield self.measure_false_alarms(
            "Hospitals differ, SD 0.15", self.get_national_trials(), 16, sample_hospital_odds
        )

    def run_hospital_section(self) -> Iterator[TableRow]:
        delays, funnel_delays = [], []
        for trial in self.repeat_trials(self.get_national_trials(), 200):
            hospital = int(self.rng.choice(registries.find_nearest_hospitals(trial, 750)))
            start = trial.monitored_months.start + 12 + int(self.rng.integers(12))
            cohort = self.inject_odds_change(
                trial, start, np.where(trial.population.hospital_index == hospital, 2, 1)
            )
            delays.append(
                trial.measure_delay(
                    cohort,
                    start,
                    _make_hospital_predicate(trial, hospital),
                    include_data_monitors=False,
                )
            )
            funnel_delays.append(_measure_funnel_delay(trial, cohort, start, hospital))
        yield "Odds × 2 at 750 cases a year: months", _format_delays(delays)
        yield "The same, by a yearly three-year funnel (99.8%)", _format_delays(funnel_delays)

    def run_model_section(self) -> Iterator[TableRow]:
        for ratio in (0.75, 1.3):
            yield self.measure_detection_delay(
                f"National odds × {ratio}",
                self.get_national_trials(),
                80,
                lambda _, odds_ratio=ratio: odds_ratio,
            )
        for variable, level, run_count in (
            ("ETHNICITY", "Asian", 160),
            ("procedure_group", "Aortic", 40),
        ):

            def compute_subgroup_odds(
                trial: MonitoringSimulation, variable: str = variable, level: str = level
            ) -> OddsRatios:
                in_subgroup = (trial.population.cases[variable] == level).to_numpy()
                return np.where(
                    in_subgroup,
                    1.8,
                    compute_offsetting_odds_ratio(trial.true_means["death"], in_subgroup, 1.8),
                )

            name = f"{variable} = {level}"
            label = f"Odds × 1.8 where {name}, cancelled"
            yield self.measure_detection_delay(
                label, self.get_national_trials(), run_count, compute_subgroup_odds, name
            )
        for ratio in (0.95, 1.05):

            def compute_gradual_odds(
                trial: MonitoringSimulation, ratio: float = ratio
            ) -> OddsRatios:
                return ratio ** (
                    (trial.population.month - trial.monitored_months.start - 11.5) / 12
                )

            yield self.measure_detection_delay(
                f"National odds × {ratio} a year",
                self.get_national_trials(),
                16,
                compute_gradual_odds,
            )

    def run_blame_section(self) -> Iterator[TableRow]:
        for ratio in (0.75, 1.3):

            def compute_step_odds(trial: MonitoringSimulation, ratio: float = ratio) -> OddsRatios:
                return np.where(
                    trial.population.month >= trial.monitored_months.start + 12, ratio, 1
                )

            label = f"National odds × {ratio} (model alarms are true)"
            yield self.measure_false_alarms(
                label,
                self.get_national_trials(),
                12,
                compute_step_odds,
                include_data_monitors=False,
            )

    def run_few_section(self) -> Iterator[TableRow]:
        trial = registries.build_true_risk_trial(self.seed, hospitals=5, annual_operations=3750)
        yield from self.measure_registry("5 hospitals", trial, 40, 30)

    def run_many_section(self) -> Iterator[TableRow]:
        yield from self.measure_registry("1,000 hospitals", self.get_large_trial(), 3, 8)

    def run_rare_section(self) -> Iterator[TableRow]:
        yield from self.measure_registry(
            "0.3% events", registries.build_true_risk_trial(self.seed, rate=0.003), 12, 12
        )

    def run_common_section(self) -> Iterator[TableRow]:
        yield from self.measure_registry(
            "40% events", registries.build_true_risk_trial(self.seed, rate=0.4), 12, 20
        )

    def run_stroke_section(self) -> Iterator[TableRow]:
        yield from self.measure_registry("Stroke trial", registries.load_stroke_trial(), 20, 20)

    def run_speed_section(self) -> Iterator[TableRow]:
        national_trial = self.get_national_trials()[0]
        trials_by_label = {
            "42 hospitals, three models": national_trial,
            "42 hospitals, one model": registries.build_true_risk_trial(self.seed),
            "1,000 hospitals, one model": self.get_large_trial(),
        }
        for name, trial in trials_by_label.items():
            cohort, start_time = trial.draw_outcomes(self.rng), time.process_time()
            months = trial.monitored_months[-36:]
            standing_count = sum(
                len(assessment.standings)
                for assessment in trial.replay_months(cohort, months, include_data_monitors=False)
            )
            seconds = time.process_time() - start_time
            case_count = (cohort.month > months[0] - 36).sum()
            label = f"{name}, {case_count:,} cases: CPU seconds for 36 months"
            yield label, f"{seconds:.1f} ({standing_count:,} standings)"

    def measure_registry(
        self, name: str, trial: MonitoringSimulation, null_run_count: int, fault_run_count: int
    ) -> Iterator[TableRow]:
        yield self.measure_false_alarms(name, [trial], null_run_count)
        hospital = int(registries.find_nearest_hospitals(trial, 750)[0])
        odds_ratios = np.where(trial.population.hospital_index == hospital, 2, 1)
        label = (
            f"{name}, odds × 2 at {registries.compute_annual_volumes(trial)[hospital]:.0f} cases "
            "a year"
        )
        yield self.measure_detection_delay(
            label,
            [trial],
            fault_run_count,
            lambda _: odds_ratios,
            is_target_finding=_make_hospital_predicate(trial, hospital),
        )
        yield self.measure_detection_delay(
            f"{name}, national odds × 1.3", [trial], fault_run_count, lambda _: 1.3
        )

    def measure_false_alarms(
        self,
        name: str,
        trials: list[MonitoringSimulation],
        run_count: int,
        odds: Callable[[MonitoringSimulation], OddsRatios] = lambda _: 1.0,
        breaks: Sequence[date] = (),
        include_data_monitors: bool = True,
    ) -> TableRow:
        alarms, years = Counter[Cause](), 0.0
        for base_trial in self.repeat_trials(trials, run_count):
            trial = (
                registries.shuffle_trial(base_trial, self.rng, breaks)
                if include_data_monitors
                else base_trial
            )
            cohort = trial.draw_outcomes(self.rng, {"death": odds(trial)})
            replay = trial.replay_months(
                cohort if include_data_monitors else disable_non_benchmark_models(cohort),
                trial.monitored_months,
                include_data_monitors=include_data_monitors,
            )
            alarms += count_alarms(assessment.findings for assessment in replay)
            years += len(trial.monitored_months) / 12
        budget = compute_total_budget(trial.population, trial.settings.surveillance)
        causes = ", ".join(
            f"{cause} {count / years:.2f}" for cause, count in sorted(alarms.items())
        )
        label = f"{name}: alarms a year in {years:.0f} years, budget {budget:g}"
        return label, f"{describe_rate(alarms.total(), years)}; {causes}"

    def measure_detection_delay(
        self,
        name: str,
        trials: list[MonitoringSimulation],
        run_count: int,
        odds: Callable[[MonitoringSimulation], OddsRatios],
        subject: str = "",
        is_target_finding: Callable[[Finding], bool] | None = None,
    ) -> TableRow:
        delays = []
        for trial in self.repeat_trials(trials, run_count):
            start = trial.monitored_months.start + 12
            benchmark = trial.population.get_benchmark("death")

            def is_model_finding(
                finding: Finding, model: str = benchmark.name if benchmark else ""
            ) -> bool:
                return (
                    finding.incident_key == (Cause.MODEL, NATIONAL_SCOPE, model)
                    and subject in finding.subject
                )

            cohort = self.inject_odds_change(trial, start, odds(trial))
            delays.append(
                trial.measure_delay(
                    cohort,
                    start,
                    is_target_finding or is_model_finding,
                    include_data_monitors=False,
                )
            )
        return f"{name}: months", _format_delays(delays, len(trials[0].monitored_months) - 12)

    def inject_odds_change(
        self, trial: MonitoringSimulation, start: int, odds: OddsRatios
    ) -> Cohort:
        cohort = trial.draw_outcomes(
            self.rng, {"death": np.where(trial.population.month >= start, odds, 1)}
        )
        return disable_non_benchmark_models(cohort)


def _make_hospital_predicate(
    trial: MonitoringSimulation, hospital: int
) -> Callable[[Finding], bool]:
    return lambda finding: (
        finding.incident_key
        == (Cause.HOSPITAL, Scope.for_hospital(trial.population.hospitals[hospital]), "death")
    )


def _measure_funnel_delay(
    trial: MonitoringSimulation, cohort: Cohort, start: int, hospital: int
) -> float:
    """Return the months until an annual funnel plot flags `hospital`, or infinity.

    Financial years end in March, and the plot is computed as soon as follow-up is complete.
    """
    for month in range(start + 1, trial.monitored_months.stop):
        if get_first_day(month).month == 4:
            comparison = HospitalComparison(
                get_cohort_at_month_end(cohort, month), "death", trial.settings
            )
            _, observed, expected, _ = comparison.hospital_totals[:, hospital]
            if observed / expected > funnel.compute_limits([expected], comparison.tau2)[-1, 0]:
                return month - start + 1
    return np.inf


def _format_delays(delays: list[float], horizon: int = 36) -> str:
    detected_count = sum(delay <= horizon for delay in delays)
    return (
        f"{describe_delays(delays, horizon)}; {detected_count} of {len(delays)} found in {horizon}"
    )


SECTIONS = (
    *("quiet", "sicker", "steady", "hospital", "model", "blame"),
    *("few", "many", "rare", "common", "stroke", "speed"),
)


def main() -> None:
    print_sections(AlarmBenchmark, SECTIONS, __doc__, seed=2000)


if __name__ == "__main__":
    main()
