"""The verdicts and counts that have changed since the previous edition."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import cached_property

import numpy as np

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Block, Table, Text, truncate_table
from monitoring.documents.formatters import (
    format_count,
    format_date,
)
from monitoring.domain.months import format_month, get_month
from monitoring.reports.components import convert_months_to_iso
from monitoring.reports.labels import format_quantity
from monitoring.reports.report_data import HospitalPartitions, ReportData
from monitoring.reports.sections.base import ReportSection, SectionContent

MAX_LISTED_VERDICT_CHANGES = 25


class RestatementSection(ReportSection):
    order = 90

    @cached_property
    def _restated_counts(self) -> HospitalPartitions:
        return HospitalPartitions(self.report_data.restated_counts)

    def build_national_content(self) -> SectionContent:
        report_data = self.report_data
        change_messages = [
            f"{report_data.get_hospital_name(code)}, {outcome.label}: {change}."
            for code, changes in sorted(report_data.verdict_changes.items())
            for outcome, change in changes
        ]
        if len(change_messages) > MAX_LISTED_VERDICT_CHANGES:
            change_messages[MAX_LISTED_VERDICT_CHANGES:] = [
                f"Another {len(change_messages) - MAX_LISTED_VERDICT_CHANGES:,} verdicts have "
                "changed."
            ]
        return self._build_content(
            ArrayTable.from_table(report_data.restated_counts), change_messages
        )

    def build_hospital_content(self, code: str) -> SectionContent:
        changes = self.report_data.verdict_changes[code]
        change_messages = [f"{outcome.label}: {change}." for outcome, change in changes]
        return self._build_content(self._restated_counts[code], change_messages)

    def _build_content(self, counts: ArrayTable, change_messages: list[str]) -> SectionContent:
        blocks = _build_restatement_blocks(self.report_data, counts, change_messages)
        tables = {"restated": convert_months_to_iso(counts)}
        return SectionContent("Since the last edition", blocks, tables)


def _build_restatement_blocks(
    report_data: ReportData, changes: ArrayTable, verdict_messages: Sequence[str]
) -> list[Block]:
    """Return the blocks that describe what changed since the previous edition.

    `changes` holds rows of `report_data.restated_counts`. `verdict_messages` has one sentence for
    each changed verdict.
    """
    if report_data.previous_run is None:
        return [Text("This is the first edition, so nothing has been restated.")]
    since_text = f"since the edition of {format_date(report_data.previous_run.as_of)}"
    blocks: list[Block] = [Text(sentence) for sentence in verdict_messages]
    if not len(changes):
        return [*blocks, Text(f"No earlier month’s counts have changed {since_text}.")]
    outcome_labels = {outcome.name: outcome.label for outcome in report_data.outcomes}
    totals: dict[tuple[date, str], np.ndarray] = defaultdict(lambda: np.zeros(1, int))
    for outcome, month, *counts in changes.drop_columns("hospital").iter_rows():
        totals[month, outcome] = totals[month, outcome] + counts
    rows = [
        [
            format_month(get_month(month)),
            outcome_labels[outcome],
            *map(_format_count_change, counts[::2], counts[1::2], strict=True),
        ]
        for (month, outcome), counts in sorted(totals.items(), reverse=True)
    ]
    columns = ["Month", "Outcome", "Counted", "Observed", "Missing", "Pending"]
    explanation = (
        f"The counts of {format_quantity(len(set(changes['month'])), 'month')} have changed "
        f"{since_text}, "
        "through completed follow-up, late cases or corrections. Expected counts also move a "
        "little between editions, as the national level is estimated again."
    )
    table = Table("Counts then and now, where they changed", columns, "twnnnn", rows)
    return [
        *blocks,
        Text(explanation),
        *truncate_table(table, 36, "The rest are in the table “restated”."),
    ]


def _format_count_change(previous_count: int, current_count: int) -> str:
    return (
        format_count(current_count)
        if previous_count == current_count
        else f"{previous_count:,} → {current_count:,}"
    )
