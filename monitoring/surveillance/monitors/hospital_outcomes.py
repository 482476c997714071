"""Compares each hospital's outcomes with its peers', and gives it a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from monitoring.domain.findings import Cause, Finding
from monitoring.surveillance.budget import get_compared_outcomes
from monitoring.surveillance.hospitals.comparison import BUDGET_SHARE, HospitalComparison
from monitoring.surveillance.hospitals.data_checks import find_unchecked_low_outliers
from monitoring.surveillance.hospitals.recalibration import build_benchmarked_cases
from monitoring.surveillance.hospitals.reference import find_faulty_hospitals
from monitoring.surveillance.hospitals.related_outcomes import merge_related_findings
from monitoring.surveillance.hospitals.standings import Standings
from monitoring.surveillance.local_fit.qualification import qualify_verdicts
from monitoring.surveillance.monitor import MonitorContext, Stage


class HospitalOutcomeMonitor:
    stage = Stage.OUTCOMES
    budget_share = BUDGET_SHARE

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield the faults, revised with the signals that they explain, and then the signals."""
        cohort = context.cohort
        earlier_findings = context.get_findings(before=self.stage)
        faults = [finding for finding in earlier_findings if finding.cause != Cause.MODEL]
        fit_findings = [finding for finding in earlier_findings if finding.cause == Cause.MODEL]
        standings_by_outcome = [
            Standings(_build_comparison(context, outcome, faults, alarms_per_year), faults)
            for outcome in get_compared_outcomes(cohort)
        ]
        context.standings += standings_by_outcome
        for standings in standings_by_outcome:
            qualify_verdicts(standings, fit_findings)
            faults += standings.missing_outcome_faults
        yield from (_append_explained_signals(fault, standings_by_outcome) for fault in faults)
        signals = [
            result.finding
            for standings in standings_by_outcome
            for result in standings.verdict_results
            if result.finding
        ]
        yield from merge_related_findings(cohort.dictionary, signals, context.open_findings)
        for standings in standings_by_outcome:
            yield from standings.data_check_findings


def _build_comparison(
    context: MonitorContext, outcome: str, faults: Sequence[Finding], alarms_per_year: float
) -> HospitalComparison:
    """Compare the hospitals with those whose data are neither faulty nor implausibly good."""
    cohort = context.cohort

    def compare_without(hospital_codes: set[str]) -> HospitalComparison:
        cases = build_benchmarked_cases(cohort, outcome, hospital_codes)
        return HospitalComparison(
            cohort, outcome, context.settings, context.restarts, cases, alarms_per_year
        )

    faulty_hospitals = find_faulty_hospitals(cohort, outcome, faults)
    comparison = compare_without(faulty_hospitals)
    if low_outliers := find_unchecked_low_outliers(comparison):
        return compare_without(faulty_hospitals | low_outliers)
    return comparison


def _append_explained_signals(fault: Finding, standings_by_outcome: Sequence[Standings]) -> Finding:
    """Return `fault` with its summary extended by the outcome signals that it explains."""
    event_labels = [
        standings.event_label
        for standings in standings_by_outcome
        if any(result.explained_by == fault.incident_key for result in standings.verdict_results)
    ]
    if not event_labels:
        return fault
    possessive = "some hospitals'" if fault.scope.is_national else "the hospital's"
    excess_text = (
        f"It would account for {possessive} apparent excess of {' and '.join(event_labels)}."
    )
    return replace(fault, summary=f"{fault.summary} {excess_text}")


MONITOR = HospitalOutcomeMonitor
