"""Finds the alarms, on data or on hospitals, that could explain a model's signal."""

from collections.abc import Iterable

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, DeployedModel
from monitoring.domain.findings import Finding, Impact, ScopeLevel
from monitoring.domain.findings.fault_cases import get_fault_mask
from monitoring.domain.months import get_month
from monitoring.surveillance.attribution import affects_model, predict_before_and_after
from monitoring.surveillance.models.monitor import ModelSignal

MAX_ONSET_GAP_MONTHS = 2  # between the estimated starts of a fault and a signal
MAX_EXCLUDED_SHARE = 2 / 3  # if alarms cover more of the cases, none is left out


def get_alarmed_hospitals(model: DeployedModel, alarms: Iterable[Finding]) -> set[str]:
    """Return the hospitals whose results for the outcome of `model` differ from their peers'."""
    return {
        alarm.scope.code
        for alarm in alarms
        if alarm.scope.level == ScopeLevel.HOSPITAL
        and alarm.spec.impact == Impact.PERFORMANCE
        and model.outcome in alarm.outcomes
    }


def get_faulty_case_mask(
    cohort: Cohort, model: DeployedModel, alarms: Iterable[Finding]
) -> BoolArray:
    """Return the cases that one of `alarms` makes unsuitable for evaluating `model`."""
    is_faulty = np.zeros(len(cohort.day), bool)
    for alarm in alarms:
        if affects_model(alarm, cohort.dictionary, model):
            is_faulty |= get_fault_mask(cohort, alarm)
    return is_faulty


def find_explaining_national_fault(
    cohort: Cohort, model: DeployedModel, signal: ModelSignal, faults: Iterable[Finding]
) -> Finding | None:
    """Return a national data alarm that began with `signal` and is large enough for it."""
    observed = cohort.get_observed_outcome(model.outcome)
    start_month = int(cohort.month[signal.all_rows[0]])
    is_event = cohort.dictionary.outcomes[model.outcome].family.is_event
    excess = (observed.value[signal.rows] - model.risk[signal.rows]).sum()
    for fault in faults:
        if (
            not fault.scope.is_national
            or fault.since is None
            or not affects_model(fault, cohort.dictionary, model)
        ):
            continue
        if abs(get_month(fault.since) - start_month) > MAX_ONSET_GAP_MONTHS:
            continue
        if signal.subgroup or signal.metric != "oe":
            return fault
        if fault.spec.impact == Impact.OUTCOMES and not is_event:
            explained_excess = min(excess, 0)  # a stay with no end date may be of any length
        elif fault.spec.impact == Impact.OUTCOMES:
            row_slice = slice(signal.rows[0], signal.rows[-1] + 1)
            risk = np.nan_to_num(model.risk[row_slice][observed.is_missing[row_slice]])
            explained_excess = risk.sum() if excess > 0 else risk.sum() - len(risk)
        else:
            rows = np.arange(
                cohort.get_row_slice(start_month - 12, start_month).start, signal.rows[-1] + 1
            )
            risk_before, risk_after = predict_before_and_after(
                model, cohort, rows, rows >= signal.rows[0]
            )
            explained_excess = (
                (risk_before.mean() - risk_after.mean()) * len(signal.rows)
                if len(risk_before)
                else 0
            )
        if explained_excess * excess > excess**2 / 2:
            return fault
    return None
