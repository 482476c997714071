"""Tests the thresholds that operators set on a metric or on drift, nationally or by hospital."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from statistics import NormalDist

import numpy as np

from monitoring.domain.cohort import DeployedModel, IntArray
from monitoring.domain.drift import Distances, get_prediction_variable
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.domain.months import Month, format_month, get_first_day, get_month
from monitoring.domain.settings.surveillance import WILDCARD, MetricThreshold
from monitoring.metrics.evaluation import evaluate_groups
from monitoring.metrics.intervals import oe_interval, widen_interval
from monitoring.surveillance.attribution import get_model_input_fields
from monitoring.surveillance.budget import BudgetShare
from monitoring.surveillance.case_mix.shift import get_primary_model
from monitoring.surveillance.models.monitor import get_evaluation_rows
from monitoring.surveillance.models.threshold_guards import (
    Direction,
    find_doubtful_cases,
    find_hospitals_with_wrong_inputs,
)
from monitoring.surveillance.monitor import MonitorContext, Stage

ERROR_RATE = 0.05  # of one rule's intervals together, on one date


@dataclass(frozen=True)
class _Measurement:
    """A value that a rule tests, and its interval at the confidence `level`."""

    hospital: str
    model: DeployedModel
    subject: str
    description: str  # completes "Over 100 cases since May 2020, ... 0.123"
    first_month: Month
    case_count: int
    value: float
    low: float
    high: float
    level: float
    doubt: str = ""  # why a breach may be an artefact


class ThresholdMonitor:
    stage = Stage.THRESHOLDS
    budget_share = BudgetShare(0)  # the operator's limits determine how often it alarms

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield the first breach for each model and hospital, unless an alarm retrains it.

        A breach that is in doubt is only a watch, and replaces no other finding.
        """
        earlier_findings = context.get_findings(before=self.stage)
        alarms = [finding for finding in earlier_findings if finding.severity == Severity.ALARM]
        reported_keys = {
            (alarm.model, alarm.hospital) for alarm in alarms if alarm.spec.retrains_at
        }
        earlier_keys = {finding.incident_key for finding in earlier_findings}
        findings = [
            finding
            for rule in context.settings.surveillance.thresholds
            for measurement in (_measure_drift if rule.is_drift else _measure_metric)(
                context, rule, alarms
            )
            if (finding := _test_rule(rule, measurement))
        ]
        for finding in sorted(findings, key=lambda finding: finding.severity != Severity.ALARM):
            key = finding.model, finding.hospital
            if key not in reported_keys and (
                finding.severity == Severity.ALARM or finding.incident_key not in earlier_keys
            ):
                reported_keys.add(key)
                yield finding


def _measure_metric(
    context: MonitorContext, rule: MetricThreshold, alarms: Sequence[Finding]
) -> Iterator[_Measurement]:
    """Yield the breaches, each with a doubt unless it also holds in the sound cases alone."""
    cohort = context.cohort
    for model in cohort.models.values():
        family = cohort.dictionary.outcomes[model.outcome].family
        if rule.model not in (None, model.name) or rule.metric not in family.metrics:
            continue
        rows = get_evaluation_rows(cohort, model, None)
        rows = rows[cohort.month[rows] > cohort.get_latest_month(model.outcome) - rule.months]
        for direction, breaches in _find_breaches(context, rule, model, rows).items():
            doubtful_masks = find_doubtful_cases(cohort, model, rows, alarms, rule, direction)
            if not doubtful_masks:
                yield from breaches
                continue
            sound_rows = rows[~np.any([*doubtful_masks.values()], axis=0)]
            sound_breaches = _find_breaches(context, rule, model, sound_rows)[direction]
            confirmed_codes = {breach.hospital for breach in sound_breaches}
            doubt = f"It does not hold without {' and '.join(doubtful_masks)}."
            for breach in breaches:
                yield breach if breach.hospital in confirmed_codes else replace(breach, doubt=doubt)


def _find_breaches(
    context: MonitorContext, rule: MetricThreshold, model: DeployedModel, rows: IntArray
) -> dict[Direction, list[_Measurement]]:
    breaches = defaultdict(list)
    for measurement in _evaluate_rows(context, rule, model, rows):
        if direction := _get_breach_direction(rule, measurement):
            breaches[direction].append(measurement)
    return breaches


def _evaluate_rows(
    context: MonitorContext, rule: MetricThreshold, model: DeployedModel, rows: IntArray
) -> Iterator[_Measurement]:
    cohort = context.cohort
    codes = cohort.hospitals if rule.hospital else [""]
    family = cohort.dictionary.outcomes[model.outcome].family
    group = cohort.hospital_index[rows] if rule.hospital else np.zeros(len(rows), int)
    is_selected = np.array([rule.covers_hospital(code) for code in codes], bool)
    resolved_days = np.array([_get_resolved_on(context, model, code) for code in codes], "M8[D]")
    mask = is_selected[group] & (cohort.day[rows] > resolved_days[group])
    rows, group = rows[mask], group[mask]
    if not len(rows):
        return
    estimates = evaluate_groups(
        cohort.get_observed_outcome(model.outcome).value[rows],
        model.risk[rows],
        group,
        len(codes),
        threshold=model.threshold,
        kind=family.kind,
        metrics=[rule.metric],
    )
    indices = np.flatnonzero(np.isfinite(estimates.low[:, 0]))
    level = _get_level(len(indices))
    if rule.metric == "oe" and family.is_event:
        expected = np.bincount(group, model.risk[rows], len(codes))
        low, high = oe_interval(estimates.events, expected, level)
    else:
        low, high = widen_interval(
            estimates.value[:, 0], estimates.low[:, 0], estimates.high[:, 0], level
        )
    for index in indices:
        yield _Measurement(
            codes[index],
            model,
            rule.metric,
            f"{model.name} has {rule.metric}",
            int(cohort.month[rows[np.argmax(group == index)]]),
            int(estimates.n[index]),
            estimates.value[index, 0],
            low[index],
            high[index],
            level,
        )


