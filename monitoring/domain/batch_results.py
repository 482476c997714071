"""Batch results and validation issues reported to a file's sender, with no patient data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from itertools import groupby

# The reason of a "withdrawn" revision that cancels every earlier revision of its case.
VOID_REASON = "void"


class IssueAction(StrEnum):
    """The action taken for a validation issue, in decreasing order of severity."""

    REJECTED = "rejected"
    QUARANTINED = "quarantined"
    HELD = "held"
    NOT_STORED = "not stored"
    BLANKED = "blanked"
    EXCLUDED = "excluded"
    CONVERTED = "converted"
    FILLED = "filled"
    NOTED = "noted"


class BatchState(StrEnum):
    ACCEPTED = "accepted"
    QUARANTINED = "quarantined"  # accepted, with rows quarantined
    REJECTED = "rejected"
    REPEAT = "repeat"  # only in a BatchResult: nothing is stored
    WITHDRAWAL = "withdrawal"
    CONFIRMATION = "confirmation"
    DISCARD = "discard"
    ERASURE = "erasure"
    RESTATEMENT = "restatement"  # applies an edit of the dictionary or of former hospital codes


@dataclass(frozen=True)
class ValidationIssue:
    """One rule, and the rows of one file that it applied to."""

    action: IssueAction
    column: str
    rule: str
    remedy: str = ""
    rows: Sequence[int] = ()  # empty if it is about the whole file

    def format_row_ranges(self, max_ranges: int | None = None) -> str:
        return format_row_ranges(self.rows, max_ranges)


def format_row_ranges(rows: Sequence[int], max_ranges: int | None = None) -> str:
    """Return `rows` as at most `max_ranges` ranges, such as "2-4, 9"."""
    row_groups = [
        [row for _, row in group]
        for _, group in groupby(enumerate(rows), lambda pair: pair[1] - pair[0])
    ]
    ranges_text = ", ".join(
        f"{group[0]}-{group[-1]}" if len(group) > 1 else str(group[0])
        for group in row_groups[:max_ranges]
    )
    omitted_count = sum(map(len, row_groups[max_ranges:])) if max_ranges else 0
    return f"{ranges_text} and {omitted_count:,} more" if omitted_count else ranges_text


@dataclass(frozen=True)
class BatchResult:
    """The result of a batch, which is one file or one decision about stored cases."""

    batch: int
    name: str
    state: BatchState
    received: date
    actor: str
    summary: str
    hospitals: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # rows, new, corrected, unchanged...

    @property
    def is_wholly_held(self) -> bool:
        """Whether rows of the file were held, and none counted without a decision."""
        return is_wholly_held(self.counts)

    @property
    def needs_attention(self) -> bool:
        """Whether the validation report requires action from the sender."""
        has_errors = self.state in (BatchState.REJECTED, BatchState.QUARANTINED)
        flagged_counts = ("held", "already_held", "queried", "blanked", "erased")
        return has_errors or any(map(self.counts.get, flagged_counts))


def is_wholly_held(counts: Mapping[str, int]) -> bool:
    has_counted_rows = any(map(counts.get, ("new", "corrected", "unchanged")))
    return not has_counted_rows and any(map(counts.get, ("held", "already_held")))
