"""Decides whether a hospital's data faults and missing outcomes could change its result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitoring.domain.findings import Finding, Impact, Severity
from monitoring.domain.findings.evidence import SubmissionEvidence
from monitoring.domain.months import get_month
from monitoring.surveillance.attribution import affects_outcome
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.statistics import HospitalStatistics
from monitoring.surveillance.hospitals.unknown_cases import IncompleteCounts

# A gap that is newer or larger than this could hide a recent change from the CUSUM.
MIN_TOLERATED_GAP_AGE_MONTHS = 6
MAX_TOLERATED_GAP_SHARE = 0.1  # of the hospital's cases


class DataQuality:
    """The data faults that bear on one outcome, by hospital index."""

    def __init__(
        self,
        comparison: HospitalComparison,
        statistics: HospitalStatistics,
        data_findings: Sequence[Finding],
    ) -> None:
        self._comparison, self._statistics = comparison, statistics
        self._faults_by_code: dict[str, list[Finding]] = defaultdict(list)
        for finding in data_findings:
            if finding.outcome in ("", comparison.outcome) or self._affects_outcome(finding):
                for code in finding.affected_hospitals:
                    self._faults_by_code[code].append(_redact_shared_fault(finding))

    def get_faults(self, hospital_index: int) -> list[Finding]:
        return self._faults_by_code[self._comparison.hospital_codes[hospital_index]]

    def get_submission_gaps(self, hospital_index: int) -> list[Finding]:
        faults = self.get_faults(hospital_index)
        return [fault for fault in faults if fault.spec.impact == Impact.SUBMISSION]

    def find_completeness_fault(self, hospital_index: int) -> Finding | None:
        """Return a fault that leaves too much unknown for the hospital to have a result."""
        gaps = self.get_submission_gaps(hospital_index)
        if gaps and self._could_gaps_change_result(hospital_index, gaps):
            return gaps[-1]
        return next(
            (
                fault
                for fault in self.get_faults(hospital_index)
                if fault.severity == Severity.ALARM and self._affects_outcome(fault)
            ),
            None,
        )

    def find_quality_fault(self, hospital_index: int) -> Finding | None:
        """Return a fault in the recorded values that could account for an extreme result."""
        return next(
            (
                fault
                for fault in self.get_faults(hospital_index)
                if fault.spec.impact == Impact.OUTCOMES
                or (fault.severity == Severity.ALARM and fault.spec.impact != Impact.SUBMISSION)
            ),
            None,
        )

    def is_reliable(self, hospital_index: int) -> bool:
        """Return whether correcting the data would leave the funnel's 99.8% result unchanged."""
        statistics = self._statistics
        if statistics.is_outlier[hospital_index] and self.find_quality_fault(hospital_index):
            return False
        return not (
            self.find_completeness_fault(hospital_index)
            or self._could_change_result(hospital_index)
        )

    def _affects_outcome(self, fault: Finding) -> bool:
        return affects_outcome(fault, self._comparison.cohort.dictionary, self._comparison.outcome)

    def _could_gaps_change_result(self, hospital_index: int, gaps: Sequence[Finding]) -> bool:
        """Test the absent cases at their 99.9% limit of events, under the CUSUM's odds ratio."""
        cohort, case_counts = self._comparison.cohort, self._statistics.columns["n"]
        absent_share = 0.0
        for gap in gaps:
            # A thin month may lack exactly its events, so all of its usual cases count as absent.
            baseline_count = gap.get_evidence(SubmissionEvidence).expected_count
            age_months = get_month(cohort.as_of) - get_month(gap.since or cohort.as_of)
            if not baseline_count or age_months <= MIN_TOLERATED_GAP_AGE_MONTHS:
                return True
            case_count = case_counts.sum() if gap.scope.is_national else case_counts[hospital_index]
            absent_share += baseline_count / max(case_count, 1)
        if absent_share > MAX_TOLERATED_GAP_SHARE or not case_counts[hospital_index]:
            return True
        absent_expected = absent_share * self._statistics.expected_of_all[hospital_index]
        return self._could_change_result(hospital_index, absent_expected)

    def _could_change_result(self, hospital_index: int, absent_expected: float = 0.0) -> bool:
        """Return whether the missing outcomes and absent cases could cross a 99.8% limit."""
        observed, expected, missing_count = (
            self._statistics.columns[name][[hospital_index]]
            for name in ("observed", "expected", "missing")
        )
        if not expected[0] or not (missing_count[0] or absent_expected):
            return not expected[0]
        missing_expected = self._statistics.expected_of_all[hospital_index] - expected
        counts = IncompleteCounts(
            observed, expected, missing_count, missing_expected, np.array([absent_expected])
        )
        comparison = self._comparison
        return bool(
            counts.could_cross_outer_limit(comparison.settings.odds_ratio, comparison.tau2)[0]
        )


def _redact_shared_fault(fault: Finding) -> Finding:
    """Return `fault` with a generic summary if it is shared by several hospitals.

    One hospital's verdict must not disclose another hospital's counts.
    """
    if not fault.scope.is_national:
        return fault
    summary = (
        "This hospital is one of several with the same fault in their data "
        f"({fault.kind.replace('-', ' ')}: {fault.subject})."
    )
    return replace(fault, summary=summary)
