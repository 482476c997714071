"""Recounts the cases behind each open outcome alarm, to report corrections and withdrawals."""

from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from monitoring.domain.cohort import HOSPITAL, Cohort
from monitoring.domain.findings import Cause, Finding, FindingKind, ScopeLevel, Severity
from monitoring.domain.findings.evidence import PeriodCounts
from monitoring.domain.findings.fault_cases import get_scope_mask
from monitoring.domain.months import get_last_day
from monitoring.domain.surgeons import get_surgeon_column
from monitoring.surveillance.budget import BudgetShare
from monitoring.surveillance.monitor import MonitorContext, Stage


class RevisedEvidenceMonitor:
    stage = Stage.REVIEW
    budget_share = BudgetShare(0)  # it raises nothing

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield this run's alarms with their counts, and note the changes to earlier alarms'."""
        cohort = context.cohort
        alarms = {
            finding.incident_key: finding
            for finding in context.get_findings(before=self.stage)
            if _is_outcome_alarm(cohort, finding)
        }
        for alarm in alarms.values():
            follow_up = timedelta(days=cohort.dictionary.outcomes[alarm.outcome].follow_up_days)
            last_day = min(
                cohort.as_of - follow_up, get_last_day(cohort.get_latest_month(alarm.outcome))
            )
            yield alarm.with_evidence(period_counts=_count_period(cohort, alarm, last_day))
        for alarm in context.open_findings:
            original = alarm.evidence.period_counts
            if (
                original
                and alarm.incident_key not in alarms
                and _is_outcome_alarm(cohort, alarm)
                and alarm.since
                and cohort.first_day <= alarm.since
            ):
                current = _count_period(cohort, alarm, original.last_day)
                context.incident_notes[alarm.incident_key] = _describe_revision(
                    cohort, alarm, original, current
                )


def _is_outcome_alarm(cohort: Cohort, finding: Finding) -> bool:
    return (
        finding.severity == Severity.ALARM
        and finding.cause in (Cause.HOSPITAL, Cause.MODEL)
        and finding.since is not None
        and finding.outcome in cohort.dictionary.outcomes
        and (finding.scope.level != ScopeLevel.SURGEON or bool(cohort.dictionary.surgeon))
    )


def _count_period(cohort: Cohort, alarm: Finding, last_day: date) -> PeriodCounts:
    start = cohort.day.searchsorted(np.datetime64(alarm.since))
    rows = slice(start, cohort.day.searchsorted(np.datetime64(last_day), "right"))
    values = cohort.get_observed_outcome(alarm.outcome).value[rows]
    if alarm.scope.level == ScopeLevel.SURGEON:
        # One hospital's lead reads the note, so the surgeon's other cases are left out.
        is_local = cohort.cases[HOSPITAL].array[rows] == alarm.hospital
        values = values[is_local & (get_surgeon_column(cohort)[rows] == alarm.scope.code)]
    else:
        values = values[get_scope_mask(cohort, alarm)[rows]]
    return PeriodCounts(last_day, int(np.isfinite(values).sum()), round(float(np.nansum(values))))


def _describe_revision(
    cohort: Cohort, alarm: Finding, original: PeriodCounts, current: PeriodCounts
) -> str:
    """Return the note for `alarm`, or "" unless its events changed or cases were removed.

    For an alarm that asks for blank outcomes, added cases are a revision too.
    """
    added_count = current.case_count - original.case_count
    is_completed = alarm.kind == FindingKind.UNCONFIRMED_EXCESS and added_count > 0
    if current.observed == original.observed and added_count >= 0 and not is_completed:
        return ""
    return (
        "The data behind this alarm have since been corrected or withdrawn. "
        f"From {alarm.since:%B %Y} to {original.last_day:%B %Y} there are now "
        f"{current.observed:,} {cohort.dictionary.outcomes[alarm.outcome].events} in "
        f"{current.case_count:,} cases, where there were {original.observed:,} in "
        f"{original.case_count:,}."
    )


MONITOR = RevisedEvidenceMonitor
