"""Detects months in which a hospital submitted no cases, or far fewer than expected."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import SubmissionEvidence
from monitoring.domain.months import Month, format_period, get_first_day, get_last_day, get_month
from monitoring.domain.settings import Settings
from monitoring.domain.submission_board import SHORTFALL_START_RATIO
from monitoring.surveillance.data.grid import MonthHospitalGrid
from monitoring.surveillance.data.grouping import add_affected_hospitals
from monitoring.surveillance.data.limits import ControlLimits

MIN_ALARM_VOLUME = 8  # cases per month; a smaller unit may pause or stop without an alarm
# Months since a shortfall's start. After the first limit it raises no new alarm, and after the
# second the lower volume becomes the baseline.
MAX_ALARM_AGE_MONTHS, REBASELINE_MONTHS = 6, 12


@dataclass(frozen=True)
class Shortfall:
    """Consecutive low-volume months. `start` and `stop` are calendar month indices."""

    unit_index: int
    start: int
    stop: int
    case_count: float
    expected: float
    baseline_volume: float  # cases per month
    p_value: float

    def is_within(self, other: Shortfall) -> bool:
        return other.start - 1 <= self.start and self.stop <= other.stop


class SubmissionCalendar:
    """Expected and received case counts, as [month, hospital] arrays."""

    def __init__(
        self, cohort: Cohort, grid: MonthHospitalGrid, settings: Settings, limits: ControlLimits
    ) -> None:
        self.cohort, self.settings, self.limits = cohort, settings, limits
        self.first_month = grid.first_month
        last_due_month = (
            get_month(cohort.as_of - timedelta(days=settings.intake.grace_days - 1)) - 1
        )
        self.months = np.arange(self.first_month, max(last_due_month, cohort.month[-1]) + 1)
        self.is_due = self.months <= last_due_month
        self.case_counts = np.pad(
            grid.case_counts, ((0, len(self.months) - len(grid.case_counts)), (0, 0))
        )
        self.has_started = np.cumsum(self.case_counts, axis=0) > 0
        self.is_closed = np.zeros(self.case_counts.shape, bool)
        for index, code in enumerate(cohort.hospitals):
            if hospital := settings.hospitals.get(code):
                if hospital.opened:
                    self.is_closed[:, index] |= self.months < get_month(hospital.opened)
                if hospital.closed:
                    self.is_closed[:, index] |= self.months >= get_month(hospital.closed)
        # The month of a hospital's first case is usually incomplete.
        is_full_month = self.has_started & (np.cumsum(self.case_counts, axis=0) > self.case_counts)
        is_full_month[0] = self.has_started[0]
        self.is_required = is_full_month & ~self.is_closed & self.is_due[:, None]
        self.expected = np.full(self.case_counts.shape, np.nan)
        self.shortfalls: list[Shortfall] = []
        self._detect_shortfalls()

    def _detect_shortfalls(self) -> None:
        """Fill `expected` and `shortfalls`. The last unit is the country."""
        from monitoring.surveillance.data.volumes import VolumeLimits, track_volumes

        limits = VolumeLimits(
            self.limits.watch_p, SHORTFALL_START_RATIO, MIN_ALARM_VOLUME, REBASELINE_MONTHS
        )
        expected, shortfalls = track_volumes(
            self.case_counts[self.is_due], self.is_required[self.is_due], limits
        )
        self.expected[self.is_due] = expected[:, :-1]
        for stop, unit_index in np.argwhere(~np.isnan(shortfalls[:, :, 0])).tolist():
            start, *statistics = shortfalls[stop, unit_index].tolist()
            self.shortfalls.append(Shortfall(unit_index, int(start), stop, *statistics))

    def detect_faults(
        self, restarts: Mapping[IncidentKey, date], open_findings: Sequence[Finding] = ()
    ) -> Iterator[Finding]:
        alarmed_keys = {
            finding.incident_key for finding in open_findings if finding.severity == Severity.ALARM
        }
        national_index = len(self.cohort.hospitals)
        national_shortfalls = [
            shortfall for shortfall in self.shortfalls if shortfall.unit_index == national_index
        ]
        due_month_count = int(self.is_due.sum())
        for shortfall in self.shortfalls:
            finding = self._build_shortfall_finding(shortfall)
            has_new_baseline = (
                shortfall.case_count and shortfall.stop - shortfall.start >= REBASELINE_MONTHS
            )
            if finding.incident_key in alarmed_keys and not has_new_baseline:
                yield finding  # however old it is, the cases are still absent
                continue
            is_within_national = any(map(shortfall.is_within, national_shortfalls))
            is_monitored = self.first_month + shortfall.stop > get_month(self.cohort.monitor_from)
            is_stale = (
                shortfall.case_count
                and shortfall.start
                < due_month_count
                - REBASELINE_MONTHS * (2 if shortfall.stop == due_month_count else 1)
            )
            if (
                not is_monitored
                or is_stale
                or (is_within_national and shortfall.unit_index != national_index)
            ):
                continue
            resolved_on = restarts.get(finding.incident_key)
            # Resolving accepts a lower volume or a past gap, but not an ongoing absence of cases.
            if resolved_on and (
                shortfall.case_count
                or self.first_month + shortfall.stop <= get_month(resolved_on) + 1
            ):
                continue
            # An old shortfall's start moves as months leave the window, and must not raise a new
            # alarm.
            is_new = resolved_on or shortfall.start >= due_month_count - MAX_ALARM_AGE_MONTHS
            is_alarm = (
                is_new
                and shortfall.p_value <= self.limits.alarm_p
                and shortfall.baseline_volume >= MIN_ALARM_VOLUME
            )
            yield finding if is_alarm else replace(finding, severity=Severity.WATCH)
        yield from (
            finding
            for finding in self._detect_never_submitted()
            if finding.incident_key not in restarts
        )

    def describe_arrivals(self, open_findings: Sequence[Finding]) -> dict[IncidentKey, str]:
        """Return a note for each open gap that has received more cases."""
        notes = {}
        for finding in open_findings:
            if finding.kind != FindingKind.SUBMISSION or finding.since is None:
                continue
            first_month = get_month(finding.since)
            last_month = get_month(finding.until or finding.since)
            is_in_period = (self.months >= first_month) & (self.months <= last_month)
            is_in_scope = [
                finding.scope.is_national or code == finding.scope.code
                for code in self.cohort.hospitals
            ]
            case_count = int(is_in_period @ self.case_counts @ is_in_scope)
            if case_count > finding.get_evidence(SubmissionEvidence).received_count:
                notes[finding.incident_key] = (
                    f"Since received: there are now {case_count:,} cases for "
                    f"{format_period(first_month, last_month)}."
                )
        return notes

    def _build_shortfall_finding(self, shortfall: Shortfall) -> Finding:
        start_month = self.first_month + shortfall.start
        last_month = self.first_month + shortfall.stop - 1
        period = format_period(start_month, last_month)
        scope = [*map(Scope.for_hospital, self.cohort.hospitals), NATIONAL_SCOPE][
            shortfall.unit_index
        ]
        phrase_by_count = {0.0: "No cases have", 1.0: "Only one case has"}
        count_text = phrase_by_count.get(
            shortfall.case_count, f"Only {shortfall.case_count:,.0f} cases have"
        )
        summary = (
            f"{count_text} arrived{' nationally' if scope.is_national else ''} for {period}, "
            f"where about {shortfall.expected:,.0f} would be usual."
        )
        evidence = SubmissionEvidence(
            received_count=int(shortfall.case_count), expected_count=round(shortfall.expected)
        )
        finding = _build_submission_finding(scope, start_month, summary, evidence)
        finding = replace(finding, until=get_last_day(last_month))
        if not scope.is_national:
            return finding
        hospital_shortfalls = (
            other
            for other in self.shortfalls
            if other.unit_index != shortfall.unit_index and other.is_within(shortfall)
        )
        return add_affected_hospitals(
            finding, (self.cohort.hospitals[other.unit_index] for other in hospital_shortfalls)
        )

    def _detect_never_submitted(self) -> Iterator[Finding]:
        """Yield a finding for each hospital that is configured as open but has sent no cases."""
        has_started = dict(zip(self.cohort.hospitals, self.has_started[-1], strict=True))
        for code, hospital in self.settings.hospitals.items():
            if hospital.opened and not hospital.closed and not has_started.get(code):
                start_month = get_month(hospital.opened - timedelta(days=1)) + 1
                if (self.months[self.is_due] >= start_month).any():
                    summary = f"It opened on {hospital.opened}, and no cases have arrived."
                    yield _build_submission_finding(
                        Scope.for_hospital(code), start_month, summary, SubmissionEvidence()
                    )


def _build_submission_finding(
    scope: Scope, start_month: Month, summary: str, evidence: SubmissionEvidence
) -> Finding:
    # Each gap is a separate incident, so that an old one cannot mask the next.
    since = get_first_day(start_month)
    return Finding(
        FindingKind.SUBMISSION,
        Severity.ALARM,
        summary,
        scope=scope,
        subject=f"submission {since:%Y-%m}",
        since=since,
        evidence=evidence,
    )
