"""Results in each procedure group that the dictionary declares."""

from functools import cached_property

import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Block, Table, Text, truncate_table
from monitoring.documents.formatters import format_count, format_interval, format_number
from monitoring.reports import components
from monitoring.reports.labels import capitalise_first
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.surveillance.analysis.comparison import DECLARED_GROUPS, compare_units
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.hospitals.funnel import BANDS

TITLE = "Results by procedure group"
RESULT_HEADERS = ["Funnel plot", *components.RESULT_COLUMNS[1:]]
MAX_NATIONAL_ROWS = 30
NOTE = (
    "Groups may overlap, and raise no alarms. With several groups, some results fall outside the "
    f"95% limits by chance. A group of fewer than {MIN_CELL_SIZE} cases is left out."
)


class ProcedureGroupSection(ReportSection):
    order = 20

    @cached_property
    def _results(self) -> HospitalPartitions:
        report_data = self.report_data
        if not report_data.cohort.dictionary.groups:
            return HospitalPartitions(pd.DataFrame())
        tables = {
            outcome.name: compare_units(report_data.get_period_cases(outcome), by=DECLARED_GROUPS)
            .drop(columns="surgeon")
            .query(f"n >= {MIN_CELL_SIZE}")
            for outcome in report_data.outcomes
        }
        return HospitalPartitions(components.concat_tables(tables, "outcome"))

    def build_national_content(self) -> SectionContent | None:
        results = self._results.table
        if results.empty:
            return None
        outliers = ArrayTable.from_table(
            results[results["funnel_band"].isin([BANDS[0], BANDS[-1]])]
        )
        rows = [
            [self.report_data.get_hospital_name(code), *cells]
            for code, cells in zip(outliers["hospital"], self._build_rows(outliers), strict=True)
        ]
        table = Table.from_rows(
            "Beyond the 99.8% limits", ["Hospital", "Group", *RESULT_HEADERS], rows, 3
        )
        blocks = truncate_table(table, MAX_NATIONAL_ROWS, "The downloads have the rest.")
        blocks = blocks or [Text("No hospital is beyond the 99.8% limits in any group.")]
        return SectionContent(TITLE, [*blocks, Text(NOTE, "note")], {"groups": results})

    def build_hospital_content(self, code: str) -> SectionContent | None:
        results = self._results[code]
        if not len(results):
            return None
        title = f"Over {self.report_data.outcomes[0].period_label}"
        blocks: list[Block] = [
            Table.from_rows(title, ["Group", *RESULT_HEADERS], self._build_rows(results), 2),
            Text(NOTE, "note"),
        ]
        return SectionContent(TITLE, blocks, {"groups": results})

    def _build_rows(self, results: ArrayTable) -> list[list[str]]:
        labels = {outcome.name: outcome.label for outcome in self.report_data.outcomes}
        return [
            [
                row.group if len(labels) == 1 else f"{labels[row.outcome]}: {row.group}",
                capitalise_first(row.funnel_band),
                format_count(row.n),
                format_count(row.observed),
                format_number(row.expected, 1),
                format_interval(row.oe, row.oe_low, row.oe_high),
            ]
            for row in results.iter_rows()
        ]
