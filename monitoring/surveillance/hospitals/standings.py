"""Computes each hospital's verdict, and the resulting findings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from monitoring.domain.findings import Finding, FindingKind, IncidentKey, Scope, Severity, Verdict
from monitoring.domain.findings.evidence import OutcomeEvidence
from monitoring.domain.findings.finding import get_blanks_topic
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.surveillance.attribution import attribute_to_fault
from monitoring.surveillance.hospitals import data_checks
from monitoring.surveillance.hospitals.attribution import (
    depends_on_blanks,
    find_explaining_fault,
    find_missing_outcome_fault,
)
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.data_quality import DataQuality
from monitoring.surveillance.hospitals.funnel import BANDS, WITHIN_BAND_INDEX
from monitoring.surveillance.hospitals.statistics import HospitalStatistics

STANDING_COLUMNS = (
    *("outcome", "hospital", "verdict", "reason", "n", "observed", "expected", "missing"),
    *("pending", "oe", "oe_low", "oe_high", "oe_missing_as_none", "oe_missing_as_events"),
    *("funnel_band", "cusum", "cusum_limit", "cusum_better", "effect", "effect_low"),
    *("effect_high", "since", "detectable_odds_ratio", "is_reference", "is_reliable"),
)
MIN_NOTED_MISSING_SHARE = 0.05  # of a signal's cases, for its summary to mention the missing ones


@dataclass(frozen=True)
class VerdictResult:
    """A hospital's verdict, with its finding and any data fault that explains it."""

    verdict: Verdict
    reason: str
    finding: Finding | None = None
    explained_by: IncidentKey | None = None
    has_poor_fit: bool = False  # the benchmark does not rank the hospital's patients
    is_unconfirmed: bool = False  # its signal would not hold if no blank outcome were an event

    @property
    def has_doubtful_signal(self) -> bool:
        return self.is_unconfirmed or self.explained_by is not None


