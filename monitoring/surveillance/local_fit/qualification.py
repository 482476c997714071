"""Qualifies the verdict of a hospital whose patients the benchmark does not rank."""

from collections.abc import Sequence
from dataclasses import replace

from monitoring.domain.findings import Finding, Severity, Verdict
from monitoring.surveillance.hospitals.standings import Standings, VerdictResult

CAVEAT = "The model does not rank this hospital's patients, so the expected count is less reliable."


def qualify_verdicts(standings: Standings, fit_findings: Sequence[Finding]) -> None:
    """Add CAVEAT to each verdict that rests on a model with an alarm in `fit_findings`.

    An alarm stands, since care that harms low-risk patients also weakens the ranking.
    """
    comparison = standings.comparison
    benchmark = comparison.cohort.get_benchmark(comparison.outcome)
    hospital_codes = {
        finding.hospital
        for finding in fit_findings
        if finding.severity == Severity.ALARM and benchmark and finding.model == benchmark.name
    }
    standings.verdict_results = [
        add_fit_caveat(result) if comparison.hospital_codes[index] in hospital_codes else result
        for index, result in zip(standings.hospital_indices, standings.verdict_results, strict=True)
    ]


def add_fit_caveat(result: VerdictResult) -> VerdictResult:
    finding = result.finding
    return replace(
        result,
        verdict=Verdict.INCOMPLETE if result.verdict == Verdict.BETTER else result.verdict,
        reason=f"{result.reason} {CAVEAT}",
        finding=finding and replace(finding, summary=f"{finding.summary} {CAVEAT}"),
        has_poor_fit=True,
    )
