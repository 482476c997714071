"""Formats the one-line summary of a batch."""

from collections.abc import Mapping, Sequence

from monitoring.domain.batch_results import (
    BatchResult,
    IssueAction,
    ValidationIssue,
    is_wholly_held,
)
from monitoring.intake.validation.field_validation import IDENTIFIER_RULE

_COUNT_LABELS = {
    "new": "new",
    "corrected": "corrected",
    "unchanged": "already stored and counted once",
    "repeated": "duplicated in the file and counted once",
    "held": "held for confirmation",
    "already_held": "already held from an earlier file",
    "unmatched": "matching no case",
    "erased": "erased earlier and not stored",
}


def format_accepted_summary(counts: Mapping[str, int], issues: Sequence[ValidationIssue]) -> str:
    parts = [
        ", ".join(f"{counts[key]:,} {label}" for key, label in _COUNT_LABELS.items() if counts[key])
    ]
    parts += [
        f"{counts[key]:,} of them {key}" for key in ("quarantined", "excluded") if counts[key]
    ]
    if counts["queried"]:
        parts.append(f"{format_count(counts['queried'], 'row')} to check")
    if counts["blanked"]:
        parts.append(f"{format_count(counts['blanked'], 'value')} blanked")
    if unknown_columns := [
        issue for issue in issues if issue.action == IssueAction.NOT_STORED and not issue.rows
    ]:
        parts.append(
            f"{format_count(len(unknown_columns), 'column')} not in the dictionary and not stored"
        )
    if identifiers := [issue for issue in issues if issue.rule == IDENTIFIER_RULE]:
        parts.append(
            f"{format_count(len(identifiers), 'column')} of identifiers or free text not stored"
        )
    row_count_text = format_count(counts["rows"], "row")
    if is_wholly_held(counts):
        return f"received {row_count_text}, none counted until confirmed: {'; '.join(parts)}"
    return f"accepted {row_count_text}: {'; '.join(parts)}"


def format_rejection_reason(
    invalid_count: int, row_count: int, quarantine_issues: Sequence[ValidationIssue]
) -> str:
    most_frequent = max(quarantine_issues, key=lambda issue: len(issue.rows))
    rule = ": ".join(filter(None, [most_frequent.column, most_frequent.rule]))
    return (
        f"{invalid_count:,} of {row_count:,} rows fail their checks ({rule}). "
        f"{most_frequent.remedy}"
    )


def format_repeat_summary(previous: BatchResult) -> str:
    clause = "" if previous.is_wholly_held else "it is counted once and "
    return f"already received as batch {previous.batch}, so {clause}nothing has changed"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
