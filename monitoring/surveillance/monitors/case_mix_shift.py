"""Detects a shift in the national case mix."""

from monitoring.domain.findings import Finding
from monitoring.surveillance.budget import BudgetShare
from monitoring.surveillance.case_mix.shift import detect_shift
from monitoring.surveillance.monitor import MonitorContext, Stage


class CaseMixMonitor:
    stage = Stage.CASE_MIX
    budget_share = BudgetShare(0)  # it raises only watches

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> list[Finding]:
        if not len(context.cohort.cases):
            return []
        return detect_shift(
            context.cohort, context.aggregates, context.findings_by_stage[Stage.DATA]
        )


MONITOR = CaseMixMonitor
