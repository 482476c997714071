"""A hospital's case mix, compared with the country's."""

from functools import cached_property, partial

import numpy as np

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import (
    Block,
    Table,
    Text,
)
from monitoring.documents.formatters import format_number, format_percent
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.surveillance.case_mix.shift import MIN_STANDARDISED_DIFFERENCE, PREDICTED_RISK_LABEL

MAX_CASE_MIX_ROWS = 10


class CaseMixSection(ReportSection):
    order = 70

    @cached_property
    def _case_mix(self) -> HospitalPartitions:
        return HospitalPartitions(self.report_data.case_mix.dropna(subset="value"))

    def build_hospital_content(self, code: str) -> SectionContent:
        case_mix = self._case_mix[code]
        blocks = _build_case_mix_blocks(case_mix)
        return SectionContent("Your patients and the country’s", blocks, {"case-mix": case_mix})


def _build_case_mix_blocks(case_mix: ArrayTable) -> list[Block]:
    if not len(case_mix):
        return [Text("There were too few patients in the latest twelve months to describe them.")]
    rows = []
    for row in case_mix.select_rows(slice(MAX_CASE_MIX_ROWS)).iter_rows():
        format_value = (
            format_percent
            if row.kind == "share" or row.variable == PREDICTED_RISK_LABEL
            else partial(format_number, digits=1)
        )
        # With few patients, the difference must also exceed two standard errors.
        is_significant = abs(row.difference) >= max(MIN_STANDARDISED_DIFFERENCE, 2 / np.sqrt(row.n))
        direction = "↑\xa0Higher" if row.difference > 0 else "↓\xa0Lower"
        rows.append(
            [
                row.label,
                format_value(row.value),
                format_value(row.national),
                direction if is_significant else "Similar",
            ]
        )
    note = (
        "Percentages are of all patients, and numbers are means of the recorded values. "
        "Expected counts already allow for the risk factors that the model uses. "
        "A difference that surprises you may be a difference in how it is recorded."
    )
    title = "The largest differences, in the latest twelve months"
    return [
        Table(title, ["Patients", "You", "Country", "You are"], "wnnt", rows),
        Text(note, "note"),
    ]
