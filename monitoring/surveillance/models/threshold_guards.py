"""Finds the data that could breach an operator's threshold although the model is sound."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, DeployedModel, IntArray
from monitoring.domain.drift import get_comparable_fields, get_prediction_variable
from monitoring.domain.findings import Finding, FindingKind
from monitoring.domain.months import get_month
from monitoring.domain.reporting_delay import MAX_COMPLETENESS_ERROR
from monitoring.domain.settings.surveillance import MetricThreshold
from monitoring.surveillance.attribution import get_model_input_fields
from monitoring.surveillance.models.attribution import (
    MAX_EXCLUDED_SHARE,
    get_alarmed_hospitals,
    get_faulty_case_mask,
)

type Direction = Literal["below", "above"]

# The breaches that unreported events do not cause. They lower the level, and leave the ranking.
DELAY_INDEPENDENT_METRICS: dict[Direction, tuple[str, ...]] = {
    "below": ("auc", "calibration_slope"),
    "above": (
        "auc",
        "calibration_slope",
        "oe",
        "calibration_intercept",
        "spiegelhalter_z",
        "brier",
    ),
}
# A `coding` alarm may be a real change in patients, which a threshold on drift exists to report.
WRONG_INPUT_KINDS = (FindingKind.UNITS, FindingKind.MISSING_VALUES)


def find_doubtful_cases(
    cohort: Cohort,
    model: DeployedModel,
    rows: IntArray,
    alarms: Sequence[Finding],
    rule: MetricThreshold,
    direction: Direction,
) -> dict[str, BoolArray]:
    """Return non-empty masks over `rows`, by description, that could cause a breach of `rule`."""
    masks = {"the cases under a data alarm": get_faulty_case_mask(cohort, model, alarms)[rows]}
    if rule.metric not in DELAY_INDEPENDENT_METRICS[direction]:
        events = cohort.dictionary.outcomes[model.outcome].events
        error = np.abs(cohort.get_completeness(model.outcome)[rows] - 1)  # NaN until measured
        masks[f"the newest months, whose {events} may still be arriving"] = ~(
            error <= MAX_COMPLETENESS_ERROR
        )
    if rule.hospital is None:
        is_alarmed = np.isin(cohort.hospitals, [*get_alarmed_hospitals(model, alarms)])
        mask = is_alarmed[cohort.hospital_index[rows]]
        if mask.mean() <= MAX_EXCLUDED_SHARE:
            masks["the hospitals with an alarm"] = mask
    return {description: mask for description, mask in masks.items() if mask.any()}


def find_hospitals_with_wrong_inputs(
    cohort: Cohort, alarms: Sequence[Finding], variable: str, months: range
) -> set[str]:
    """Return the hospitals at which a data fault in `months` affects the drift of `variable`.

    `variable` is a field, a model's predictions, or "" for all inputs together.
    """
    dictionary = cohort.dictionary
    models = {get_prediction_variable(name): model for name, model in cohort.models.items()}
    if variable in models:
        fields = get_model_input_fields(dictionary, models[variable])
    else:
        fields = dictionary.get_source_fields(
            [variable] if variable else get_comparable_fields(dictionary)
        )
    return {
        code
        for alarm in alarms
        if alarm.kind in WRONG_INPUT_KINDS
        and fields.intersection(alarm.variables)
        and get_month(alarm.until or cohort.as_of) >= months.start
        for code in (cohort.hospitals if alarm.scope.is_national else [alarm.hospital])
    }
