"""Merges related findings, so that each data fault has one finding."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import cache

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import (
    NATIONAL_SCOPE,
    Finding,
    FindingKind,
    Impact,
    Severity,
    get_kind_spec,
)
from monitoring.domain.months import get_month

MIN_MERGE_COUNT = 3
MIN_MERGE_HOSPITAL_SHARE = 0.25  # with the same alarm, for it to become national
MAX_CONCURRENT_GAP_MONTHS = 2  # between the starts of two findings
MAX_LISTED_VARIABLES = 5
_CHANGE_TEXT_BY_MERGED_KIND = {
    FindingKind.MISSING_VALUES: "went missing",
    FindingKind.CODING: "changed",
}
# If one variable has findings of several kinds, the first in this list is the likeliest cause.
_KIND_PRIORITY: list[str] = [
    FindingKind.UNITS,
    FindingKind.MISSING_OUTCOMES,
    FindingKind.MISSING_VALUES,
    FindingKind.CODING,
]


def merge_findings(
    scored_findings: Iterable[tuple[Finding, float]], dictionary: Dictionary, hospital_count: int
) -> list[Finding]:
    """Reduce (finding, z-score) pairs to one finding per fault."""
    ranked_findings = sorted(
        scored_findings,
        key=lambda pair: (not _is_alarm(pair[0]), _KIND_PRIORITY.index(pair[0].kind), -pair[1]),
    )
    findings = [
        _select_representative(group)
        for group in _group_findings((f for f, _ in ranked_findings), lambda f: f.incident_key)
    ]
    findings = [
        finding
        for group in _group_findings(findings, lambda finding: finding.subject)
        for finding in _merge_across_hospitals(group, hospital_count)
    ]
    return [
        finding
        for group in _group_findings(findings, lambda finding: finding.scope)
        for finding in _merge_across_variables(
            _drop_dependent_findings(group, dictionary), dictionary
        )
    ]


def add_affected_hospitals(national_finding: Finding, hospital_codes: Iterable[str]) -> Finding:
    """Add `hospital_codes`, whose findings it replaces, to a national finding's evidence."""
    update = {"affected_hospitals": tuple(sorted(set(hospital_codes)))}
    return replace(national_finding, evidence=national_finding.evidence.model_copy(update=update))