class Standings:
    """The hospital verdicts for one outcome, taking `data_findings` into account."""

    def __init__(self, comparison: HospitalComparison, data_findings: Sequence[Finding]) -> None:
        self.comparison = comparison
        self.event_label = comparison.cohort.dictionary.outcomes[comparison.outcome].events
        self.statistics = HospitalStatistics(comparison)
        self.data_quality = DataQuality(comparison, self.statistics, data_findings)
        self.missing_outcome_faults: list[Finding] = []  # detected while attributing a signal
        self.data_check_findings: list[Finding] = []
        self._columns = columns = self.statistics.columns
        self.has_no_peers = np.count_nonzero(columns["n"]) < 2
        case_counts = columns["n"] + columns["missing"] + columns["pending"]
        self.hospital_indices = [
            index
            for index, case_count in enumerate(case_counts)
            if case_count or self.data_quality.get_faults(index)
        ]
        self.verdict_results = [
            self._get_signal_verdict(index) or self._get_non_signal_verdict(index)
            for index in self.hospital_indices
        ]

    def get_columns(self) -> dict[str, Any]:
        """Return the standings table as a mapping with the keys in STANDING_COLUMNS."""
        indices, results = self.hospital_indices, self.verdict_results
        columns = {name: values[indices] for name, values in self._columns.items()} | {
            "outcome": [self.comparison.outcome] * len(results),
            "hospital": [self.comparison.hospital_codes[index] for index in indices],
            "verdict": [result.verdict.value for result in results],
            "reason": [result.reason for result in results],
            "since": [result.finding.since if result.finding else None for result in results],
            "is_reliable": np.fromiter(map(self._is_reliable, indices, results, strict=True), bool),
        }
        return {name: columns[name] for name in STANDING_COLUMNS}

    def _is_reliable(self, hospital_index: int, result: VerdictResult) -> bool:
        """Return whether the hospital's data are sound enough for its result to be published."""
        if result.verdict == Verdict.INCOMPLETE or result.has_doubtful_signal:
            return False
        is_low = self.statistics.exact_band[hospital_index] == 0
        if is_low and not self._get_check_date(hospital_index):
            return False
        return self.data_quality.is_reliable(hospital_index)

    def _get_signal_verdict(self, hospital_index: int) -> VerdictResult | None:
        comparison, chart = self.comparison, self.comparison.deterioration_cusum
        if self.has_no_peers:
            return None
        if chart.has_signal(hospital_index):
            return self._get_cusum_verdict(hospital_index)
        is_high = (
            self.statistics.band[hospital_index] > WITHIN_BAND_INDEX
            or self.statistics.exact_band[hospital_index] == len(BANDS) - 1
        )
        if not is_high or self._has_too_few_events(hospital_index):
            return None
        reason = f"{self._describe_counts(hospital_index)}. {self._describe_band(hospital_index)}"
        # After a resolved incident the verdict remains a watch, but no new finding is raised.
        window_start = np.datetime64(get_first_day(comparison.cases.first_month))
        if comparison.resolved_on[hospital_index] >= window_start:
            return VerdictResult(Verdict.WATCH, reason)
        finding = self._build_finding(hospital_index, Severity.WATCH, reason, "oe")
        return VerdictResult(Verdict.WATCH, reason, finding)

    def _get_cusum_verdict(self, hospital_index: int) -> VerdictResult:
        comparison = self.comparison
        if not comparison.deterioration_cusum.has_alarm(hospital_index):
            finding = self._build_cusum_finding(
                hospital_index, Severity.WATCH, "This may yet be chance"
            )
            return VerdictResult(Verdict.WATCH, finding.summary, finding)
        finding = self._build_cusum_finding(
            hospital_index, Severity.ALARM, "Chance is unlikely to explain this"
        )
        if fault := self._find_explaining_fault(hospital_index):
            finding = attribute_to_fault(fault, finding)
            return VerdictResult(Verdict.WATCH, finding.summary, finding, fault.incident_key)
        if depends_on_blanks(comparison, hospital_index):
            finding = self._build_unconfirmed_finding(hospital_index)
            return VerdictResult(Verdict.WATCH, finding.summary, finding, is_unconfirmed=True)
        return VerdictResult(Verdict.ALARM, finding.summary, finding)

    def _build_unconfirmed_finding(self, hospital_index: int) -> Finding:
        """Return an alarm that asks for the blank outcomes, or a watch if it has been resolved."""
        comparison = self.comparison
        finding = self._build_cusum_finding(
            hospital_index,
            Severity.ALARM,
            "Blank outcomes could explain this, so it is unconfirmed",
        )
        resolved_on = comparison.get_resolution_dates([get_blanks_topic(comparison.outcome)])
        is_resolved = resolved_on[hospital_index] >= np.datetime64(finding.since)
        severity = Severity.WATCH if is_resolved else Severity.ALARM
        return replace(finding, kind=FindingKind.UNCONFIRMED_EXCESS, severity=severity)

    def _find_explaining_fault(self, hospital_index: int) -> Finding | None:
        faults = self.data_quality.get_faults(hospital_index)
        fault = find_explaining_fault(self.comparison, hospital_index, faults)
        if not fault and (fault := find_missing_outcome_fault(self.comparison, hospital_index)):
            self.missing_outcome_faults.append(fault)
        return fault

    def _get_non_signal_verdict(self, hospital_index: int) -> VerdictResult:
        if fault := self.data_quality.find_completeness_fault(hospital_index):
            return VerdictResult(Verdict.INCOMPLETE, fault.summary)
        if self._has_too_few_events(hospital_index):
            expected = self.statistics.expected_of_all[hospital_index]
            reason = f"Only {expected:.1f} {self.event_label} were expected"
            return VerdictResult(Verdict.TOO_FEW, f"{reason}, too few to show a difference.")
        if self.has_no_peers:
            return VerdictResult(Verdict.TOO_FEW, "There is no other hospital to compare with.")
        if self._could_missing_outcomes_change_verdict(hospital_index):
            missing_count = self._columns["missing"][hospital_index]
            reason = f"Cases with no outcome or no risk: {missing_count:,}"
            return VerdictResult(Verdict.INCOMPLETE, f"{reason}. They could change the verdict.")
        if self._has_improvement_signal(hospital_index):
            return self._get_better_verdict(hospital_index)
        reason = f"{self._describe_counts(hospital_index)}."
        if gaps := self.data_quality.get_submission_gaps(hospital_index):
            reason += f" {gaps[-1].summary} That is too few to change the result."
        return VerdictResult(Verdict.AS_EXPECTED, reason)

    def _get_better_verdict(self, hospital_index: int) -> VerdictResult:
        if fault := self.data_quality.find_quality_fault(hospital_index):
            caveat = "Results look better than expected, but the data are in doubt"
            return VerdictResult(Verdict.INCOMPLETE, f"{caveat}: {fault.summary}")
        reason = self._describe_counts(hospital_index) + (
            f". {self._describe_band(hospital_index)}"
            if self.statistics.is_outlier[hospital_index]
            else ", with a long run of good results."
        )
        if checked_on := self._get_check_date(hospital_index):
            check_text = f"The data were checked in {format_month(get_month(checked_on))}."
            return VerdictResult(Verdict.BETTER, f"{reason} {check_text}")
        reason += (
            f" Unreported {self.event_label} would look the same, so the verdict waits for an "
            "operator to record a data check."
        )
        code = self.comparison.hospital_codes[hospital_index]
        self.data_check_findings.append(
            data_checks.build_check_finding(code, self.comparison.outcome, reason)
        )
        return VerdictResult(Verdict.INCOMPLETE, reason)

    def _has_improvement_signal(self, hospital_index: int) -> bool:
        chart = self.comparison.improvement_cusum
        return bool(
            self.statistics.exact_band[hospital_index] == 0
            or chart.current[hospital_index] >= chart.limit[hospital_index]
        )

    def _could_missing_outcomes_change_verdict(self, hospital_index: int) -> bool:
        """Return whether the verdict would differ if every missing outcome were an event."""
        comparison, chart = self.comparison, self.comparison.improvement_cusum
        missing_count = self._columns["missing"][hospital_index]
        if not missing_count:
            return False
        if (
            not self._columns["n"][hospital_index]
            or self.statistics.band_missing_as_events[hospital_index] > WITHIN_BAND_INDEX
            or comparison.worst_case_cusum.has_signal(hospital_index)
        ):
            return True
        if self.statistics.exact_band[hospital_index] == 0:
            is_still_better = self.statistics.exact_band_missing_as_events[hospital_index] == 0
        else:
            is_still_better = not self._has_improvement_signal(hospital_index)
        penalty = missing_count * np.log(comparison.settings.odds_ratio)
        return not (
            is_still_better
            or chart.current[hospital_index] - penalty >= chart.limit[hospital_index]
        )

    def _get_check_date(self, hospital_index: int) -> date | None:
        code = self.comparison.hospital_codes[hospital_index]
        return data_checks.get_valid_check_date(self.comparison, code)

    def _has_too_few_events(self, hospital_index: int) -> bool:
        return (
            self.statistics.expected_of_all[hospital_index]
            < self.comparison.settings.least_expected_events
        )

    def _describe_counts(self, hospital_index: int) -> str:
        n, observed, expected = (
            self._columns[name][hospital_index] for name in ("n", "observed", "expected")
        )
        return (
            f"Since {format_month(self.comparison.cases.first_month)}: "
            f"{observed:,} {self.event_label} in "
            f"{n:,} cases, where {expected:,.1f} were expected"
        )

    def _describe_band(self, hospital_index: int) -> str:
        band = self.statistics.band[hospital_index]
        exact_band = self.statistics.exact_band[hospital_index]
        is_masked = self.statistics.is_outlier[hospital_index] and band != exact_band
        side, limit_label = BANDS[exact_band if is_masked else band].split()
        if not is_masked:
            return f"That is {side} the funnel plot's {limit_label} limit."
        return (
            f"That is {side} the 99.8% limit for chance alone, though inside the wider limit that "
            "allows for differences between hospitals."
        )

    def _build_cusum_finding(
        self, hospital_index: int, severity: Severity, strength_text: str
    ) -> Finding:
        comparison, cases = self.comparison, self.comparison.cases
        signal_indices = comparison.get_signal_indices(hospital_index)
        # The CUSUM leaves zero at an event. Report only the month, to avoid disclosing that case's
        # date.
        month = int(cases.month[signal_indices[0]])
        observed = int(cases.outcome[signal_indices].sum())
        expected = float(cases.peer_risk[signal_indices].sum())
        summary = (
            f"Since {format_month(month)}: "
            f"{observed:,} {self.event_label} in {len(signal_indices):,} cases, where "
            f"other hospitals' results for such patients would give {expected:,.1f}. "
            f"{strength_text}."
        )
        is_missing = ~cases.is_observed & (cases.hospital == hospital_index)
        missing_count = np.count_nonzero(is_missing[signal_indices[0] :])
        if missing_count > MIN_NOTED_MISSING_SHARE * len(signal_indices):
            summary += (
                f" Cases left out for having no outcome or no risk: {missing_count:,}. "
                f"If few of those were {self.event_label}, the excess is smaller."
            )
        chart = comparison.deterioration_cusum
        evidence = OutcomeEvidence(
            case_count=len(signal_indices),
            observed=observed,
            expected=round(expected, 1),
            # Rounding to fewer digits could make the displayed peak differ from the report's.
            cusum=round(float(chart.peak[hospital_index]), 6),
            limit=round(float(chart.limit[hospital_index]), 2),
        )
        return self._build_finding(
            hospital_index, severity, summary, "cusum", get_first_day(month), evidence
        )

    def _build_finding(
        self,
        hospital_index: int,
        severity: Severity,
        summary: str,
        subject: str,
        since: date | None = None,
        evidence: OutcomeEvidence | None = None,
    ) -> Finding:
        comparison = self.comparison
        model = comparison.cohort.get_benchmark(comparison.outcome)
        oe = round(float(self._columns["oe"][hospital_index]), 2)
        return Finding(
            FindingKind.WORSE_OUTCOMES,
            severity,
            summary,
            scope=Scope.for_hospital(comparison.hospital_codes[hospital_index]),
            outcome=comparison.outcome,
            model=model.name if model else "",
            subject=subject,
            since=since,
            evidence=(evidence or OutcomeEvidence()).model_copy(update={"oe": oe}),
        )
