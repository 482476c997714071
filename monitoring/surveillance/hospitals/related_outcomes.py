"""Keeps a hospital's signals for an outcome and for its complications in one incident."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, Impact, IncidentKey, Severity


def get_primary_outcome(dictionary: Dictionary, outcome: str) -> str:
    """Return the first outcome among whose complications `outcome` is, or else `outcome`.

    A composite that is derived from such a complication counts as one.
    """
    source_fields = dictionary.get_source_fields([dictionary.outcomes[outcome].field])
    return next(
        (
            name
            for name, candidate in dictionary.outcomes.items()
            if source_fields.intersection(candidate.complications)
            or (name == outcome and candidate.complications)
        ),
        outcome,
    )


def merge_related_findings(
    dictionary: Dictionary, findings: Iterable[Finding], open_findings: Sequence[Finding]
) -> Iterator[Finding]:
    """Yield one finding per scope and primary outcome: its first alarm, or else its first watch.

    `findings` are in the dictionary's order of outcomes.
    """
    groups: dict[IncidentKey, list[Finding]] = defaultdict(list)
    for finding in findings:
        primary_outcome = get_primary_outcome(dictionary, finding.outcome)
        topic = "" if primary_outcome == finding.outcome else primary_outcome
        keyed_finding = replace(finding, primary_outcome=topic)
        groups[keyed_finding.incident_key].append(keyed_finding)
    open_alarms = {
        finding.incident_key: finding
        for finding in open_findings
        if finding.severity == Severity.ALARM and finding.spec.impact == Impact.PERFORMANCE
    }
    review_keys = {
        finding.incident_key
        for finding in chain(open_findings, *groups.values())
        if finding.severity == Severity.ALARM and finding.spec.closing_rule.alarm_needs_review
    }
    for key, group in groups.items():
        if key in review_keys:
            group = [*map(_demote_unless_reviewed, group)]
        first, *others = [item for item in group if item.severity == Severity.ALARM] or group
        outcomes = {finding.outcome for finding in others}
        if first.severity == Severity.ALARM and key in open_alarms:
            outcomes.update(open_alarms[key].outcomes)  # they still await review
        other_outcomes = [
            name for name in dictionary.outcomes if name in outcomes - {first.outcome}
        ]
        if not other_outcomes:
            yield first
            continue
        labels = "; ".join(dictionary.outcomes[name].label or name for name in other_outcomes)
        yield replace(
            first.with_evidence(other_outcomes=tuple(other_outcomes)),
            summary=f"{first.summary} This {first.severity} also covers: {labels}.",
        )


def _demote_unless_reviewed(finding: Finding) -> Finding:
    """Keep an alarm that clears by itself from replacing one that awaits a person's review."""
    if finding.spec.closing_rule.alarm_needs_review:
        return finding
    return replace(finding, severity=Severity.WATCH)
