"""Hospital verdicts among specialists, hidden deaths and blank outcomes.

Only the hospital monitor runs, so no data alarm helps it. Each condition starts after a quiet
year, at three of the nine hospitals nearest 750 cases a year, and lasts three years.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import combinations

import numpy as np

from benchmarks.untidy.trials import TableRow, Trials, describe_share
from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED, REVISION, Cohort
from monitoring.domain.findings import Severity, Verdict
from monitoring.surveillance import conditions
from monitoring.surveillance.hospitals.standings import Standings
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.hospital_outcomes import HospitalOutcomeMonitor
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    describe_delays,
    describe_rate,
    get_cohort_at_month_end,
)

HORIZON_MONTHS = 36
AFFECTED_COUNT = 3


class Condition(Enum):
    SPECIALISTS = "50% aortic work, under-rated twofold everywhere"
    HIDDEN_DEATHS = "60% of deaths recorded as survival"
    RANDOM_BLANKS = "25% of outcomes blank at random"
    BLANK_SURVIVORS = "25% of survivors' outcomes blank"


@dataclass(frozen=True)
class Run:
    simulation: MonitoringSimulation
    cohort: Cohort
    start_month: int
    affected_indices: np.ndarray  # the hospitals that have every condition but HIDDEN_DEATHS
    hiding_indices: np.ndarray

    def replay(self, step_months: int) -> Iterator[tuple[int, Standings]]:
        """Yield (months since the start, standings). An alarm lasts at least three months."""
        settings, monitor = self.simulation.settings, HospitalOutcomeMonitor()
        for delay in range(step_months, HORIZON_MONTHS + 1, step_months):
            cohort = get_cohort_at_month_end(self.cohort, self.start_month + delay - 1)
            context = MonitorContext(cohort, settings)
            allowance = monitor.budget_share.compute_allowance(cohort, settings.surveillance)
            list(monitor.detect_findings(context, allowance))
            yield delay, context.standings[0]


def run_baseline_section(trials: Trials) -> Iterator[TableRow]:
    yield from _measure_false_alarms(trials, [], 30)
    yield _measure_doubled_odds(trials, [], 60)


def run_specialists_section(trials: Trials) -> Iterator[TableRow]:
    yield from _measure_false_alarms(trials, [Condition.SPECIALISTS], 24)
    yield _measure_doubled_odds(trials, [Condition.SPECIALISTS], 20)


def run_hidden_section(trials: Trials) -> Iterator[TableRow]:
    delays, better_count = [], 0
    for _ in trials.get_runs(10):
        run = _build_run(trials, [Condition.HIDDEN_DEATHS])
        first_checks, called_better = {}, set()
        for delay, standings in run.replay(2):
            called_better |= _get_indices(standings, Verdict.BETTER)
            for finding in standings.data_check_findings:
                first_checks.setdefault(run.cohort.hospitals.index(finding.hospital), delay)
        better_count += len(called_better & {*run.hiding_indices})
        delays += [first_checks.get(index, np.inf) for index in run.hiding_indices]
    label = Condition.HIDDEN_DEATHS.value
    yield f"{label}: ever called better", describe_share(better_count, len(delays))
    yield f"{label}: months to a data check, in steps of 2", _describe_delays(delays)


def run_blanks_section(trials: Trials) -> Iterator[TableRow]:
    yield _measure_doubled_odds(trials, [Condition.RANDOM_BLANKS], 60)
    yield from _measure_false_alarms(trials, [Condition.BLANK_SURVIVORS], 30)
    yield _measure_doubled_odds(trials, [Condition.RANDOM_BLANKS], 20, must_confirm=True)


def run_pairs_section(trials: Trials) -> Iterator[TableRow]:
    paired_conditions = Condition.SPECIALISTS, Condition.HIDDEN_DEATHS, Condition.RANDOM_BLANKS
    for pair in combinations(paired_conditions, 2):
        yield from _measure_false_alarms(trials, pair, 10)
        yield _measure_doubled_odds(trials, pair, 15)


def _measure_false_alarms(
    trials: Trials, run_conditions: Collection[Condition], run_count: int
) -> Iterator[TableRow]:
    alarm_count, accused_count, unconfirmed_count, runs = 0, 0, 0, trials.get_runs(run_count)
    for _ in runs:
        run, alarmed_indices, accused_indices = _build_run(trials, run_conditions), set(), set()
        for _, standings in run.replay(3):
            alarmed_indices |= _get_alarmed_indices(standings)
            accused_indices |= _get_indices(standings)
        alarm_count += len(alarmed_indices)
        accused_count += len(accused_indices & {*run.affected_indices})
        unconfirmed_count += len((alarmed_indices - accused_indices) & {*run.affected_indices})
    label, years = _describe_conditions(run_conditions), len(runs) * HORIZON_MONTHS / 12
    yield f"{label}: hospital alarms a year in {years:g} years", describe_rate(alarm_count, years)
    if run_conditions:
        share_text = describe_share(accused_count, len(runs) * AFFECTED_COUNT)
        yield f"{label}: such hospitals accused in three years", share_text
    if unconfirmed_count:
        share_text = describe_share(unconfirmed_count, len(runs) * AFFECTED_COUNT)
        yield f"{label}: such hospitals with only an `unconfirmed-excess` alarm", share_text


def _measure_doubled_odds(
    trials: Trials,
    run_conditions: Collection[Condition],
    run_count: int,
    *,
    must_confirm: bool = False,
) -> TableRow:
    """Measure the delay to any hospital alarm or, with `must_confirm`, to the verdict "alarm"."""
    delays, get_indices = [], _get_indices if must_confirm else _get_alarmed_indices
    for _ in trials.get_runs(run_count):
        run = _build_run(trials, run_conditions, odds_ratio=2)
        alarm_delays = (
            delay
            for delay, standings in run.replay(1)
            if run.affected_indices[0] in get_indices(standings)
        )
        delays.append(next(alarm_delays, np.inf))
    label = f"{_describe_conditions(run_conditions)}, odds × 2: months"
    return label + " to confirm it with the blanks unfilled" * must_confirm, _describe_delays(
        delays
    )


def _build_run(trials: Trials, run_conditions: Collection[Condition], odds_ratio: float = 1) -> Run:
    """Simulate a registry in which the first affected hospital's odds change by `odds_ratio`."""
    simulation, rng = _drop_unused_columns(trials.national), trials.rng
    population, start_month = simulation.population, simulation.monitored_months.start + 12
    volumes = np.bincount(population.hospital_index) * 12 / (np.ptp(population.month) + 1)
    indices = rng.permutation(np.abs(volumes - 750).argsort()[:9])
    affected_indices, hiding_indices, _ = indices.reshape(-1, AFFECTED_COUNT)
    is_after_start = population.month >= start_month
    is_affected = np.isin(population.hospital_index, affected_indices)
    odds_ratios = np.where(population.hospital_index == affected_indices[0], odds_ratio, 1.0)
    if Condition.SPECIALISTS in run_conditions:
        simulation = conditions.make_specialists(
            simulation, is_affected, _get_aortic_mask(population), 0.5, rng
        )
        odds_ratios[_get_aortic_mask(simulation.population)] *= 2
    cohort = simulation.draw_outcomes(rng, {"death": np.where(is_after_start, odds_ratios, 1)})

    draws = np.where(is_after_start, rng.random(len(is_affected)), 1)
    is_hidden = np.isin(population.hospital_index, hiding_indices) & (draws < 0.6)
    is_blank = is_affected & (draws < 0.25)
    if Condition.HIDDEN_DEATHS in run_conditions:
        cohort = conditions.misreport_outcomes(cohort, "death", is_hidden, 0, true_value=1)
    if Condition.RANDOM_BLANKS in run_conditions:
        cohort = conditions.misreport_outcomes(cohort, "death", is_blank)
    if Condition.BLANK_SURVIVORS in run_conditions:
        cohort = conditions.misreport_outcomes(cohort, "death", is_blank, true_value=0)
    return Run(simulation, cohort, start_month, affected_indices, hiding_indices)


