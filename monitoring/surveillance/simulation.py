"""Replays a population with simulated outcomes through the production monitors."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import bdtr

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, FloatArray
from monitoring.domain.findings import Cause, Finding, ScopeLevel, Severity
from monitoring.domain.months import Month, get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.metrics.intervals import oe_interval
from monitoring.surveillance.assessment import ALL_STAGES, OUTCOME_STAGES, Assessment, Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.incident_tracker import IncidentTracker
from monitoring.surveillance.late_events import hide_late_events
from monitoring.surveillance.monitor import Stage

COHORT_MONTHS = WINDOW_MONTHS + 4


class Replay:
    """Assesses consecutive month ends, carrying open incidents and cached months between them."""

    def __init__(self, settings: Settings) -> None:
        self._surveillance, self._tracker = Surveillance(settings), IncidentTracker()

    def assess_months(
        self, cohort: Cohort, months: Iterable[Month], stages: Collection[Stage]
    ) -> Iterator[Assessment]:
        """Yield the assessment of `cohort` at the end of each of `months`."""
        for month in months:
            assessment = self._surveillance.assess_cohort(
                get_cohort_at_month_end(cohort, month),
                open_findings=self._tracker.open_findings,
                stages=stages,
            )
            self._tracker.record_findings(month, assessment.findings, assessment.incident_notes)
            yield assessment

    def fork_state(self, cohort: Cohort) -> Replay:
        """Return a copy that can continue with other data. `cohort` is the one assessed so far."""
        immutable_objects = cohort.dictionary, self._surveillance.settings
        return deepcopy(self, {id(value): value for value in immutable_objects})


@dataclass(frozen=True)
class MonitoringSimulation:
    """`population` covers every replayed month; `true_means` is each case's risk or mean."""

    population: Cohort
    true_means: Mapping[str, FloatArray]
    settings: Settings

    @property
    def monitored_months(self) -> range:
        return range(get_month(self.population.monitor_from), get_month(self.population.as_of) + 1)

    def draw_outcomes(
        self, rng: np.random.Generator, odds_ratios: Mapping[str, FloatArray | float] | None = None
    ) -> Cohort:
        """Return the population with newly sampled outcomes.

        `odds_ratios` multiplies a binary outcome's odds, or a duration's mean.
        """
        cases, simulated_columns = self.population.cases, {}
        for name, mean in self.true_means.items():
            outcome = self.population.dictionary.outcomes[name]
            factor = (odds_ratios or {}).get(name, 1.0)
            reported_values = cases[outcome.field].to_numpy(np.float64)
            if outcome.family.is_event:
                value = (rng.random(len(mean)) < apply_odds_ratio(mean, factor)).astype(float)
            else:
                ratio = reported_values / mean
                ratio = ratio[np.isfinite(ratio)]
                value = mean * factor * rng.choice(ratio / ratio.mean(), len(mean))
            simulated_columns[outcome.field] = np.where(np.isnan(reported_values), np.nan, value)
        return replace(self.population, cases=cases.assign(**simulated_columns))

    def replay_months(
        self, cohort: Cohort, months: Iterable[Month], *, include_data_monitors: bool = True
    ) -> Iterator[Assessment]:
        """Yield the assessment of `cohort` at the end of each of `months`."""
        stages = ALL_STAGES if include_data_monitors else OUTCOME_STAGES
        return Replay(self.settings).assess_months(cohort, months, stages)

    def measure_delay(
        self,
        cohort: Cohort,
        start_month: Month,
        is_target_finding: Callable[[Finding], bool],
        *,
        include_data_monitors: bool = True,
        include_watches: bool = False,
    ) -> float:
        """Return `count_months_to_detection` for a fault that begins in `start_month`."""
        months = range(start_month - 1, self.monitored_months.stop)
        assessments = self.replay_months(
            cohort, months, include_data_monitors=include_data_monitors
        )
        return count_months_to_detection(assessments, is_target_finding, include_watches)


def count_months_to_detection(
    assessments: Iterable[Assessment],
    is_target_finding: Callable[[Finding], bool],
    include_watches: bool = False,
) -> float:
    """Return the months from a fault's first day to the alarm, or infinity.

    `assessments` start on the day before the fault, so the delay includes follow-up. A false alarm
    that was already active does not count as a detection.
    """
    alarm_states = (
        any(
            (include_watches or finding.severity == Severity.ALARM) and is_target_finding(finding)
            for finding in assessment.findings
        )
        for assessment in assessments
    )
    for delay, (was_active, is_active) in enumerate(pairwise(alarm_states), 1):
        if is_active and not was_active:
            return delay
    return np.inf


def get_cohort_at_month_end(population: Cohort, month: Month) -> Cohort:
    rows = population.get_row_slice(month - COHORT_MONTHS + 1, month)
    return hide_late_events(population.select_rows(rows, get_last_day(month)))


def disable_non_benchmark_models(cohort: Cohort, outcome: str | None = None) -> Cohort:
    """Return `cohort` with no cases to evaluate for non-benchmark models, for speed.

    With `outcome`, other outcomes' benchmarks are disabled too. Every model keeps its share
    of the false-alarm budget.
    """
    models = {
        name: model
        if model.benchmark and outcome in (None, model.outcome)
        else replace(model, version=-1)
        for name, model in cohort.models.items()
    }
    return replace(cohort, models=models)


def count_alarms(monthly_findings: Iterable[Sequence[Finding]]) -> Counter[Cause]:
    """Count alarms by cause, deduplicated in the same way as incidents.

    An alarm that needs a review is taken as resolved once it has been quiet for long enough.
    Surgeons have a separate budget, so their alarms are not counted.
    """
    tracker = IncidentTracker(assumes_review=True)
    return Counter(
        alarm.cause
        for month, findings in enumerate(monthly_findings)
        for alarm in tracker.record_findings(month, findings)
        if alarm.scope.level != ScopeLevel.SURGEON
    )


def describe_rate(alarm_count: int, years: float) -> str:
    """Format the alarms per year with their exact Poisson interval."""
    low, high = oe_interval(alarm_count, years)
    return f"{alarm_count / years:.2f} ({low:.2f} to {high:.2f})"


def describe_delays(delays: Sequence[float], horizon_months: int) -> str:
    """Format the median delay with an order-statistic interval of at least 95% coverage."""
    sorted_delays, n = np.sort(delays), len(delays)

    def format_delay(months: float) -> str:
        return f"{months:g}" if months <= horizon_months else f"over {horizon_months}"

    median = format_delay(float(np.median(sorted_delays)))
    tail_count = int((bdtr(np.arange(n), n, 0.5) <= 0.025).sum())
    if not tail_count:
        return f"{median} (too few runs for an interval)"
    low, high = sorted_delays[tail_count - 1], sorted_delays[n - tail_count]
    return (
        median
        if low > horizon_months
        else f"{median} ({format_delay(low)} to {format_delay(high)})"
    )
