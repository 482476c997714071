"""How often `explain` locates an excess at an alarm, and how often surgeons alarm by chance."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from benchmarks.sections import print_sections
from benchmarks.untidy.trials import TableRow, Trials
from monitoring.domain.cohort import WINDOW_MONTHS, BoolArray, Cohort
from monitoring.domain.findings import Severity
from monitoring.domain.months import get_first_day, get_last_day
from monitoring.metrics.intervals import proportion_interval
from monitoring.surveillance.analysis.explanation import Explanation, explain_excess
from monitoring.surveillance.analysis.periods import PeriodCases
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.hospitals import cusum
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.standings import Standings
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.surgeon_outcomes import SurgeonOutcomeMonitor
from monitoring.surveillance.simulation import describe_rate, get_cohort_at_month_end

FAULT_START = date(2018, 1, 1)
DELAYS = {"at the alarm": 0, "a year later": 12}  # in months
ASSESSMENT_INTERVAL_MONTHS = 3  # the CUSUM's peak covers three months, so no crossing is missed

type Part = tuple[str, str]  # (variable, level)


class AnalysisBenchmark(Trials):
    def run_explain_section(self) -> Iterator[TableRow]:
        """Explain each hospital at its first alarm, using the true risks and the real limits."""
        surgeon_field = self.national.population.dictionary.surgeon or ""

        def select_surgeon(cases: PeriodCases) -> Part:
            return surgeon_field, self.rng.choice(list(cases.surgeons.unique()))

        def select_procedure(cases: PeriodCases) -> Part:
            levels = ["Isolated CABG", "Valve", "CABG and valve", "Aortic"]
            return "procedure_group", self.rng.choice(levels)

        for label, select_part, odds_ratio in (
            ("One of five surgeons", select_surgeon, 3),
            ("One of five surgeons", select_surgeon, 5),
            ("One procedure", select_procedure, 3),
            ("One procedure", select_procedure, 5),
        ):
            successes = np.array(
                [
                    [tuple(item.parts.loc[0, ["variable", "level"]]) == part for item in results]
                    for part, results in self._iter_alarms(select_part, odds_ratio)
                ]
            )
            for delay_label, values in zip(DELAYS, successes.T, strict=True):
                row_label = f"{label} at odds × {odds_ratio}: ranked first {delay_label}"
                yield row_label, _describe_share(values.tolist())
        errors = [
            len(results[0].significant_parts) > 0 for _, results in self._iter_alarms(None, 2)
        ]
        yield "A whole hospital at odds × 2: a part singled out", _describe_share(errors)

    def run_surgeons_section(self) -> Iterator[TableRow]:
        trial, monitor = self.national, SurgeonOutcomeMonitor()
        population, settings = trial.population, trial.settings
        budget = monitor.budget_share.compute_allowance(population, settings.surveillance)
        months = trial.monitored_months[
            ASSESSMENT_INTERVAL_MONTHS - 1 :: ASSESSMENT_INTERVAL_MONTHS
        ]
        for hospital_sd in (0, 0.2):
            alarm_count, runs = 0, self.get_runs(8)
            for _ in runs:
                effects = self.rng.lognormal(0, hospital_sd, len(population.hospitals))
                cohort = trial.draw_outcomes(
                    self.rng, {"death": effects[population.hospital_index]}
                )
                alarmed_scopes = set()  # an alarm stays open until it is reviewed
                for month in months:
                    context = MonitorContext(get_cohort_at_month_end(cohort, month), settings)
                    comparison = HospitalComparison(context.cohort, "death", settings)
                    context.standings.append(Standings(comparison, []))
                    alarmed_scopes |= {
                        finding.scope
                        for finding in monitor.detect_findings(context, budget)
                        if finding.severity == Severity.ALARM
                    }
                alarm_count += len(alarmed_scopes)
            yield (
                f"Surgeons' false alarms a year, budget {budget:.2f}, hospital SD {hospital_sd}",
                describe_rate(alarm_count, len(runs) * len(trial.monitored_months) / 12),
            )

    @cached_property
    def _hospitals(self) -> list[tuple[PeriodCases, float]]:
        """Each hospital's monitored cases at their true risks, with its CUSUM's alarm limit."""
        population, risk = self.national.population, self.national.true_means["death"]
        comparison = HospitalComparison(population, "death", self.national.settings)
        is_monitored, hospitals = population.day >= np.datetime64(population.monitor_from), []
        for index, limit in enumerate(comparison.deterioration_cusum.limit):
            mask = is_monitored & (population.hospital_index == index)
            hospitals.append((_build_period_cases(population, mask, risk[mask]), limit))
        return hospitals

    def _iter_alarms(
        self, select_part: Callable[[PeriodCases], Part] | None, odds_ratio: float
    ) -> Iterator[tuple[Part | None, list[Explanation]]]:
        """For each alarm after the fault, yield the faulty part and an explanation per delay."""
        for run in self.get_runs(210):
            cases, limit = self._hospitals[run % len(self._hospitals)]
            part, month = select_part and select_part(cases), cases.cohort.month
            is_faulty = is_after_start = cases.cohort.day >= np.datetime64(FAULT_START)
            if part:
                is_faulty = is_after_start & (cases.get_labels(part[0]) == part[1]).to_numpy()
            true_risk = apply_odds_ratio(cases.expected, np.where(is_faulty, odds_ratio, 1))
            outcome = (self.rng.random(len(true_risk)) < true_risk).astype(float)
            path = cusum.compute_path(cusum.compute_weights(outcome, cases.expected, 2))
            alarm_index = np.argmax(path >= limit)
            if is_after_start[alarm_index]:
                start_index = np.flatnonzero(path[:alarm_index] == 0).max(initial=-1) + 1
                cases, start = replace(cases, outcome=outcome), get_first_day(month[start_index])
                end_months = (month[alarm_index] + delay for delay in DELAYS.values())
                windows = (
                    cases.select_dates(get_first_day(end - WINDOW_MONTHS + 1), get_last_day(end))
                    for end in end_months
                )
                hospital = cases.hospitals[0]
                yield part, [explain_excess(window, hospital, since=start) for window in windows]


def _build_period_cases(population: Cohort, mask: BoolArray, risk: np.ndarray) -> PeriodCases:
    cohort = replace(population, cases=population.cases[mask], models={})
    rows, dates = np.arange(len(risk)), (population.monitor_from, population.as_of)
    return PeriodCases(cohort, "death", *dates, rows, np.zeros(len(risk)), risk, rows >= 0)


def _describe_share(values: list[bool]) -> str:
    low, high = proportion_interval(sum(values), len(values))
    return f"{np.mean(values):.0%} ({low:.0%} to {high:.0%}) of {len(values)} alarms"


if __name__ == "__main__":
    print_sections(AnalysisBenchmark, ["explain", "surgeons"], __doc__, seed=16_000)
