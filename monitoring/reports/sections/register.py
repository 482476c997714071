"""Each hospital's disagreements with the death registers loaded by the run's date."""

from functools import cached_property

import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Table, Text, truncate_table
from monitoring.documents.formatters import format_count, format_date
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.store import register
from monitoring.store.configurations import get_current_codes

MAX_ROWS = 100
COUNT_LABELS = {
    "matched": "Cases matched",
    "unreported": "Events not reported",
    "blank": "Blanks filled",
    "unconfirmed": "Events not in the register",
}


class RegisterSection(ReportSection):
    def build_national_content(self) -> SectionContent | None:
        return self._build_content(ArrayTable.from_table(self._comparisons.table))

    def build_hospital_content(self, code: str) -> SectionContent | None:
        return self._build_content(self._comparisons[code])

    @cached_property
    def _comparisons(self) -> HospitalPartitions:
        with self.report_data.store.begin_read() as db:
            rows = register.load_comparisons(db)
            current_codes = get_current_codes(db, self.report_data.run.last_batch)
        rows["hospital"] = rows["hospital"].replace(current_codes)
        rows = rows[rows["loaded"] <= pd.Timestamp(self.report_data.run.as_of)]
        return HospitalPartitions(
            rows.sort_values(["loaded", "unreported"], ascending=False, kind="stable")
        )

    def _build_content(self, comparisons: ArrayTable) -> SectionContent | None:
        if not len(comparisons):
            return None
        rows = [
            [
                self.report_data.get_hospital_name(row.hospital),
                row.outcome,
                format_date(row.loaded),
                *(format_count(getattr(row, name)) for name in COUNT_LABELS),
            ]
            for row in comparisons.iter_rows()
        ]
        columns = ["Hospital", "Outcome", "Compared on", *COUNT_LABELS.values()]
        table = Table.from_rows("Disagreements with the register", columns, rows, 3)
        blocks = [
            *truncate_table(table, MAX_ROWS, "The rest are in the table “register”."),
            Text("Events not reported, and blanks, were taken from the register.", "note"),
        ]
        return SectionContent("Check against a register", blocks, {"register": comparisons})