def _group_findings(
    findings: Iterable[Finding], key: Callable[[Finding], Hashable]
) -> list[list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[key(finding)].append(finding)
    return list(groups.values())


def _is_alarm(finding: Finding) -> bool:
    return finding.severity is Severity.ALARM


def _get_start_month(finding: Finding) -> int:
    return get_month(finding.since or date.min)


def _are_concurrent(first: Finding, second: Finding) -> bool:
    return abs(_get_start_month(first) - _get_start_month(second)) <= MAX_CONCURRENT_GAP_MONTHS


def _select_representative(group: Sequence[Finding]) -> Finding:
    """Return the top-ranked finding, or for a unit change the earliest of equal severity.

    A unit change late in a month appears first as a few outliers, and only later in the mean.
    """
    top_finding = group[0]
    if top_finding.kind != FindingKind.UNITS:
        return top_finding
    return min(
        (
            finding
            for finding in group
            if finding.kind == top_finding.kind and finding.severity is top_finding.severity
        ),
        key=_get_start_month,
    )


def _merge_across_hospitals(group: list[Finding], hospital_count: int) -> list[Finding]:
    hospital_findings = [finding for finding in group if not finding.scope.is_national]
    national_finding = next(
        (
            finding
            for finding in group
            if finding.scope.is_national and (_is_alarm(finding) or not finding.evidence.is_empty)
        ),
        None,
    )
    if national_finding:
        subsumed_findings = [
            finding for finding in hospital_findings if _is_subsumed(finding, national_finding)
        ]
        national_finding = add_affected_hospitals(
            national_finding,
            (finding.hospital for finding in subsumed_findings if _is_alarm(finding)),
        )
        return [
            national_finding,
            *(finding for finding in hospital_findings if finding not in subsumed_findings),
        ]
    same_kind_alarms = max(
        _group_findings(filter(_is_alarm, hospital_findings), lambda finding: finding.kind),
        key=len,
        default=[],
    )
    if len(same_kind_alarms) < max(MIN_MERGE_COUNT, hospital_count * MIN_MERGE_HOSPITAL_SHARE):
        return group
    earliest_alarm = min(same_kind_alarms, key=_get_start_month)
    summary = (
        f"{len(same_kind_alarms)} hospitals have the same fault. At the first: "
        f"{earliest_alarm.summary}"
    )
    merged_finding = add_affected_hospitals(
        replace(
            earliest_alarm,
            scope=NATIONAL_SCOPE,
            summary=summary,
            evidence=earliest_alarm.spec.evidence_type(),
        ),
        (finding.hospital for finding in same_kind_alarms),
    )
    return [
        merged_finding,
        *(finding for finding in hospital_findings if finding.kind != earliest_alarm.kind),
    ]


def _is_subsumed(hospital_finding: Finding, national_finding: Finding) -> bool:
    """Return whether `hospital_finding` is part of `national_finding`.

    Some hospitals adopt a new form late, so a later fault of the same kind == included. A later
    fault of another kind == separate.
    """
    is_late_adoption = (
        _get_start_month(hospital_finding) > _get_start_month(national_finding)
        and hospital_finding.kind == national_finding.kind
        and _is_alarm(national_finding)
    )
    return is_late_adoption or _are_concurrent(hospital_finding, national_finding)


def _drop_dependent_findings(group: list[Finding], dictionary: Dictionary) -> list[Finding]:
    """Drop the findings that are a consequence of another one at the same hospital."""
    get_sources = cache(lambda name: dictionary.get_source_fields([name]))

    def is_caused_by(finding: Finding, cause: Finding) -> bool:
        if not _are_concurrent(finding, cause) or (_is_alarm(finding) and not _is_alarm(cause)):
            return False
        field = dictionary.fields[finding.subject]
        if cause.spec.impact == Impact.OUTCOMES:
            return finding.kind == cause.kind or field.phase == "post"
        shared_sources = get_sources(finding.subject) & get_sources(cause.subject)
        is_weaker = _is_alarm(cause) and not _is_alarm(finding) and finding.kind == cause.kind
        return (
            field.type == "risk"
            or bool(shared_sources)
            or (is_weaker and finding.kind == FindingKind.CODING)
        )

    independent_findings: list[Finding] = []
    # A risk field is computed from the other fields, so it is processed last.
    for finding in sorted(
        group, key=lambda finding: dictionary.fields[finding.subject].type == "risk"
    ):
        if not any(is_caused_by(finding, cause) for cause in independent_findings):
            independent_findings.append(finding)
    return independent_findings


def _merge_across_variables(group: list[Finding], dictionary: Dictionary) -> list[Finding]:
    for kind, change in _CHANGE_TEXT_BY_MERGED_KIND.items():
        same_kind_findings = [
            finding for finding in group if finding.kind == kind and not finding.evidence.is_empty
        ]
        clusters = (
            [other for other in same_kind_findings if _are_concurrent(finding, other)]
            for finding in same_kind_findings
        )
        largest_cluster = max(clusters, key=len, default=[])
        if len(largest_cluster) < MIN_MERGE_COUNT:
            continue
        labels = [dictionary.get_label(finding.subject) for finding in largest_cluster]
        labels_text = ", ".join(labels[:MAX_LISTED_VARIABLES]) + (
            f" and {len(labels) - MAX_LISTED_VARIABLES} more"
            if len(labels) > MAX_LISTED_VARIABLES
            else ""
        )
        spec = get_kind_spec(kind)
        most_severe_finding = max(largest_cluster, key=_is_alarm)
        merged_finding = replace(
            most_severe_finding,
            subject=spec.merged_subject,
            summary=(
                f"{len(largest_cluster)} variables {change} together: {labels_text}. "
                f"{most_severe_finding.summary}"
            ),
            evidence=spec.evidence_type(
                variables=tuple(finding.subject for finding in largest_cluster)
            ),
        )
        if merged_finding.scope.is_national:
            merged_finding = add_affected_hospitals(
                merged_finding,
                (code for finding in largest_cluster for code in finding.affected_hospitals),
            )
        group = [merged_finding, *(finding for finding in group if finding not in largest_cluster)]
    return group
