"""National model alarms when hospitals differ steadily and many of them alarm."""

from collections.abc import Iterator

from benchmarks import registries, retraining
from benchmarks.untidy.late_deaths import is_national_model_finding
from benchmarks.untidy.trials import TableRow, Trials
from monitoring.surveillance.conditions import sample_steady_odds_ratios
from monitoring.surveillance.late_events import delay_events
from monitoring.surveillance.simulation import count_alarms, describe_rate


def run_section(trials: Trials) -> Iterator[TableRow]:
    trial = registries.build_true_risk_trial(
        trials.seed, hospitals=45, annual_operations=11_000, rate=0.2
    )
    trial = retraining.reduce_predictors(trial)
    for label, are_deaths_late in (("", False), (", and deaths are late", True)):
        alarm_count, runs = 0, trials.get_runs(10)
        for _ in runs:
            odds_ratios = sample_steady_odds_ratios(trial, "death", 0.4, trials.rng)
            cohort = trial.draw_outcomes(trials.rng, {"death": odds_ratios})
            if are_deaths_late:
                cohort = delay_events(cohort, "death", trials.rng)
            replay = trial.replay_months(
                cohort, trial.monitored_months, include_data_monitors=False
            )
            alarm_count += count_alarms(
                list(filter(is_national_model_finding, assessment.findings))
                for assessment in replay
            ).total()
        yield (
            f"45 hospitals differ (SD 0.4, 20% events){label}: model alarms a year",
            describe_rate(alarm_count, 5 * len(runs)),
        )
