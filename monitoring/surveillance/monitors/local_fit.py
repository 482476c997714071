"""Tests whether each model still ranks each hospital's patients, net of the hospital's O/E."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitoring.domain.cohort import Cohort, DeployedModel
from monitoring.domain.findings import (
    MONTHS_TO_CLEAR,
    Cause,
    Finding,
    Impact,
    Severity,
)
from monitoring.domain.findings.fault_cases import get_fault_mask
from monitoring.domain.months import get_last_day, get_month
from monitoring.surveillance.attribution import affects_model, attribute_to_fault
from monitoring.surveillance.budget import (
    BudgetShare,
    count_active_hospitals,
    rank_model_names,
    split_budget,
)
from monitoring.surveillance.local_fit.chart import FitSignal, LocalFitChart, has_linkage_fault
from monitoring.surveillance.local_fit.findings import (
    LINKAGE,
    LOCAL_FIT,
    LocalFitEvidence,
    build_fit_finding,
    convert_to_linkage_fault,
    get_linkage_subject,
)
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.restarts import get_resolution_dates

# Of its alarm limit: with less evidence than this, a linkage fault counts as corrected.
REMAINING_EVIDENCE_SHARE = 0.5


class LocalFitMonitor:
    stage = Stage.LOCAL_FIT
    budget_share = BudgetShare(0.05)

    def __init__(self) -> None:
        self._charts: dict[str, LocalFitChart] = defaultdict(LocalFitChart)

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield one finding per hospital and outcome: an alarm if any, the benchmark's first."""
        cohort = context.cohort
        signals: dict[tuple[str, int], FitSignal] = {}
        allowances = split_budget(
            alarms_per_year / count_active_hospitals(cohort), _list_event_models(cohort)
        )
        for name, allowance in allowances.items():
            model = cohort.models[name]
            resolved_on = _get_resolution_dates(context, model)
            for signal in self._charts[name].detect_signals(cohort, model, resolved_on, allowance):
                key = model.outcome, signal.hospital_index
                previous = signals.setdefault(key, signal)
                if previous.severity == Severity.WATCH and signal.severity == Severity.ALARM:
                    signals[key] = signal
        open_faults = {
            (finding.outcome, cohort.hospitals.index(finding.hospital)): finding
            for finding in context.open_findings
            if finding.kind == LINKAGE.name
            and finding.hospital in cohort.hospitals
            and finding.model in cohort.models
        }
        for key, open_fault in open_faults.items():
            if remaining_fault := self._follow_up_fault(cohort, open_fault):
                signals.pop(key, None)
                yield remaining_fault
        yield from (_name_cause(context, signal) for signal in signals.values())

    def _follow_up_fault(self, cohort: Cohort, fault: Finding) -> Finding | None:
        """Return the linkage `fault` with its end, or None once its cases have been corrected."""
        model = cohort.models[fault.model]
        last_month = self._charts[model.name].find_last_month(
            cohort,
            model,
            cohort.hospitals.index(fault.hospital),
            get_month(fault.since or cohort.monitor_from),
            REMAINING_EVIDENCE_SHARE * (fault.get_evidence(LocalFitEvidence).limit or 0),
        )
        if last_month is None:
            return None
        has_ended = last_month < cohort.get_latest_month(model.outcome) - MONTHS_TO_CLEAR
        return replace(fault, until=get_last_day(last_month) if has_ended else None)


def _name_cause(context: MonitorContext, signal: FitSignal) -> Finding:
    finding = build_fit_finding(context.cohort, signal)
    if signal.severity == Severity.WATCH:
        return finding
    if fault := _find_explaining_fault(context, signal):
        return attribute_to_fault(fault, finding)
    if has_linkage_fault(context.cohort, signal):
        return convert_to_linkage_fault(finding)
    return finding


def _list_event_models(cohort: Cohort) -> list[str]:
    outcomes = cohort.dictionary.outcomes
    return [
        name
        for name in rank_model_names(cohort)
        if outcomes[cohort.models[name].outcome].family.is_event
    ]


def _get_resolution_dates(context: MonitorContext, model: DeployedModel) -> np.ndarray:
    """Return the date on which each hospital's alarm of either kind was last resolved."""
    keys = (Cause.MODEL, model.outcome), (Cause.DATA, get_linkage_subject(model.outcome))
    return get_resolution_dates(context.restarts, context.cohort.hospitals, keys)


def _find_explaining_fault(context: MonitorContext, signal: FitSignal) -> Finding | None:
    """Return a data alarm on the model's inputs or outcome that covers half the signal's cases."""
    cohort = context.cohort
    rows = signal.rows[cohort.hospital_index[signal.rows] == signal.hospital_index]
    return next(
        (
            fault
            for fault in context.get_findings(before=Stage.LOCAL_FIT)
            if cohort.hospitals[signal.hospital_index] in fault.affected_hospitals
            and fault.spec.impact != Impact.SUBMISSION
            and affects_model(fault, cohort.dictionary, signal.model)
            and get_fault_mask(cohort, fault)[rows].mean() >= 0.5
        ),
        None,
    )


MONITOR = LocalFitMonitor
FINDING_KINDS = (LOCAL_FIT, LINKAGE)
