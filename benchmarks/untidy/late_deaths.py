"""Deaths that are reported late: false candidates, false alarms, and what the guard costs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from benchmarks import retraining
from benchmarks.retraining import FIRST_MONTH
from benchmarks.untidy.trials import TableRow, Trials, describe_share
from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import Cause, Finding, Severity
from monitoring.domain.months import get_last_day
from monitoring.domain.reporting_delay import TYPICAL_LATE_SHARES
from monitoring.domain.settings import Settings
from monitoring.domain.settings.models import DeclaredModel
from monitoring.retraining import executor, scheduling
from monitoring.store.database import Store
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.event_counts import apply_odds_ratio
from monitoring.surveillance.late_events import delay_events
from monitoring.surveillance.simulation import (
    MonitoringSimulation,
    count_alarms,
    describe_delays,
    describe_rate,
    get_cohort_at_month_end,
)

RECOVERY_MONTHS = 16


def run_history_section(trials: Trials) -> Iterator[TableRow]:
    """One run on a history file, in which the newest deaths are absent and no delay is measured."""
    trial, runs = retraining.reduce_predictors(trials.national), trials.get_runs(40)
    counts = {"without the guard": np.zeros(2, int), "with it": np.zeros(2, int)}
    with _create_workspace_factory(trial) as create_store:
        for _ in runs:
            population = delay_events(trial.draw_outcomes(trials.rng), "death", trials.rng)
            # With no earlier month end, the simulation has no snapshot to measure from.
            last_month = FIRST_MONTH + 35
            first_run = replace(population, monitor_from=get_last_day(last_month))
            cohort = replace(
                get_cohort_at_month_end(first_run, last_month), monitor_from=population.monitor_from
            )
            counts["with it"] += _check_model(create_store(), cohort)
            counts["without the guard"] += _check_model(
                create_store(), replace(cohort, completeness={})
            )
    for label, (alarm_count, candidate_count) in counts.items():
        yield f"Late deaths in a history, {label}: alarm", describe_share(alarm_count, len(runs))
        yield "The same: candidate", describe_share(candidate_count, len(runs))


def run_live_section(trials: Trials) -> Iterator[TableRow]:
    """Monthly live runs, from which the delay is measured."""
    trial, runs = retraining.reduce_predictors(trials.national), trials.get_runs(10)
    alarm_count = 0
    for _ in runs:
        cohort = delay_events(trial.draw_outcomes(trials.rng), "death", trials.rng)
        replay = trial.replay_months(cohort, trial.monitored_months, include_data_monitors=False)
        alarm_count += count_alarms(
            list(filter(is_national_model_finding, assessment.findings)) for assessment in replay
        ).total()
    yield "Late deaths, no drift: model alarms a year", describe_rate(alarm_count, 5 * len(runs))
    start = FIRST_MONTH + 12
    for label, late_shares in (("Punctual", (0.0,)), ("Late", TYPICAL_LATE_SHARES)):
        for ratio in (0.75, 1.3):
            odds_ratios, delays = np.where(trial.population.month >= start, ratio, 1), []
            for _ in trials.get_runs(30):
                cohort = trial.draw_outcomes(trials.rng, {"death": odds_ratios})
                cohort = delay_events(cohort, "death", trials.rng, late_shares)
                delays.append(
                    trial.measure_delay(
                        cohort, start, is_national_model_finding, include_data_monitors=False
                    )
                )
            yield f"{label} deaths, national odds × {ratio}: months", describe_delays(delays, 48)


def run_recovery_section(trials: Trials) -> Iterator[TableRow]:
    """Months until expected deaths are within 10% of the truth, after the odds fall by 25%."""
    trial = retraining.reduce_predictors(trials.national)
    conditions = {
        "from the first month, with no guard": (FIRST_MONTH, None),
        "from the first month, delay not yet measured": (FIRST_MONTH, (0.0,)),
        "after a year, punctual deaths": (FIRST_MONTH + 12, (0.0,)),
        "after a year, late deaths": (FIRST_MONTH + 12, TYPICAL_LATE_SHARES),
    }
    with _create_workspace_factory(trial) as create_store:
        for label, (start, late_shares) in conditions.items():
            odds_ratios, delays = np.where(trial.population.month >= start, 0.75, 1), []
            truth = apply_odds_ratio(trial.true_means["death"], odds_ratios)
            for _ in trials.get_runs(16):
                cohort = trial.draw_outcomes(trials.rng, {"death": odds_ratios})
                if late_shares:
                    cohort = delay_events(cohort, "death", trials.rng, late_shares)
                cohort = replace(cohort, as_of=get_last_day(start + RECOVERY_MONTHS))
                replay = retraining.start_replay(create_store(), cohort)
                replay.replay_months(include_data_monitors=False)
                risk = replay.population.models["risk"].risk
                delays.append(retraining.measure_recovery_months(cohort, risk, truth, start))
            yield f"Recovery {label}: months", describe_delays(delays, RECOVERY_MONTHS)


def is_national_model_finding(finding: Finding) -> bool:
    return finding.cause == Cause.MODEL and finding.scope.is_national


def _create_workspace_factory(
    trial: MonitoringSimulation,
) -> AbstractContextManager[Callable[[], Store]]:
    model_config = DeclaredModel(outcome="death", kind="column", column="risk", benchmark=True)
    settings = Settings(models={"risk": model_config}, retraining=retraining.AUTOMATIC_RETRAINING)
    reference = get_cohort_at_month_end(trial.population, FIRST_MONTH - 1)
    return retraining.create_workspace_factory(settings, reference)


def _check_model(store: Store, cohort: Cohort) -> tuple[bool, bool]:
    """Return whether one run on `cohort` gives a model alarm, and whether it gives a candidate."""
    assessment = Surveillance(store.workspace.settings).assess_outcomes(cohort)
    findings = list(filter(scheduling.is_relevant_to_retraining, assessment.findings))
    model_findings = list(filter(is_national_model_finding, findings))
    if not model_findings:
        return False, False
    decision = executor.retrain_model(store, cohort, "risk", findings)
    return model_findings[0].severity == Severity.ALARM, decision.candidate is not None