def _drop_unused_columns(simulation: MonitoringSimulation) -> MonitoringSimulation:
    population = simulation.population
    dictionary = population.dictionary
    names = [REVISION, HOSPITAL, DATE, QUARANTINED, dictionary.outcomes["death"].field]
    names += [name for name, field in dictionary.variables.items() if field.subgroup]
    return replace(simulation, population=replace(population, cases=population.cases[names]))


def _get_aortic_mask(cohort: Cohort) -> np.ndarray:
    return (cohort.cases["procedure_group"] == "Aortic").to_numpy()


def _get_indices(standings: Standings, verdict: Verdict = Verdict.ALARM) -> set[int]:
    results = zip(standings.hospital_indices, standings.verdict_results, strict=True)
    return {index for index, result in results if result.verdict == verdict}


def _get_alarmed_indices(standings: Standings) -> set[int]:
    """Return the hospitals with an alarm of cause `hospital`, confirmed or not."""
    results = zip(standings.hospital_indices, standings.verdict_results, strict=True)
    return {
        index
        for index, result in results
        if result.finding and result.finding.severity == Severity.ALARM
    }


def _describe_conditions(run_conditions: Collection[Condition]) -> str:
    return " with ".join(condition.value for condition in run_conditions) or "No condition"


def _describe_delays(delays: list[float]) -> str:
    detected_count = np.isfinite(delays).sum()
    return f"{describe_delays(delays, HORIZON_MONTHS)}; {detected_count} of {len(delays)} found"
