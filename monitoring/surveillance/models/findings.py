"""Builds findings from model signals."""

from collections.abc import Sequence

import numpy as np

from monitoring.domain.cohort import Cohort, DeployedModel, IntArray
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.domain.months import format_month, get_first_day
from monitoring.metrics.estimates import Estimate
from monitoring.metrics.evaluation import evaluate_groups
from monitoring.surveillance.models.monitor import MIN_SUBGROUP_CASES, ModelSignal


def build_signal_finding(
    cohort: Cohort, model: DeployedModel, signal: ModelSignal, notes: Sequence[str] = ()
) -> Finding:
    month = int(cohort.month[signal.all_rows[0]])
    since_text = f"since {format_month(month)}"
    counts_text = _describe_counts(cohort, model, signal.rows)
    direction = "low" if signal.is_too_low else "high"
    if signal.subgroup:
        kind, subject = FindingKind.SUBGROUP, signal.subgroup.name
        summary = (
            f"Predictions by {model.name} have been too {direction} for one group of patients "
            f"({signal.subgroup.label}) {since_text}: {counts_text}."
        )
        other_rows = np.setdiff1d(signal.all_rows, signal.rows, assume_unique=True)
        if len(other_rows) >= MIN_SUBGROUP_CASES:
            summary += f" Other patients had {_describe_counts(cohort, model, other_rows)}."
    elif signal.metric == "oe":
        kind, subject = FindingKind.CALIBRATION, "calibration level"
        summary = (
            f"Predictions by {model.name} have been too {direction} nationally {since_text}: "
            f"{counts_text}."
        )
    elif signal.metric == "calibration_slope":
        kind, subject = FindingKind.CALIBRATION, "calibration slope"
        summary = (
            f"Predictions by {model.name} have been too {direction} for the sickest patients, "
            "relative "
            f"to the fittest, {since_text}. In all there were {counts_text}."
        )
    else:
        kind, subject = FindingKind.DISCRIMINATION, signal.metric
        summary = (
            f"{model.name} has separated high-risk from low-risk patients less well than its "
            f"predictions imply {since_text}. In all there were {counts_text}."
        )
    excluded_hospital_count = len(np.unique(cohort.hospital_index[signal.excluded_rows]))
    if excluded_hospital_count:
        rows = np.append(signal.all_rows, signal.excluded_rows)
        observed = cohort.get_observed_outcome(model.outcome).value[rows].sum()
        summary += (
            f" This leaves out {_format_hospital_count(excluded_hospital_count)} with an alarm or "
            "results far from the rest. With all hospitals, the O/E is "
            f"{observed / model.risk[rows].sum():.2f}."
        )
    summary += "".join(f" {note}" for note in notes)
    metric_value = metric_at_deployment = None
    if signal.metric != "oe":
        estimate = _estimate_metric(cohort, model, signal.rows, signal.metric)
        if estimate and estimate.value is not None:
            metric_value = round(estimate.value, 3)
        if signal.metric in model.reference:
            metric_at_deployment = round(model.reference[signal.metric][0], 3)
    evidence = ModelEvidence(
        version=model.version,
        case_count=len(signal.rows),
        observed=round(float(cohort.get_observed_outcome(model.outcome).value[signal.rows].sum())),
        expected=round(float(model.risk[signal.rows].sum()), 1),
        z=round(signal.peak, 2),
        limit=round(signal.limit, 2),
        metric=signal.metric,
        metric_value=metric_value,
        metric_at_deployment=metric_at_deployment,
        subgroup_variable=signal.subgroup.variable if signal.subgroup else None,
        subgroup_level=signal.subgroup.level if signal.subgroup else None,
        excluded_hospital_count=excluded_hospital_count or None,
    )
    return Finding(
        kind,
        signal.severity,
        summary if signal.severity == Severity.ALARM else f"{summary} This may yet be chance.",
        outcome=model.outcome,
        model=model.name,
        subject=subject,
        since=get_first_day(month),
        evidence=evidence,
    )


def _estimate_metric(
    cohort: Cohort, model: DeployedModel, rows: IntArray, metric: str
) -> Estimate | None:
    family = cohort.dictionary.outcomes[model.outcome].family
    if not len(rows) or metric not in family.metrics:
        return None
    outcome = cohort.get_observed_outcome(model.outcome).value[rows]
    group = np.zeros(len(rows), int)
    estimates = evaluate_groups(
        outcome,
        model.risk[rows],
        group,
        1,
        threshold=model.threshold,
        kind=family.kind,
        metrics=[metric],
    )
    return estimates.of(0)[metric]


def _format_hospital_count(count: int) -> str:
    return "one hospital" if count == 1 else f"{count} hospitals"


def _describe_counts(cohort: Cohort, model: DeployedModel, rows: IntArray) -> str:
    outcome, n = cohort.dictionary.outcomes[model.outcome], len(rows)
    observed = cohort.get_observed_outcome(model.outcome).value[rows].sum()
    expected = model.risk[rows].sum()
    if outcome.family.is_event:
        return f"{observed:,.0f} {outcome.events} in {n:,} cases, against {expected:,.1f} predicted"
    return (
        f"{observed / max(n, 1):.1f} {outcome.family.unit} on average in {n:,} cases, "
        f"against {expected / max(n, 1):.1f} predicted"
    )
