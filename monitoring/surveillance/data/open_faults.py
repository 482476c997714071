"""Keeps a data alarm open while its wrong cases remain, and dates the end of its fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray
from monitoring.domain.findings import Finding, FindingKind, IncidentKey, Scope, Severity
from monitoring.domain.findings.evidence import CaseTest, FaultSignature
from monitoring.domain.findings.fault_cases import get_scope_mask
from monitoring.domain.findings.matching import is_same_incident
from monitoring.domain.months import Month, format_period, get_last_day, get_month
from monitoring.surveillance.data.change_points import DECISIVE_LOG_RATIO
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, SampleTotals
from monitoring.surveillance.data.signatures import (
    apply_case_test,
    derive_signatures,
    describe_case_test,
    get_baseline_totals,
    get_fault_totals,
)

# A fault that only a model's fit reveals has no signature in any one field.
CASE_LEVEL_KINDS = (
    FindingKind.UNITS,
    FindingKind.CODING,
    FindingKind.MISSING_VALUES,
    FindingKind.MISSING_OUTCOMES,
)
# A partly corrected fault remains if it exceeds the baseline by this z-score and odds ratio.
MIN_RESIDUAL_Z, MIN_RESIDUAL_ODDS_RATIO = 2.33, 1.5


@dataclass(frozen=True)
class FaultStatus:
    """What the current data show of one signature."""

    signature: FaultSignature  # with `last_month` brought up to date
    first_month: Month
    totals: SampleTotals  # from `first_month` to the signature's last month
    remains: bool
    has_ended: bool  # later months are clean


def follow_up_faults(
    cohort: Cohort, detected: Sequence[Finding], open_findings: Sequence[Finding]
) -> tuple[list[Finding], dict[IncidentKey, str]]:
    """Return `detected` with the open alarms that still hold, and a note for each other one."""
    findings, closing_notes = list(detected), {}
    for alarm in filter(_is_case_level_alarm, open_findings):
        # An alarm from an earlier release, or from a later stage, has no stored signature.
        signatures = alarm.evidence.signatures or derive_signatures(cohort, alarm)
        statuses = [
            _check_signature(cohort, alarm, signature)
            for signature in signatures
            if is_testable(cohort, signature.test)
        ]
        related = [finding for finding in findings if is_same_incident(finding, alarm)]
        if remaining := [status for status in statuses if status.remains]:
            findings = [finding for finding in findings if finding not in related]
            findings.append(_update_alarm(cohort, alarm, remaining, related))
        elif statuses:
            # A watch would keep the corrected alarm open. The next run opens its own incident.
            watches = [finding for finding in related if finding.severity == Severity.WATCH]
            findings = [finding for finding in findings if finding not in watches]
            closing_notes[alarm.incident_key] = (
                f"Since corrected: {_describe_status(cohort, statuses[0])}"
                if statuses[0].totals.n
                else "None of these cases is in the window any more."
            )
    return [_add_signatures(cohort, finding) for finding in findings], closing_notes


def _is_case_level_alarm(finding: Finding) -> bool:
    return (
        finding.severity == Severity.ALARM
        and finding.kind in CASE_LEVEL_KINDS
        and finding.since is not None
    )


def is_testable(cohort: Cohort, test: CaseTest) -> bool:
    """Return False if the dictionary has lost the field or outcome of `test`."""
    return test.variable in cohort.cases and test.outcome in ("", *cohort.dictionary.outcomes)


def _add_signatures(cohort: Cohort, finding: Finding) -> Finding:
    if not _is_case_level_alarm(finding) or finding.evidence.signatures:
        return finding
    return finding.with_evidence(signatures=derive_signatures(cohort, finding))


def _update_alarm(
    cohort: Cohort, alarm: Finding, statuses: Sequence[FaultStatus], related: Sequence[Finding]
) -> Finding:
    """Return the finding for an open `alarm`, given this run's `related` detections."""
    signatures = [status.signature for status in statuses]
    has_ended = all(status.has_ended for status in statuses)
    until = get_last_day(max(s.last_month for s in signatures)) if has_ended else None
    detection = next(filter(_is_case_level_alarm, related), None)
    if not detection or not detection.since or not alarm.since:
        return _restate_alarm(cohort, replace(alarm, until=until), statuses)

    is_new_fault = detection.since > alarm.since and (
        detection.kind != alarm.kind or detection.since > (alarm.until or cohort.as_of)
    )
    known_tests = {signature.test.get_key() for signature in signatures}
    new_signatures = [
        signature
        for finding in filter(_is_case_level_alarm, related)
        for signature in derive_signatures(cohort, finding)
        if signature.test.get_key() not in known_tests
    ]
    variables = dict.fromkeys(s.test.variable for s in (*signatures, *new_signatures))
    updated = replace(detection, since=min(alarm.since, detection.since)).with_evidence(
        signatures=(*signatures, *new_signatures),
        recurred_on=detection.since if is_new_fault else alarm.evidence.recurred_on,
        variables=tuple(variables) if len(variables) > 1 else detection.evidence.variables,
    )
    if len(variables) > 1:
        updated = replace(updated, subject=detection.spec.merged_subject or detection.subject)
    if detection.since > alarm.since:
        summary = f"{detection.summary} In all: {_describe_status(cohort, statuses[0])}"
        return replace(updated, summary=summary)
    return updated if new_signatures else replace(updated, until=until)


