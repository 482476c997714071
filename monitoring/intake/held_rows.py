"""Describes held rows to whoever decides them. The descriptions contain patient data."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import CASE, DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.rows import (
    HELD_AGAINST,
    LINE,
    REASON,
    STATE,
    Column,
    Rows,
    compare_columns,
    select_rows,
)
from monitoring.intake.matching.corrections import find_events
from monitoring.store import batches, case_history
from monitoring.store.configurations import get_current_codes
from monitoring.store.database import Store

_STATUS_FIELD = "status"
_REHELD_REASON = "it came to need a decision when another batch was withdrawn"


@dataclass(frozen=True)
class ValueChange:
    field: str
    label: str
    old: str  # "" if missing
    new: str
    is_outcome: bool  # it changes an outcome, or whether an event counts


@dataclass(frozen=True)
class HeldRow:
    line: int
    hospital: str
    case: str
    operation_date: date
    reasons: list[str]
    is_new_case: bool  # it replaces no stored case, so every old value is ""
    changes: list[ValueChange]

    @property
    def changes_outcome(self) -> bool:
        return not self.is_new_case and any(change.is_outcome for change in self.changes)


def list_held_rows(store: Store, batch: int) -> list[HeldRow]:
    """Return the undecided rows of `batch`, each with what confirming it would change."""
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        rows = case_history.load_held_rows(db, dictionary, batch)
        rows = select_rows(rows, np.argsort(rows[LINE]))
        stored_rows = case_history.load_target_revisions(db, dictionary, rows)
        issues = batches.list_validation_issues(db, batch)
        current_codes = get_current_codes(db)
    reasons_by_line: dict[int, list[str]] = {}
    for issue in issues:
        for line in issue.rows if issue.action == IssueAction.HELD else ():
            reasons_by_line.setdefault(line, []).append(issue.rule)
    changes = _list_changes(stored_rows, rows, dictionary)
    return [
        HeldRow(
            line,
            current_codes.get(rows[HOSPITAL][index], rows[HOSPITAL][index]),
            rows[CASE][index],
            rows[DATE][index].item().date(),
            reasons_by_line.get(line, [_REHELD_REASON]),
            bool(rows[HELD_AGAINST][index] < 0),
            changes[index],
        )
        for index, line in enumerate(rows[LINE].tolist())
    ]


def _list_changes(
    old_rows: Rows, new_rows: Rows, dictionary: Dictionary
) -> list[list[ValueChange]]:
    is_new_case = new_rows[HELD_AGAINST] < 0
    changes: list[list[ValueChange]] = [[] for _ in is_new_case]

    def add_changes(name: str, field: Field, old: Column, new: Column, is_outcome: Column) -> None:
        is_changed = np.where(is_new_case, ~pd.isna(new), ~compare_columns(old, new))
        is_outcome = np.broadcast_to(is_outcome, len(changes))
        for index in np.flatnonzero(is_changed):
            old_text = "" if is_new_case[index] else _format_value(old[index], field)
            new_text = _format_value(new[index], field)
            changes[index].append(
                ValueChange(name, field.label or name, old_text, new_text, bool(is_outcome[index]))
            )

    id_name = dictionary.operation_id or "case"
    for name, column in ((dictionary.hospital, HOSPITAL), (id_name, CASE), (dictionary.date, DATE)):
        field = Field(type="date" if column == DATE else "text", label=dictionary.get_label(name))
        add_changes(name, field, old_rows[column], new_rows[column], False)
    outcome_fields = {
        name
        for outcome in dictionary.outcomes.values()
        for name in (outcome.field, outcome.eligible)
    }
    for name, field in dictionary.stored_fields.items():
        if name not in dictionary.key_fields:
            add_changes(name, field, old_rows[name], new_rows[name], name in outcome_fields)
    old_events, new_events = find_events(old_rows, dictionary), find_events(new_rows, dictionary)
    changes_event = np.any([old_events[name] != new_events[name] for name in new_events], axis=0)
    old_status, new_status = _describe_states(old_rows), _describe_states(new_rows)
    add_changes(_STATUS_FIELD, Field(type="text"), old_status, new_status, changes_event)
    return changes


def _describe_states(rows: Rows) -> Column:
    pairs = zip(rows[STATE], rows[REASON], strict=True)
    return np.array([f"{state}: {reason}" if reason else state for state, reason in pairs], object)


def _format_value(value: Column, field: Field) -> str:
    if pd.isna(value):
        return ""
    if field.type == "date":
        return f"{value.item():%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if field.type == "boolean":
        return "yes" if value else "no"
    return value if isinstance(value, str) else f"{value:.10g}"
