"""Each hospital's length of stay, and any other modelled duration, against what was expected."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from monitoring.documents.blocks import Block, Cell, Table, Text, truncate_table
from monitoring.documents.formatters import format_count, format_interval, format_number
from monitoring.domain.findings import Cause, Verdict
from monitoring.reports import components, labels
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.surveillance.analysis.comparison import compare_units
from monitoring.surveillance.analysis.periods import PeriodCases
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.hospitals.funnel import BANDS
from monitoring.surveillance.hospitals.reference import find_faulty_hospitals

TITLE = "Durations, allowing for risk"
MAX_NATIONAL_ROWS = 60
MAX_MISSING_SHARE = 0.1  # with more, the result is "data incomplete"
LONGER, SHORTER = "longer than expected", "shorter than expected"
COLUMNS = ["Result", "Cases", "Mean", "Expected mean", "Observed ÷ expected (95% interval)"]
NOTE = (
    "A result is longer or shorter than expected only beyond the 99.8% limits. Durations raise no "
    "alarms. A short stay is not always good: deaths and transfers shorten it too."
)


class DurationSection(ReportSection):
    order = 5

    @cached_property
    def _results(self) -> dict[str, HospitalPartitions]:
        return {
            name: HospitalPartitions(self._compare_hospitals(cases))
            for name, cases in self.report_data.duration_cases.items()
        }

    @cached_property
    def _download(self) -> HospitalPartitions:
        tables = {name: results.table for name, results in self._results.items()}
        return HospitalPartitions(components.concat_tables(tables, "outcome"))

    def build_national_content(self) -> SectionContent | None:
        blocks: list[Block] = []
        for name, results in self._results.items():
            rows = [
                [self.report_data.get_hospital_name(row.hospital), *self._build_cells(name, row)]
                for row in results.table.sort_values("oe", ascending=False).itertuples()
            ]
            table = Table(self._describe(name), ["Hospital", *COLUMNS], "wtnnnn", rows, True)
            blocks += truncate_table(
                table, MAX_NATIONAL_ROWS, "The table “durations” has them all."
            )
        if not blocks:
            return None
        downloads = {"durations": self._download.table}
        return SectionContent(TITLE, [*blocks, Text(NOTE, "note")], downloads)

    def build_hospital_content(self, code: str) -> SectionContent | None:
        rows = [
            [self._describe(name), *self._build_cells(name, row)]
            for name, results in self._results.items()
            for row in results[code].iter_rows()
        ]
        if not rows:
            return None
        table = Table("Against what was expected", ["Outcome", *COLUMNS], "wtnnnn", rows)
        downloads = {"durations": self._download[code]}
        return SectionContent(TITLE, [table, Text(NOTE, "note")], downloads, summary=[table])

    def _compare_hospitals(self, cases: PeriodCases) -> pd.DataFrame:
        table = compare_units(cases).drop(columns=["surgeon", "group"])
        faults = (
            incident.finding
            for incident in self.report_data.incidents
            if incident.cause == Cause.DATA and incident.alarmed
        )
        faulty_codes = find_faulty_hospitals(cases.cohort, cases.outcome_name, faults)
        case_counts = table["n"] + table["missing"]
        is_small = table["n"] < MIN_CELL_SIZE
        masks_by_result = {
            Verdict.TOO_FEW.value: case_counts < MIN_CELL_SIZE,
            Verdict.INCOMPLETE.value: is_small
            | (table["missing"] > MAX_MISSING_SHARE * case_counts)
            | table["hospital"].isin(faulty_codes),
            LONGER: table["funnel_band"] == BANDS[-1],
            SHORTER: table["funnel_band"] == BANDS[0],
        }
        results = np.select(
            list(masks_by_result.values()), list(masks_by_result), Verdict.AS_EXPECTED.value
        )
        # A total over a few cases would disclose their stays.
        table.loc[is_small, ["observed", "expected", "oe", "oe_low", "oe_high"]] = np.nan
        return table.assign(result=results)

    def _describe(self, name: str) -> str:
        cases = self.report_data.duration_cases[name]
        label = labels.capitalise_first(cases.definition.label or name)
        period = labels.format_period(*cases.cohort.month[cases.rows[[0, -1]]])
        return f"{label}, in {cases.definition.events}, {period}"

    def _build_cells(self, name: str, row: Any) -> list[str | Cell]:
        is_higher_better = self.report_data.duration_cases[name].definition.better == "higher"
        tones = {LONGER: Verdict.TOO_FEW, SHORTER: Verdict.TOO_FEW}  # the neutral tone
        tones[SHORTER if is_higher_better else LONGER] = Verdict.WATCH
        return [
            Cell(labels.capitalise_first(row.result), tones.get(row.result, row.result)),
            format_count(row.n),
            *(format_number(total / max(row.n, 1), 1) for total in (row.observed, row.expected)),
            format_interval(row.oe, row.oe_low, row.oe_high),
        ]
