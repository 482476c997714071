"""One file's rows during cleaning, with the validation issues recorded for them."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from monitoring.domain.batch_results import IssueAction, ValidationIssue
from monitoring.domain.cohort import BoolArray
from monitoring.domain.expectations import ExpectationResult
from monitoring.domain.rows import INVALID_COLUMNS, LINE, Rows, select_rows

# Marks a row-level fault, which any later version of the row clears.
ROW_LEVEL_FAULT = "_row"


@dataclass
class ParsedBatch:
    rows: Rows
    columns: set[str] = field(default_factory=set)  # the fields and keys that the file has
    issues: list[ValidationIssue] = field(default_factory=list)
    expectation_results: list[ExpectationResult] = field(default_factory=list)

    def add_issue(
        self, mask: BoolArray, action: IssueAction, column: str, rule: str, remedy: str = ""
    ) -> None:
        if mask.any():
            # An issue may cover every row, and a list would take five times the memory.
            lines = array("q", self.rows[LINE][mask].astype(np.int64).tobytes())
            self.issues.append(ValidationIssue(action, column, rule, remedy, lines))

    def quarantine_rows(self, mask: BoolArray, column: str, rule: str, remedy: str) -> None:
        self.rows[INVALID_COLUMNS][mask] += f"{column or ROW_LEVEL_FAULT}\n"
        self.add_issue(mask, IssueAction.QUARANTINED, column, rule, remedy)

    def has_fault(self, column: str) -> BoolArray:
        mask = np.asarray(self.rows[INVALID_COLUMNS] != "")
        mask[mask] = [column in text.split("\n") for text in self.rows[INVALID_COLUMNS][mask]]
        return mask

    def drop_rows(self, mask: BoolArray) -> None:
        if mask.any():
            self.rows = select_rows(self.rows, ~mask)
