"""Detects changes of unit or coding, missing values, outcomes or months, and case selection."""

import numpy as np

from monitoring.domain.findings import Finding, Severity
from monitoring.surveillance.budget import BudgetShare, split_budget
from monitoring.surveillance.data.case_selection import (
    CASE_SELECTION_SPEC,
    SelectionMonitor,
    add_coding_restarts,
)
from monitoring.surveillance.data.grid import MonthHospitalGrid
from monitoring.surveillance.data.grouping import merge_findings
from monitoring.surveillance.data.limits import ControlLimits
from monitoring.surveillance.data.open_faults import follow_up_faults
from monitoring.surveillance.data.outcomes import OutcomeMonitor
from monitoring.surveillance.data.submissions import SubmissionCalendar
from monitoring.surveillance.data.variables import VariableMonitor
from monitoring.surveillance.monitor import MonitorContext, Stage
from monitoring.surveillance.monthly_cache import MonthlyCache

# Shares of this monitor's allowance.
VARIABLE_SHARE, OUTCOME_SHARE, SUBMISSION_SHARE, SELECTION_SHARE = 0.5, 0.3, 0.1, 0.1

FINDING_KINDS = (CASE_SELECTION_SPEC,)
EXPLAINED_BY_SELECTION_NOTE = "A possible change in case selection now accounts for this."


class DataMonitor:
    stage = Stage.DATA
    budget_share = BudgetShare(0.15)

    def __init__(self) -> None:
        self._band_cache = MonthlyCache()

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> list[Finding]:
        cohort, restarts = context.cohort, context.restarts
        if not len(cohort.cases):
            return []
        variable_monitor = VariableMonitor(
            cohort,
            context.aggregates,
            add_coding_restarts(restarts),
            alarms_per_year * VARIABLE_SHARE,
        )
        scored_findings = list(variable_monitor.detect_faults())
        grid = MonthHospitalGrid(cohort)
        outcomes = list(cohort.dictionary.outcomes)
        for name, allowance in split_budget(alarms_per_year * OUTCOME_SHARE, outcomes).items():
            scored_findings += OutcomeMonitor(
                cohort, grid, name, restarts, allowance
            ).detect_faults()

        hospital_count = int(np.count_nonzero(grid.case_counts.sum(axis=0)))
        limits = ControlLimits.from_budget(alarms_per_year * SUBMISSION_SHARE, hospital_count)
        findings, closing_notes = follow_up_faults(
            cohort,
            merge_findings(scored_findings, cohort.dictionary, hospital_count),
            context.open_findings,
        )
        selection_monitor = SelectionMonitor(cohort, grid, restarts, self._band_cache)
        for result in selection_monitor.detect_selection(
            tuple(findings), alarms_per_year * SELECTION_SHARE
        ):
            findings.append(result.finding)
            for explained in result.explained_findings:
                # A watch sends no message, so it cannot replace an alarm.
                if (
                    explained.severity == Severity.WATCH
                    or result.finding.severity == Severity.ALARM
                ):
                    findings.remove(explained)
                    closing_notes[explained.incident_key] = EXPLAINED_BY_SELECTION_NOTE

        calendar = SubmissionCalendar(cohort, grid, context.settings, limits)
        findings += calendar.detect_faults(restarts, context.open_findings)
        context.incident_notes |= closing_notes | calendar.describe_arrivals(context.open_findings)
        return findings


MONITOR = DataMonitor
