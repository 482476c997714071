"""Detects missing outcomes and under-reported events."""

from collections.abc import Iterator, Mapping
from datetime import date

import numpy as np
from scipy.special import bdtr, pdtr

from monitoring.domain.cohort import Cohort, FloatArray
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import MissingOutcomeEvidence
from monitoring.domain.months import format_month, get_first_day, get_month
from monitoring.surveillance.data.change_points import (
    DECISIVE_LOG_RATIO,
    EffectThreshold,
    find_change_points,
)
from monitoring.surveillance.data.grid import MonthHospitalGrid
from monitoring.surveillance.data.limits import (
    EPSILON,
    MIN_EXPOSURE,
    SCAN_MULTIPLICITY,
    ControlLimits,
)
from monitoring.surveillance.data.national import (
    find_national_change_points,
    get_scope,
)
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, SampleTotals

MISSING_THRESHOLD = EffectThreshold(
    np.log(3), min_share_change=0.05, min_case_change=5, increases_only=True
)
NATIONAL_MISSING_THRESHOLD = EffectThreshold(
    np.log(3), min_share_change=0.10, min_case_change=20, increases_only=True
)
UNREPORTED_EVENT_SHARE = 0.9  # under the likelihood ratio's alternative hypothesis
MIN_MISSING_COUNT = 2
PEER_MISSING_PSEUDOCOUNT = 20  # far fewer missing outcomes are not a national increase
MIN_MISSING_RATE = 1 / 5000  # lower bound on a hospital's baseline rate
# Events are under-reported if there are under a fifth as many as expected, and the count would be
# improbable even at half the baseline rate.
MAX_UNDERREPORTING_RATIO, MAX_HALVED_RATE_P = 0.2, 0.003
MIN_EXPECTED_EVENTS = 4  # under-reporting is tested only above this count
MAX_IMPUTED_SHARE = 0.1  # of the expected events, for cases to count as risk-adjusted
MAX_PRIOR_CASE_RATIO = 3  # prior cases from peers, per case of the hospital's own
MAX_PEER_RATE_RATIO = 3  # caps the rise in a baseline rate that the peers' rise can justify
TEST_COUNT = 3  # a rise in blanks, selective blanks and under-reporting share the allowance