def _measure_drift(
    context: MonitorContext, rule: MetricThreshold, alarms: Sequence[Finding]
) -> Iterator[_Measurement]:
    """Yield the distances whose lower limit exceeds the rule's, largest first."""
    if (drift := context.drift) is None:
        return
    if rule.variable:
        names, distances, case_counts = drift.variables, drift.distances, drift.value_counts
        values = distances.value
    else:
        names, case_counts = [""], drift.case_counts[:, None]
        distances = Distances(*(array[:, None] for array in drift.overall))
        values = distances.corrected_value
    corrected_values = distances.corrected_value
    is_tested = np.isfinite(values) & np.outer(
        [rule.covers_hospital(code) for code in drift.hospitals],
        [rule.variable in (name, WILDCARD, None) for name in names],
    )
    level = _get_level(int(is_tested.sum()))
    low, high = distances.compute_interval(NormalDist().inv_cdf((1 + level) / 2))
    limit = rule.above or 0
    cells = map(tuple, np.argwhere(is_tested & (low > limit)))
    for cell in sorted(cells, key=lambda index: -low[index]):
        code, name = drift.hospitals[cell[0]], names[cell[1]]
        label = context.cohort.dictionary.get_label(name) if name else "all inputs together"
        is_doubtful = _could_faults_explain_drift(
            find_hospitals_with_wrong_inputs(context.cohort, alarms, name, drift.months),
            code,
            dict(zip(drift.hospitals, corrected_values[:, cell[1]] - limit, strict=True)),
        )
        for model in _list_affected_models(context, rule, name):
            # After a resolution, wait until the window has only later cases.
            if get_month(_get_resolved_on(context, model, code)) < drift.months.start:
                yield _Measurement(
                    code,
                    model,
                    name or rule.metric,
                    f"the drift distance of {label} is",
                    drift.months.start,
                    int(case_counts[cell]),
                    values[cell],
                    low[cell],
                    max(high[cell], values[cell]),
                    level,
                    "A data alarm on the same input could explain it." if is_doubtful else "",
                )


def _could_faults_explain_drift(
    faulty_codes: set[str], hospital: str, excess_by_code: Mapping[str, float]
) -> bool:
    """A national breach stands only if most of the other hospitals are past the limit too."""
    if hospital or not faulty_codes:
        return hospital in faulty_codes
    excesses = np.array(
        [excess for code, excess in excess_by_code.items() if code not in ("", *faulty_codes)]
    )
    return bool(np.count_nonzero(excesses > 0) <= np.count_nonzero(excesses <= 0))


def _list_affected_models(
    context: MonitorContext, rule: MetricThreshold, variable: str
) -> list[DeployedModel]:
    """Return the rule's model, else those that depend on `variable`, else the primary model."""
    cohort = context.cohort
    if rule.model:
        return [model for model in cohort.models.values() if model.name == rule.model]
    return [
        model
        for model in cohort.models.values()
        if variable == get_prediction_variable(model.name)
        or variable in get_model_input_fields(cohort.dictionary, model)
    ] or [*filter(None, [get_primary_model(cohort)])]


def _get_level(test_count: int) -> float:
    """Return the confidence level with Bonferroni's correction for `test_count` intervals."""
    return 1 - ERROR_RATE / max(test_count, 1)


def _get_scope(hospital: str) -> Scope:
    return Scope.for_hospital(hospital) if hospital else NATIONAL_SCOPE


def _get_resolved_on(context: MonitorContext, model: DeployedModel, hospital: str) -> date:
    key = IncidentKey(Cause.MODEL, _get_scope(hospital), model.name)
    return context.restarts.get(key, date.min)


def _get_breach_direction(rule: MetricThreshold, measurement: _Measurement) -> Direction | None:
    """Return the side of the rule's limits on which the measurement's whole interval lies."""
    if rule.below is not None and measurement.high < rule.below:
        return "below"
    return "above" if rule.above is not None and measurement.low > rule.above else None


def _test_rule(rule: MetricThreshold, measurement: _Measurement) -> Finding | None:
    if not (direction := _get_breach_direction(rule, measurement)):
        return None
    limit = rule.below if direction == "below" else rule.above
    model = measurement.model
    return Finding(
        FindingKind.THRESHOLD,
        Severity.WATCH if measurement.doubt else Severity.ALARM,
        f"Over {measurement.case_count:,} cases since {format_month(measurement.first_month)}, "
        f"{measurement.description} {measurement.value:.3f} ({100 * measurement.level:.5g}% "
        f"interval {measurement.low:.3f} to {measurement.high:.3f}), "
        f"{direction} the threshold of {limit:g}. {measurement.doubt}".rstrip(),
        scope=_get_scope(measurement.hospital),
        outcome=model.outcome,
        model=model.name,
        subject=measurement.subject,
        since=get_first_day(measurement.first_month),
        evidence=ModelEvidence(
            version=model.version,
            case_count=measurement.case_count,
            metric=rule.metric,
            metric_value=round(float(measurement.value), 3),
        ),
    )


MONITOR = ThresholdMonitor