def _restate_alarm(cohort: Cohort, alarm: Finding, statuses: Sequence[FaultStatus]) -> Finding:
    """Return `alarm` with the current counts, for a fault that is no longer detected."""
    variables = tuple(dict.fromkeys(status.signature.test.variable for status in statuses))
    affected_hospitals = tuple(
        code
        for code in alarm.evidence.affected_hospitals
        if any(
            _check_signature(
                cohort, replace(alarm, scope=Scope.for_hospital(code)), status.signature
            ).remains
            for status in statuses
        )
    )
    evidence = alarm.spec.evidence_type(
        variables=variables if alarm.evidence.variables else (),
        affected_hospitals=affected_hospitals,
        signatures=tuple(status.signature for status in statuses),
        recurred_on=alarm.evidence.recurred_on,
    )
    advice = "Later months look right, but these" if alarm.until else "These"
    summary = f"{_describe_status(cohort, statuses[0])} {advice} cases have not been corrected."
    return replace(alarm, summary=summary, evidence=evidence)


def _check_signature(cohort: Cohort, alarm: Finding, signature: FaultSignature) -> FaultStatus:
    first_month = max(get_month(alarm.since or cohort.monitor_from), int(cohort.month[0]))
    rows = np.flatnonzero(get_scope_mask(cohort, alarm) & (cohort.month >= first_month))
    is_met = apply_case_test(cohort, signature.test, rows)
    month_indices = cohort.month[rows][np.isfinite(is_met)] - first_month
    monthly = SampleTotals(
        np.bincount(month_indices, is_met[np.isfinite(is_met)]), np.bincount(month_indices)
    )
    baseline, log_ratio = get_baseline_totals(signature), compute_log_ratio(signature, monthly)
    faulty_indices = np.flatnonzero(classify_months(log_ratio))
    last_month = int(max([signature.last_month, *(first_month + faulty_indices)]))
    stop = max(last_month - first_month + 1, 0)
    totals = monthly.select_index(slice(stop)).sum_axis(0)
    log_odds_ratio = BINOMIAL_SCALE.estimate_shift(baseline, totals)
    has_residual = (
        log_odds_ratio >= np.log(MIN_RESIDUAL_ODDS_RATIO)
        and BINOMIAL_SCALE.compute_z(baseline, totals) >= MIN_RESIDUAL_Z
    )
    return FaultStatus(
        replace(signature, last_month=last_month),
        first_month,
        totals,
        remains=bool(len(faulty_indices) or log_ratio[:stop].sum() > 0 or has_residual),
        has_ended=bool(log_ratio[stop:].sum() < -DECISIVE_LOG_RATIO),
    )


def compute_log_ratio(signature: FaultSignature, totals: SampleTotals) -> FloatArray:
    """Return the log-likelihood ratio of `totals` under the fault, against the baseline."""
    fault, baseline = (
        BINOMIAL_SCALE.compute_log_likelihood(totals, BINOMIAL_SCALE.apply_link(hypothesis))
        for hypothesis in (get_fault_totals(signature), get_baseline_totals(signature))
    )
    return fault - baseline


def classify_months(log_ratio: FloatArray) -> BoolArray:
    """Return the most probable faulty months, by the Viterbi algorithm.

    `log_ratio` favours the fault over the baseline. Each switch costs DECISIVE_LOG_RATIO.
    """
    advantages = np.zeros(len(log_ratio))  # of the best path that ends faulty, over clean
    advantage = 0.0
    for index, month_log_ratio in enumerate(log_ratio):
        advantage = min(max(advantage, -DECISIVE_LOG_RATIO), DECISIVE_LOG_RATIO) + month_log_ratio
        advantages[index] = advantage
    is_faulty, cutoff = np.zeros(len(log_ratio), bool), 0.0
    for index in reversed(range(len(log_ratio))):
        is_faulty[index] = advantages[index] > cutoff
        cutoff = -DECISIVE_LOG_RATIO if is_faulty[index] else DECISIVE_LOG_RATIO
    return is_faulty


def _describe_status(cohort: Cohort, status: FaultStatus) -> str:
    test, totals = status.signature.test, status.totals
    baseline = get_baseline_totals(status.signature)
    period = format_period(status.first_month, status.signature.last_month)
    if test.outcome and test.operator != "blank":
        return (
            f"{totals.n - totals.total:,.0f} {cohort.dictionary.outcomes[test.outcome].events} are "
            f"recorded for {period}, where {totals.n * (1 - baseline.mean):,.0f} would be usual."
        )
    return (
        f"{describe_case_test(cohort.dictionary, test)} in {totals.total:,.0f} of "
        f"{totals.n:,.0f} cases for {period} "
        f"({totals.mean:.1%}), where {baseline.mean:.1%} is usual."
    )