class OutcomeMonitor:
    """Detects missing values and under-reported events for one outcome."""

    def __init__(
        self,
        cohort: Cohort,
        grid: MonthHospitalGrid,
        name: str,
        restarts: Mapping[IncidentKey, date],
        alarms_per_year: float,
    ) -> None:
        self.cohort, self.grid, self.name = cohort, grid, name
        self.outcome = cohort.dictionary.outcomes[name]
        self.observed = cohort.get_observed_outcome(name)
        self.first_month = grid.first_month
        self.missing_totals = SampleTotals(
            grid.count_cases(self.observed.is_missing),
            grid.case_counts - grid.count_cases(~self.observed.is_due),
        )
        # Unlike a coding change, missing outcomes never become the new baseline. Earlier months
        # remain the baseline, and only the months up to a resolution are excluded.
        self.is_unresolved = np.ones(self.missing_totals.n.shape, bool)
        months = self.first_month + np.arange(len(self.is_unresolved))
        for index, hospital in enumerate(cohort.hospitals if restarts else ()):
            for scope in (Scope.for_hospital(hospital), NATIONAL_SCOPE):
                if resolved_on := restarts.get(IncidentKey(Cause.DATA, scope, self.outcome.field)):
                    self.is_unresolved[:, index] &= months > get_month(resolved_on)
        self.limits = ControlLimits.from_budget(
            alarms_per_year / TEST_COUNT, int(self.missing_totals.n.any(axis=0).sum())
        )

    def detect_faults(self) -> Iterator[tuple[Finding, float]]:
        """Yield (finding, z-score) pairs. Several may describe the same fault."""
        yield from self._detect_missing_increase()
        is_observed = self.observed.is_observed
        if not self.outcome.family.is_event or not (self.observed.value == 1).any():
            return
        events = self.grid.count_cases(self.observed.value == 1)
        event_rate = events.sum() / np.count_nonzero(is_observed)
        benchmark = self.cohort.get_benchmark(self.name)
        risk = benchmark.risk if benchmark else np.full(len(is_observed), np.nan)
        is_unscored = np.isnan(risk)
        risk = np.where(is_unscored, event_rate, risk)
        expected = self.grid.sum_values(risk * is_observed)
        calibration_ratio = events.sum() / max(expected.sum(), EPSILON)
        yield from self._detect_selective_missingness(events, risk, calibration_ratio)
        yield from self._detect_underreported_events(
            SampleTotals(events, expected), self.grid.count_cases(is_unscored) * event_rate
        )

    def _detect_missing_increase(self) -> Iterator[tuple[Finding, float]]:
        if not self.missing_totals.total.any():
            return
        is_included = self.is_unresolved | (
            self.missing_totals.mean <= np.median(self.missing_totals.mean, axis=0)
        )
        hospital_totals = SampleTotals(
            *((array * is_included)[:, :, None] for array in self.missing_totals)
        )
        national_totals = hospital_totals.sum_axis(1)
        limits = ControlLimits(self.limits.alarm_p / SCAN_MULTIPLICITY)
        for change_point in (
            *find_change_points(
                hospital_totals,
                national_totals,
                BINOMIAL_SCALE,
                [MISSING_THRESHOLD],
                limits.watch_z,
            ),
            *find_national_change_points(
                self.cohort,
                hospital_totals,
                national_totals,
                BINOMIAL_SCALE,
                [NATIONAL_MISSING_THRESHOLD],
                limits.alarm_z,
            ),
        ):
            if self.is_unresolved[change_point.start_index :, change_point.hospital_index].any():
                summary, evidence = self._describe_missing_outcomes(
                    change_point.before, change_point.after, change_point.start_index
                )
                severity = limits.get_severity(change_point.z)
                yield (
                    self._build_finding(
                        change_point.hospital_index,
                        change_point.start_index,
                        severity,
                        summary,
                        evidence,
                    ),
                    change_point.z,
                )

    def _detect_selective_missingness(
        self, events: FloatArray, risk: FloatArray, calibration_ratio: float
    ) -> Iterator[tuple[Finding, float]]:
        """Yield findings where high-risk cases lack outcomes and recorded events decline."""
        cohort = self.cohort
        if self.missing_totals.total.sum() < MIN_MISSING_COUNT:
            return
        before, after = self.missing_totals.split_at_each_month()
        baseline_rate, baseline_case_count = self._estimate_baseline_missing_rate(before)
        event_rate = events.sum() / np.count_nonzero(self.observed.is_observed)
        event_log_ratio = events * np.log(1 - UNREPORTED_EVENT_SHARE)
        log_ratio_limit = -np.log(self.limits.watch_p)
        missing_rows = np.flatnonzero(self.observed.is_missing)
        missing_rows = missing_rows[np.argsort(cohort.hospital_index[missing_rows], kind="stable")]
        hospital_offsets = np.searchsorted(
            cohort.hospital_index[missing_rows], np.arange(events.shape[1] + 1)
        )

        # The log-likelihood ratio is concave in each risk, so the mean risk gives a cheap upper
        # bound.
        suffix_totals = SampleTotals(
            self.grid.sum_values(risk, self.observed.is_missing), events
        ).split_at_each_month()[1]
        mean_unreported_risk = (
            UNREPORTED_EVENT_SHARE
            * calibration_ratio
            * suffix_totals.total
            / np.maximum(after.total, 1)
        )
        upper_bound = after.total * np.log1p(
            mean_unreported_risk / baseline_rate
        ) + suffix_totals.n * np.log(1 - UNREPORTED_EVENT_SHARE)
        is_candidate = (
            self.is_unresolved
            & (after.total >= MIN_MISSING_COUNT)
            & (upper_bound >= log_ratio_limit)
        )
        for hospital_index in np.flatnonzero(is_candidate.any(axis=0)).tolist():
            rows = missing_rows[
                hospital_offsets[hospital_index] : hospital_offsets[hospital_index + 1]
            ]
            month = cohort.month[rows] - self.first_month
            start_indices = np.arange(len(events))[:, None]
            # Arrays are [start, missing case]. Under the null hypothesis, sicker patients stay
            # longer and lack outcomes more often. The null rate is updated case by case, so that an
            # unusually complete first month does not fix it permanently.
            event_probability = np.minimum(calibration_ratio * risk[rows], 1)
            is_after_start = month >= start_indices
            elapsed_cases = before.n[month, hospital_index] - before.n[:, [hospital_index]]
            updated_rate = before.total[:, [hospital_index]] + is_after_start.cumsum(axis=1)
            updated_rate /= baseline_case_count[:, [hospital_index]] + np.maximum(elapsed_cases, 0)
            risk_multiplier = np.sqrt(np.maximum(event_probability / event_rate, 1))
            null_probability = baseline_rate[:, [hospital_index]] * risk_multiplier
            case_log_ratio = np.log1p(UNREPORTED_EVENT_SHARE * event_probability / null_probability)
            adjusted_log_ratio = case_log_ratio - np.log(
                np.maximum(updated_rate / baseline_rate[:, [hospital_index]], 1)
            )
            log_ratio = (adjusted_log_ratio * is_after_start).sum(axis=1) + _compute_suffix_sums(
                event_log_ratio[:, hospital_index]
            )
            start = int(np.where(is_candidate[:, hospital_index], log_ratio, -np.inf).argmax())
            monthly_log_ratio = (
                np.bincount(month, case_log_ratio[start], len(events))
                + event_log_ratio[:, hospital_index]
            )
            has_recovered = (
                _compute_suffix_sums(monthly_log_ratio)[start:].min() < -DECISIVE_LOG_RATIO
            )
            if log_ratio[start] < log_ratio_limit or has_recovered:
                continue
            period_totals = (
                before.select_index(start, hospital_index),
                after.select_index(start, hospital_index),
            )
            summary, evidence = self._describe_missing_outcomes(*period_totals, start)
            recorded_events = int(events[start:, hospital_index].sum())
            summary += (
                f" The blanks may be unreported {self.outcome.events}: "
                f"{recorded_events} were recorded in that time."
            )
            is_alarm = log_ratio[start] >= -np.log(self.limits.alarm_p)
            severity = Severity.ALARM if is_alarm else Severity.WATCH
            finding = self._build_finding(hospital_index, start, severity, summary, evidence)
            yield finding, float(np.sqrt(2 * log_ratio[start]))

    def _estimate_baseline_missing_rate(
        self, before: SampleTotals
    ) -> tuple[FloatArray, FloatArray]:
        """Return the baseline probability of a missing outcome, and its effective sample size.

        It is an upper estimate of the hospital's earlier rate, increased in line with its peers'
        rate, because recent outcomes are reported late at every hospital.
        """
        peers_before, peers_after = _compute_peer_totals(self.missing_totals).split_at_each_month()
        # A hospital with no missing outcomes gains prior cases from peers that have few.
        prior_case_count = np.minimum(
            peers_before.n / (peers_before.total + 1), MAX_PRIOR_CASE_RATIO * before.n
        )
        effective_case_count = before.n + 1 + prior_case_count * (before.total == 0)
        baseline_rate = np.maximum(
            (before.total + 1 + np.sqrt(before.total)) / effective_case_count, MIN_MISSING_RATE
        )
        peer_rate_ratio = (peers_after.total + PEER_MISSING_PSEUDOCOUNT) / (
            peers_after.n * peers_before.mean + PEER_MISSING_PSEUDOCOUNT
        )
        baseline_rate = np.maximum(
            baseline_rate * np.clip(peer_rate_ratio, 1, MAX_PEER_RATE_RATIO),
            baseline_rate + peers_after.mean - peers_before.mean,
        )
        return baseline_rate, effective_case_count

    def _detect_underreported_events(
        self, counts: SampleTotals, imputed_expected: FloatArray
    ) -> Iterator[tuple[Finding, float]]:
        """Yield findings where events are far below both the hospital's past and peer rates.

        `counts` holds observed events as `total` and expected events as `n`. `imputed_expected` is
        the part of the expected events that comes from unscored cases.
        """
        before, after = counts.split_at_each_month()
        peer_totals = _compute_peer_totals(counts).split_at_each_month()[1]
        rate_before, peer_rate = (
            totals.total / np.maximum(totals.n, EPSILON) for totals in (before, peer_totals)
        )
        rate = np.where(
            peer_totals.n > MIN_EXPOSURE, np.minimum(rate_before, peer_rate), rate_before
        )
        # A history with no events gives no baseline. Use the peers' rate if cases are
        # risk-adjusted.
        has_no_baseline = (before.total == 0) & (
            _compute_suffix_sums(imputed_expected) < after.n * MAX_IMPUTED_SHARE
        )
        rate = np.where(has_no_baseline, peer_rate, rate)
        expected = after.n * rate
        is_candidate = (
            self.is_unresolved
            & (after.total < MAX_UNDERREPORTING_RATIO * expected)
            & (expected > MIN_EXPECTED_EVENTS)
        )
        for hospital_index in np.flatnonzero(is_candidate.any(axis=0)).tolist():
            hospital_totals = after.select_index(slice(None), hospital_index)
            history_p, peer_p = (
                _compute_lower_rate_p(
                    hospital_totals, baseline.select_index(slice(None), hospital_index)
                )
                for baseline in (before, peer_totals)
            )
            p = np.maximum(history_p * ~has_no_baseline[:, hospital_index], peer_p)
            start = int(np.where(is_candidate[:, hospital_index], p, np.inf).argmin())
            events, expected_events = hospital_totals.total[start], expected[start, hospital_index]
            # Normal reporting has resumed if it fits the latest months much better.
            recovery_log_ratio = (
                hospital_totals.total * -np.log(1 - UNREPORTED_EVENT_SHARE)
                - UNREPORTED_EVENT_SHARE * hospital_totals.n * rate[start, hospital_index]
            )[start + 1 :]
            if (
                p[start] > self.limits.watch_p
                or (recovery_log_ratio > DECISIVE_LOG_RATIO / 2).any()
            ):
                continue
            halved_rate_p = pdtr(events, expected_events / 2)
            is_alarm = p[start] <= self.limits.alarm_p and halved_rate_p <= MAX_HALVED_RATE_P
            summary = (
                f"{events:.0f} {self.outcome.events} have been recorded since "
                f"{format_month(self.first_month + start)}, "
                f"where {expected_events:.0f} would be usual. "
                "Check that none were left out or recorded wrongly."
            )
            evidence = MissingOutcomeEvidence(
                recorded_events=int(events), expected_events=round(float(expected_events), 1)
            )
            severity = Severity.ALARM if is_alarm else Severity.WATCH
            yield self._build_finding(hospital_index, start, severity, summary, evidence), 0.0

    def _describe_missing_outcomes(
        self, before: SampleTotals, after: SampleTotals, start_index: int
    ) -> tuple[str, MissingOutcomeEvidence]:
        summary = (
            f"{self.outcome.label or self.name} is blank after follow-up for "
            f"{int(after.total):,} of {int(after.n):,} cases "
            f"since {format_month(self.first_month + start_index)} "
            f"({float(after.mean):.1%}), against {float(before.mean):.1%} before."
        )
        return summary, MissingOutcomeEvidence(
            missing_count=int(after.total),
            cases_since=int(after.n),
            share_before=round(float(before.mean), 4),
        )

    def _build_finding(
        self,
        hospital_index: int,
        start_index: int,
        severity: Severity,
        summary: str,
        evidence: MissingOutcomeEvidence,
    ) -> Finding:
        return Finding(
            FindingKind.MISSING_OUTCOMES,
            severity,
            summary,
            scope=get_scope(self.cohort, hospital_index),
            outcome=self.name,
            subject=self.outcome.field,
            since=get_first_day(self.first_month + start_index),
            evidence=evidence,
        )


def _compute_peer_totals(hospital_totals: SampleTotals) -> SampleTotals:
    return (
        hospital_totals.sum_axis(1).select_index(slice(None), None).subtract_totals(hospital_totals)
    )


def _compute_suffix_sums(monthly: FloatArray) -> FloatArray:
    return np.cumsum(monthly[::-1], axis=0)[::-1]


def _compute_lower_rate_p(
    hospital_totals: SampleTotals, baseline_totals: SampleTotals
) -> FloatArray:
    """Return the exact one-sided p-value for equal Poisson rates, or 0 with no baseline."""
    exposure_share = np.clip(
        hospital_totals.n / np.maximum(hospital_totals.n + baseline_totals.n, EPSILON), 0, 1
    )
    p = bdtr(
        hospital_totals.total,
        np.rint(hospital_totals.total + baseline_totals.total).astype(np.int64),
        exposure_share,
    )
    return np.where(baseline_totals.n > MIN_EXPOSURE, p, 0.0)
