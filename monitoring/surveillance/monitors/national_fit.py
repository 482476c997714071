"""Tests each live model's national fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from monitoring.domain.cohort import Cohort, IntArray
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    IncidentKey,
    Severity,
)
from monitoring.surveillance.attribution import attribute_to_fault
from monitoring.surveillance.budget import BudgetShare, rank_model_names, split_budget
from monitoring.surveillance.models.attribution import (
    MAX_EXCLUDED_SHARE,
    find_explaining_national_fault,
    get_alarmed_hospitals,
    get_faulty_case_mask,
)
from monitoring.surveillance.models.findings import build_signal_finding
from monitoring.surveillance.models.monitor import ModelMonitor, get_evaluation_rows
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.subgroups import Subgroups


class NationalFitMonitor:
    stage = Stage.NATIONAL_FIT
    budget_share = BudgetShare(0.25)

    def __init__(self) -> None:
        self._model_monitors: dict[str, ModelMonitor] = defaultdict(ModelMonitor)

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield at most one finding per model."""
        cohort = context.cohort
        alarms = [
            finding
            for finding in context.get_findings(before=self.stage)
            if finding.severity == Severity.ALARM
        ]
        subgroups = Subgroups(cohort)
        for name, allowance in split_budget(alarms_per_year, rank_model_names(cohort)).items():
            resolved_on = context.restarts.get(IncidentKey(Cause.MODEL, NATIONAL_SCOPE, name))
            rows = get_evaluation_rows(cohort, cohort.models[name], resolved_on)
            if finding := self._test_model(cohort, name, rows, subgroups, allowance, alarms):
                yield finding

    def _test_model(
        self,
        cohort: Cohort,
        name: str,
        rows: IntArray,
        subgroups: Subgroups,
        alarms_per_year: float,
        alarms: Sequence[Finding],
    ) -> Finding | None:
        model = cohort.models[name]
        completeness = cohort.get_completeness(model.outcome)
        if model.outcome in cohort.completeness:
            model = replace(
                model, risk=model.risk * np.where(np.isnan(completeness), 1, completeness)
            )
        local_alarms = [alarm for alarm in alarms if not alarm.scope.is_national]
        is_faulty = get_faulty_case_mask(cohort, model, local_alarms)[rows]
        if is_faulty.sum() > MAX_EXCLUDED_SHARE * len(rows):
            is_faulty[:] = False
        faulty_rows, rows = rows[is_faulty], rows[~is_faulty]
        detect_signal = partial(
            self._model_monitors[name].detect_signal,
            cohort,
            model,
            subgroups=subgroups,
            alarms_per_year=alarms_per_year,
            alarmed_hospitals=get_alarmed_hospitals(model, alarms),
        )
        if (signal := detect_signal(rows)) is None:
            return None

        notes, events = [], cohort.dictionary.outcomes[model.outcome].events
        is_provisional = np.isnan(completeness[rows])
        if signal.is_level_too_high and is_provisional.any():
            settled_signal = detect_signal(rows[~is_provisional])
            if settled_signal and settled_signal.severity == Severity.ALARM:
                signal = settled_signal
                notes.append(f"The newest months are left out, as {events} may still be arriving.")
            else:
                signal = replace(signal, severity=Severity.WATCH)
                notes.append(
                    f"It rests on the newest months, whose {events} may still be arriving."
                )
        late_count = (cohort.models[name].risk - model.risk)[signal.rows].sum()
        if late_count >= 1:
            notes.append(f"The predictions omit {late_count:,.0f} {events} yet to be reported.")
        if faulty_count := np.count_nonzero(faulty_rows >= signal.all_rows[0]):
            notes.append(f"{faulty_count:,} cases under a data alarm are left out.")
        finding = build_signal_finding(cohort, model, signal, notes)
        fault = find_explaining_national_fault(cohort, model, signal, alarms)
        return attribute_to_fault(fault, finding) if fault else finding


MONITOR = NationalFitMonitor
