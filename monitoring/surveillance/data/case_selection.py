"""Detects a hospital that stops operating on high-risk patients.

Recoding moves cases to lower risks and keeps their number. Selection removes cases, and leaves the
low-risk ones as they were.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
from pydantic import Field

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.findings import (
    Audience,
    Cause,
    Finding,
    FindingKind,
    FindingKindSpec,
    Impact,
    IncidentKey,
    Scope,
    get_kind_spec,
)
from monitoring.domain.findings.evidence import Evidence
from monitoring.domain.findings.spec import Guidance
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.surveillance.budget import get_compared_outcomes
from monitoring.surveillance.data.change_points import (
    DECISIVE_LOG_RATIO,
    ChangePoint,
    EffectThreshold,
    find_change_points,
)
from monitoring.surveillance.data.grid import MonthHospitalGrid
from monitoring.surveillance.data.limits import SCAN_MULTIPLICITY, ControlLimits
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, SampleTotals
from monitoring.surveillance.data.signatures import compute_signature_z, derive_signatures
from monitoring.surveillance.monthly_cache import MonthlyCache, MonthlyRows
from monitoring.surveillance.restarts import get_resolution_dates

SUBJECT = "case selection"
# Quantiles of each month's national predicted risks, so that a promotion moves no case.
LOW_RISK_QUANTILE, UNSELECTED_QUANTILE, HIGH_RISK_QUANTILE = 0.5, 0.7, 0.85
BAND_COUNT = 4
# The series is the share of cases that are not high-risk.
SELECTION_THRESHOLD = EffectThreshold(
    np.log(2), min_share_change=0.03, min_case_change=5, increases_only=True, min_cases_before=100
)
MONTHLY_VOLUME_CV = 0.05  # beyond Poisson variation and the peers' seasons
MAX_ONSET_LEAD_MONTHS = 6  # a fault that began earlier than the selection is unrelated to it
# A variable is recoded if it changed this clearly among cases that selection does not reach.
MIN_RECODING_Z = 4.0


class SelectionEvidence(Evidence):
    high_risk_count: int = Field(default=0, title="High-risk cases")
    expected_high_risk_count: float = Field(default=0, title="Usual high-risk cases")
    case_count: int = Field(default=0, title="Cases")
    expected_case_count: int = Field(default=0, title="Usual cases")


CASE_SELECTION_SPEC = FindingKindSpec(
    "case-selection",
    Cause.CASE_MIX,
    SelectionEvidence,
    (Audience.OPERATOR, Audience.LEAD),
    Guidance(
        "Possible change in case selection",
        "High-risk patients are being declined or referred elsewhere, or left out of the export.",
        "The hospital compares its theatre log and its declined referrals with the cases sent.",
    ),
    headline_topic=None,
)


@dataclass(frozen=True)
class SelectionResult:
    finding: Finding
    explained_findings: Sequence[Finding]  # coding findings that follow from the selection


class SelectionMonitor:
    def __init__(
        self,
        cohort: Cohort,
        grid: MonthHospitalGrid,
        restarts: Mapping[IncidentKey, date],
        cache: MonthlyCache,
    ) -> None:
        self.cohort, self.grid = cohort, grid
        benchmarks = (cohort.get_benchmark(outcome) for outcome in get_compared_outcomes(cohort))
        benchmark = next(benchmarks, None)
        self._risk = benchmark.risk if benchmark else np.full(len(cohort.day), np.nan)
        self._scored_rows = MonthlyRows(cohort, np.flatnonzero(~np.isnan(self._risk)))
        self.counts = np.zeros((BAND_COUNT, *grid.shape))  # [band, month, hospital]
        if len(self._scored_rows.rows):
            month_indices = cohort.month[self._scored_rows.first_rows] - grid.first_month
            self.counts[:, month_indices] = cache.compute_results(
                self._scored_rows, self._count_bands, grid.shape[1], self._risk
            ).swapaxes(0, 1)
        resolved_on = get_resolution_dates(restarts, cohort.hospitals, [(Cause.CASE_MIX, SUBJECT)])
        self.counts *= np.array(cohort.months, "datetime64[M]")[:, None] > resolved_on

    def _get_bands(self, rows: IntArray) -> IntArray:
        """Return the band of the benchmark's risk, from 0, for each of one month's scored rows."""
        risk = self._risk[rows]
        quantiles = np.array([LOW_RISK_QUANTILE, UNSELECTED_QUANTILE, HIGH_RISK_QUANTILE])
        return np.sort(risk)[(quantiles * len(rows)).astype(int)].searchsorted(risk)

    def _count_bands(self, rows: IntArray) -> FloatArray:
        counts = np.zeros((BAND_COUNT, self.grid.shape[1]))
        np.add.at(counts, (self._get_bands(rows), self.cohort.hospital_index[rows]), 1)
        return counts

    @cached_property
    def _is_unselected(self) -> BoolArray:
        """A mask of the cases up to UNSELECTED_QUANTILE, which selection does not reach."""
        mask = np.zeros(len(self._risk), bool)
        for rows in np.split(self._scored_rows.rows, self._scored_rows.offsets[1:-1]):
            mask[rows] = self._get_bands(rows) < 2
        return mask

    def detect_selection(
        self, data_findings: Sequence[Finding], alarms_per_year: float
    ) -> Iterator[SelectionResult]:
        case_counts = self.counts.sum(axis=0)
        hospital_count = int(case_counts.any(axis=0).sum())
        limits = ControlLimits.from_budget(alarms_per_year, SCAN_MULTIPLICITY * hospital_count)
        # Each hospital is a series with no peers, since the bands are already net of the country.
        totals = SampleTotals(case_counts - self.counts[-1], case_counts)
        for change_point in find_change_points(
            totals.select_index(slice(None), None),
            totals,
            BINOMIAL_SCALE,
            [SELECTION_THRESHOLD] * case_counts.shape[1],
            limits.watch_z,
        ):
            start_month = self.grid.first_month + change_point.start_index
            scope = Scope.for_hospital(self.cohort.hospitals[change_point.series_index])
            faults = [
                finding
                for finding in data_findings
                if finding.scope == scope
                and finding.spec.impact == Impact.INPUTS
                and get_month(finding.since or date.min) >= start_month - MAX_ONSET_LEAD_MONTHS
            ]
            explained = [fault for fault in faults if not self._is_recoding(fault)]
            expected_count, log_ratio = self._compare_volume(change_point)
            # Beside a true data fault, the volume must be decisive in favour of selection.
            min_log_ratio = DECISIVE_LOG_RATIO * (1 if len(explained) < len(faults) else -1)
            if log_ratio >= min_log_ratio and start_month >= get_month(self.cohort.monitor_from):
                finding = self._build_finding(change_point, scope, expected_count, limits)
                yield SelectionResult(finding, explained)

    def _is_recoding(self, fault: Finding) -> bool:
        if fault.kind != FindingKind.CODING:
            return True
        signatures = derive_signatures(self.cohort, fault, self._is_unselected)
        return any(compute_signature_z(signature) >= MIN_RECODING_Z for signature in signatures)

    def _compare_volume(self, change_point: ChangePoint) -> tuple[float, float]:
        """Return the usual case count, and the log-likelihood ratio of selection to recoding."""
        index, start = change_point.series_index, change_point.start_index
        case_counts = self.counts.sum(axis=0)
        is_active = case_counts[:, index] > 0
        peer_counts = (case_counts.sum(axis=1) - case_counts[:, index]) * is_active
        exposure_ratio = (peer_counts[start:].sum() + 0.5) / (peer_counts[:start].sum() + 0.5)

        def compute_squared_z(monthly_counts: FloatArray) -> float:
            before, after = monthly_counts[:start].sum() + 0.5, monthly_counts[start:].sum() + 0.5
            variance = 1 / before + 1 / after + MONTHLY_VOLUME_CV**2 / is_active[start:].sum()
            return float(np.log(after / (before * exposure_ratio)) ** 2 / variance)

        log_ratio = (
            compute_squared_z(case_counts[:, index]) - compute_squared_z(self.counts[0, :, index])
        ) / 2
        return float(change_point.before.n * exposure_ratio), log_ratio

    def _build_finding(
        self, change_point: ChangePoint, scope: Scope, expected_count: float, limits: ControlLimits
    ) -> Finding:
        start_month, after = self.grid.first_month + change_point.start_index, change_point.after
        evidence = SelectionEvidence(
            high_risk_count=int(after.n - after.total),
            expected_high_risk_count=round(expected_count * float(1 - change_point.before.mean), 1),
            case_count=int(after.n),
            expected_case_count=round(expected_count),
        )
        summary = (
            f"Since {format_month(start_month)}: {evidence.high_risk_count:,} operations on "
            f"patients in the country's highest {1 - HIGH_RISK_QUANTILE:.0%} of predicted risk, "
            f"where {evidence.expected_high_risk_count:,.0f} would be usual, and "
            f"{evidence.case_count:,} in all, where {evidence.expected_case_count:,} would be. "
            "This may be a change in case selection."
        )
        return Finding(
            CASE_SELECTION_SPEC.name,
            limits.get_severity(change_point.z),
            summary,
            scope=scope,
            subject=SUBJECT,
            since=get_first_day(start_month),
            evidence=evidence,
        )


def add_coding_restarts(restarts: Mapping[IncidentKey, date]) -> dict[IncidentKey, date]:
    """Return `restarts`, in which a resolved selection also accepts its variables' new levels."""
    extended_restarts, topic = dict(restarts), get_kind_spec(FindingKind.CODING).merged_subject
    for key, resolved_on in restarts.items():
        if (key.cause, key.topic) == (Cause.CASE_MIX, SUBJECT):
            coding_key = IncidentKey(Cause.DATA, key.scope, topic)
            extended_restarts[coding_key] = max(resolved_on, restarts.get(coding_key, date.min))
    return extended_restarts
