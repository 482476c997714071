"""The shared parts of attributing a hospital's or a model's signal to a data fault.

The fault must be both relevant and large enough, so that it never suppresses a true alarm.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import Cohort, DeployedModel, FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, Impact, Severity
from monitoring.domain.findings.evidence import SubmissionEvidence
from monitoring.surveillance.event_counts import (
    MIN_RISK,
)


def affects_model(fault: Finding, dictionary: Dictionary, model: DeployedModel) -> bool:
    """Return whether `fault` is an alarm on the data of the model's outcome, inputs or cases."""
    if fault.severity != Severity.ALARM:
        return False
    if affects_outcome(fault, dictionary, model.outcome):
        return True
    match fault.spec.impact:
        case Impact.SUBMISSION:
            # An absent month removes observed and expected events alike. A partial one may not.
            received_count = fault.get_evidence(SubmissionEvidence).received_count
            return not fault.scope.is_national and received_count > 0
        case Impact.INPUTS:
            return not get_model_input_fields(dictionary, model).isdisjoint(fault.variables)
    return False


def affects_outcome(fault: Finding, dictionary: Dictionary, outcome: str) -> bool:
    """Return whether `fault` is about a field that `outcome` is read or derived from."""
    if fault.spec.impact not in (Impact.OUTCOMES, Impact.INPUTS):
        return False
    if fault.spec.impact == Impact.OUTCOMES and fault.outcome == outcome:
        return True
    # One finding represents all the fields that share a source, so compare their sources.
    shared_fields = dictionary.get_source_fields(fault.variables) & dictionary.get_source_fields(
        [dictionary.outcomes[outcome].field]
    )
    return dictionary.outcomes[outcome].field in shared_fields or any(
        name in dictionary.fields and dictionary.fields[name].phase == "post"
        for name in shared_fields
    )


def get_model_input_fields(dictionary: Dictionary, model: DeployedModel) -> set[str]:
    """Return the source fields on which the predictions of `model` depend."""
    inputs = set(model.predictor.variables)
    if inputs & {name for name, field in dictionary.fields.items() if field.type == "risk"}:
        # A submitted risk was computed externally, so it may depend on any pre-operative field.
        inputs |= {name for name, field in dictionary.variables.items() if field.phase == "pre"}
    return dictionary.get_source_fields(inputs)


def attribute_to_fault(fault: Finding, signal: Finding) -> Finding:
    """Return `signal` downgraded to a watch, with `fault` named in its summary."""
    summary = (
        f"{signal.summary} A data fault would account for this, so it is tested again when the "
        f"data are corrected: {fault.summary}"
    )
    return replace(signal, severity=Severity.WATCH, summary=summary)


def predict_before_and_after(
    model: DeployedModel, cohort: Cohort, rows: IntArray, is_after: np.ndarray
) -> Sequence[FloatArray]:
    # One version scores both periods, so that a promotion is not mistaken for the fault's effect.
    risk = np.maximum(model.predictor.predict(cohort.cases.iloc[rows]), MIN_RISK)
    return [risk[period_mask & ~np.isnan(risk)] for period_mask in (~is_after, is_after)]
