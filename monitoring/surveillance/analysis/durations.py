"""Compares hospitals on the durations that have a model, such as length of stay."""

from dataclasses import replace

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, DeployedModel
from monitoring.domain.months import get_first_day, get_last_day
from monitoring.surveillance.analysis.periods import PeriodCases, select_period_cases


def find_duration_models(cohort: Cohort) -> dict[str, DeployedModel]:
    """Return, by duration, its benchmark, or else its first model of pre-operative fields."""
    fields, models_by_outcome = cohort.dictionary.fields, {}
    for name, outcome in cohort.dictionary.outcomes.items():
        preoperative_models = (
            model
            for model in cohort.models.values()
            if model.outcome == name
            and all(
                fields[variable].phase == "pre"
                for variable in fields.keys() & model.predictor.variables
            )
        )
        if not outcome.family.is_event and (
            model := cohort.get_benchmark(name) or next(preoperative_models, None)
        ):
            models_by_outcome[name] = model
    return models_by_outcome


def select_duration_cases(cohort: Cohort, model: DeployedModel) -> PeriodCases:
    """Return the latest window's cases, with expected values from `model`."""
    last_month = cohort.get_latest_month(model.outcome)
    return select_period_cases(
        replace(cohort, models={model.name: replace(model, benchmark=True)}),
        model.outcome,
        get_first_day(last_month - WINDOW_MONTHS + 1),
        get_last_day(last_month),
    )
