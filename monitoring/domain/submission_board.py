"""The state of each hospital's submission for each month, before and after its deadline."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from statistics import median

from monitoring.domain.findings import Finding
from monitoring.domain.months import Month, get_last_day, get_month
from monitoring.domain.settings import HospitalSettings, Settings

BASELINE_MONTHS = 12
SHORTFALL_START_RATIO = 0.6  # of the expected number of cases
MIN_SHORTFALL_Z = 3  # so that a small hospital's random variation is not an incomplete month


class SubmissionState(StrEnum):
    """In decreasing order of urgency."""

    LATE = "late"
    DUE = "due"
    HELD = "held"
    RECEIVED = "received"
    NOT_EXPECTED = "not expected"


@dataclass(frozen=True)
class MonthlySubmission:
    hospital: str
    month: Month
    state: SubmissionState
    case_count: int
    held_count: int
    baseline_count: float  # the median of the recent months that have cases, or 0

    @property
    def is_outstanding(self) -> bool:
        return self.state in (SubmissionState.DUE, SubmissionState.LATE)


def get_deadline(settings: Settings, month: Month) -> date:
    return get_last_day(month) + timedelta(days=settings.intake.grace_days)


@dataclass(frozen=True)
class SubmissionBoard:
    """Counts are by hospital code and then by month. Gaps are the `submission` findings."""

    settings: Settings
    today: date
    case_counts: Mapping[str, Mapping[Month, int]]
    held_counts: Mapping[str, Mapping[Month, int]]
    first_months: Mapping[str, Month]  # of each hospital's cases
    open_gaps: Iterable[Finding]
    resolved_gaps: Iterable[Finding]  # a person accepted these months as they are

    @property
    def hospitals(self) -> list[str]:
        opened_codes = (code for code, entry in self.settings.hospitals.items() if entry.opened)
        return sorted({*self.first_months, *opened_codes})

    def get_submission(self, hospital: str, month: Month) -> MonthlySubmission:
        counts = self.case_counts.get(hospital, {})
        case_count = counts.get(month, 0)
        held_count = self.held_counts.get(hospital, {}).get(month, 0)
        recent_counts = [counts[m] for m in range(month - BASELINE_MONTHS, month) if m in counts]
        baseline_count = median(recent_counts or [0])
        if self.today > get_deadline(self.settings, month):
            # After the deadline the monitor decides, since it allows for the national volume.
            is_incomplete = _covers_month(self.open_gaps, hospital, month)
            outstanding_state = SubmissionState.LATE
        else:
            is_incomplete = case_count < min(
                SHORTFALL_START_RATIO * baseline_count,
                baseline_count - MIN_SHORTFALL_Z * math.sqrt(baseline_count),
            )
            outstanding_state = SubmissionState.DUE
        if held_count:
            state = SubmissionState.HELD
        elif (is_incomplete or not case_count) and self._is_expected(hospital, month):
            state = outstanding_state
        else:
            state = SubmissionState.RECEIVED if case_count else SubmissionState.NOT_EXPECTED
        return MonthlySubmission(hospital, month, state, case_count, held_count, baseline_count)

    def _is_expected(self, hospital: str, month: Month) -> bool:
        entry = self.settings.hospitals.get(hospital, HospitalSettings())
        first_month = get_month(entry.opened) if entry.opened else self.first_months[hospital]
        is_closed = entry.closed is not None and month >= get_month(entry.closed)
        return not (
            month < first_month or is_closed or _covers_month(self.resolved_gaps, hospital, month)
        )


def _covers_month(gaps: Iterable[Finding], hospital: str, month: Month) -> bool:
    return any(
        gap.since
        and hospital in gap.affected_hospitals
        and get_month(gap.since) <= month <= get_month(gap.until or gap.since)
        for gap in gaps
    )
