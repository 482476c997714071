"""Crude indicators, and the outcomes that have no risk-adjusted comparison."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Block, Cell, Figure, Figures, Table, Text, truncate_table
from monitoring.documents.charts.outcomes import plot_time_series
from monitoring.documents.formatters import format_count, format_interval
from monitoring.domain.errors import Refusal
from monitoring.domain.findings import Cause, Impact, Verdict
from monitoring.domain.indicators import Indicator
from monitoring.reports import components, labels
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.surveillance import indicators
from monitoring.surveillance.case_mix.disclosure import MIN_CELL_SIZE
from monitoring.surveillance.indicators import COUNTRY, IndicatorResult

TITLE = "Indicators"
MAX_NATIONAL_ROWS = 40
RESULT_TONES = {
    IndicatorResult.UNFAVOURABLE: Verdict.WATCH,
    IndicatorResult.FAVOURABLE: Verdict.BETTER,
    IndicatorResult.INCOMPLETE: Verdict.INCOMPLETE,
    IndicatorResult.SIMILAR: Verdict.AS_EXPECTED,
}
NOTE = (
    "Indicators are not adjusted for risk, so a difference may come from the patients or from "
    "recording. They raise no alarms. A result differs from the country’s only beyond the 99.8% "
    f"limits. Intervals are 95%, and a value needs {MIN_CELL_SIZE} cases."
)


@dataclass(frozen=True)
class _IndicatorTables:
    indicator: Indicator
    label: str
    unit: str
    period_label: str
    latest_year: HospitalPartitions
    quarters: pd.DataFrame

    @property
    def scale(self) -> int:
        return 1 if self.indicator.statistic == "median" else 100

    @property
    def description(self) -> str:
        direction = self.indicator.better_result
        direction_text = f"{direction} is better" if direction else "no direction is declared"
        return f"{self.label} ({self.unit}; {direction_text})"

    def format_value(self, row: Any) -> str:
        value, low, high = (self.scale * number for number in (row.value, row.low, row.high))
        return format_interval(value, low, high, 1)

    def build_cells(self, row: Any) -> list[str | Cell]:
        result = Cell(labels.capitalise_first(row.result), RESULT_TONES.get(row.result, ""))
        return [result, format_count(row.n), format_count(row.missing), self.format_value(row)]

    @cached_property
    def country_row(self) -> Any:
        return next(self.latest_year[COUNTRY].iter_rows())

    @cached_property
    def _plotted_series(self) -> HospitalPartitions:
        table = self.quarters.dropna(subset="value")
        scaled_columns = {name: self.scale * table[name] for name in ("value", "low", "high")}
        return HospitalPartitions(table[["hospital", "month"]].assign(**scaled_columns))

    def build_figure(self, code: str) -> Figure | None:
        series = self._plotted_series[code]
        if len(series) < 2:
            return None
        plot = plot_time_series(
            series,
            labels.capitalise_first(self.unit),
            "You" if code else "The country",
            self._plotted_series[COUNTRY] if code else None,
            reference_value=0,
            month_step=indicators.QUARTER_MONTHS,
        )
        return components.build_figure(self.label, plot, "Each point covers three months.")


class IndicatorSection(ReportSection):
    order = 6

    @cached_property
    def _results(self) -> tuple[dict[str, _IndicatorTables], list[Block]]:
        """The tables by indicator, and a notice for each indicator that has none."""
        data, tables = self.report_data, {}
        notices: list[Block] = []
        dictionary = data.cohort.dictionary
        for name, indicator in indicators.list_indicators(data.cohort, data.duration_cases).items():
            label = labels.capitalise_first(
                indicator.label or dictionary.get_label(indicator.field)
            )
            try:
                cases = indicators.select_indicator_cases(data.cohort, indicator)
            except Refusal as refusal:  # one faulty declaration must not block the edition
                notices.append(Text(f"{label} cannot be calculated: {refusal}.", "warning"))
                continue
            if pd.isna(cases.value[cases.is_latest_year]).all():
                notices.append(Text(f"{label}: no recent case has a value.", "note"))
                continue
            field_unit = dictionary.fields[indicator.field].unit
            bound = "at most" if indicator.better == "lower" else "at least"
            unit = {
                "rate": "% of cases",
                "median": f"median {field_unit}",
                "within-target": f"% {bound} {indicator.target or 0:g} {field_unit}",
            }[indicator.statistic]
            tables[name] = _IndicatorTables(
                indicator,
                label,
                unit.strip(),
                labels.format_period(int(cases.month[cases.is_latest_year][0]), cases.last_month),
                HospitalPartitions(cases.compare_hospitals(self._find_faulty_hospitals(indicator))),
                cases.summarise_quarters(),
            )
        return tables, notices

    def build_national_content(self) -> SectionContent:
        tables, notices = self._results
        if not tables:
            return SectionContent(TITLE, notices)
        country_rows: list[list[str | Cell]] = [
            [table.description, table.period_label, format_count(row.n), table.format_value(row)]
            for table in tables.values()
            for row in table.latest_year[COUNTRY].iter_rows()
        ]
        hospital_rows = [
            [self.report_data.get_hospital_name(row.hospital), table.label, *table.build_cells(row)]
            for result in IndicatorResult
            if result not in (IndicatorResult.SIMILAR, IndicatorResult.TOO_FEW)
            for table in tables.values()
            for row in table.latest_year.table.itertuples()
            if row.result == result
        ]
        columns = ["Hospital", "Indicator", "Result", "Cases", "Missing", "Value"]
        hospitals = Table("Hospitals that differ", columns, "wwtnnn", hospital_rows)
        blocks: list[Block] = [
            Table.from_rows(
                "The country", ["Indicator", "Period", "Cases", "Value"], country_rows, 2
            ),
            *(
                truncate_table(hospitals, MAX_NATIONAL_ROWS, "The table “indicators” has them all.")
                or [Text("No hospital differs clearly from the country.")]
            ),
        ]
        return SectionContent(
            TITLE, [*blocks, *self._build_closing_blocks(COUNTRY), *notices], self._get_tables(None)
        )

    def build_hospital_content(self, code: str) -> SectionContent | None:
        rows = [
            [
                f"{table.description}, {table.period_label}",
                *table.build_cells(row),
                table.format_value(table.country_row),
            ]
            for table in self._results[0].values()
            for row in table.latest_year[code].iter_rows()
        ]
        if not rows:
            return None
        columns = ["Indicator", "Result", "Cases", "Missing", "You", "Country"]
        table = Table("Against the country", columns, "wtnnnn", rows)
        blocks = [table, *self._build_closing_blocks(code)]
        return SectionContent(TITLE, blocks, self._get_tables(code), summary=[table])

    def _build_closing_blocks(self, code: str) -> list[Block]:
        figures = [*filter(None, (table.build_figure(code) for table in self._results[0].values()))]
        return [Text(NOTE, "note"), *([Figures(figures)] if figures else [])]

    @cached_property
    def _downloads(self) -> dict[str, HospitalPartitions]:
        results = self._results[0].items()
        tables_by_download = {
            "indicators": {name: tables.latest_year.table for name, tables in results},
            "indicator-quarters": {name: tables.quarters for name, tables in results},
        }
        return {
            name: HospitalPartitions(components.concat_tables(tables, "indicator"))
            for name, tables in tables_by_download.items()
        }

    def _get_tables(self, code: str | None) -> dict[str, ArrayTable]:
        """Return the downloads for hospital `code`, or for all if it is None."""
        return {
            name: components.convert_months_to_iso(rows.table if code is None else rows[code])
            for name, rows in self._downloads.items()
        }

    def _find_faulty_hospitals(self, indicator: Indicator) -> set[str]:
        fields = self.report_data.cohort.dictionary.get_source_fields([indicator.field])
        outcomes = self.report_data.cohort.dictionary.outcomes
        return {
            code
            for incident in self.report_data.incidents
            if incident.cause == Cause.DATA
            and incident.alarmed
            and (
                fields.intersection(incident.finding.variables)
                or incident.finding.spec.impact == Impact.SUBMISSION
                or (incident.outcome in outcomes and outcomes[incident.outcome].field in fields)
            )
            for code in incident.finding.affected_hospitals
        }
