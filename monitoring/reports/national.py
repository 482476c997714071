"""The national report, for the audit's operators."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from monitoring.documents.array_table import AnyTable
from monitoring.documents.blocks import (
    Banner,
    Block,
    Cell,
    Figure,
    Figures,
    Report,
    Section,
    Stat,
    Stats,
    Table,
    Text,
    truncate_table,
)
from monitoring.documents.charts.heat_map import render_heat_map
from monitoring.documents.charts.theme import BLUE, VERMILION
from monitoring.documents.formatters import format_count, format_number, format_percent
from monitoring.domain.findings import Verdict
from monitoring.domain.months import Month
from monitoring.reports import components, labels
from monitoring.reports.model_sections import ModelSections
from monitoring.reports.outcome_results import POOLING_NOTE, OutcomeResults
from monitoring.reports.paths import get_hospital_stem
from monitoring.reports.report_data import ReportData
from monitoring.reports.sections.base import ReportSection
from monitoring.reports.verdicts import get_data_alarm_hospitals, get_verdict_display
from monitoring.store import alerts

HEAT_MAP_ROWS = 60  # as many as fit a printed page


class NationalReportBuilder:
    def __init__(self, report_data: ReportData, sections: Sequence[ReportSection]) -> None:
        self.report_data = report_data
        self.model_sections = ModelSections(report_data)
        self.contents = [*filter(None, (section.build_national_content() for section in sections))]

    def build_report(self, max_hospitals: int) -> Report:
        """Build the report, with at most `max_hospitals` in each table and heat map."""
        report_data = self.report_data
        sections = [
            Section("Open incidents, by cause", self._build_incident_blocks(max_hospitals)),
            *(
                Section(
                    f"Hospitals: {outcome.label}",
                    self._build_hospital_blocks(outcome, max_hospitals),
                )
                for outcome in report_data.outcomes
            ),
            *self.model_sections.sections,
            *(Section(content.title, content.blocks) for content in self.contents),
        ]
        tables = self._build_download_tables()
        for content in self.contents:
            tables |= content.tables
        tables |= self.model_sections.tables
        return report_data.assemble_report(
            "National report", "Confidential", self._build_summary(), sections, tables
        )

    def _build_summary(self) -> list[Block]:
        report_data = self.report_data
        alarm_counts = Counter(
            incident.cause for incident in report_data.incidents if incident.alarmed
        )
        watch_count = len(report_data.incidents) - alarm_counts.total()
        cause_summaries = [
            f"{alarm_counts[cause]} {name.lower()}"
            for cause, (name, _) in labels.CAUSE_LABELS.items()
            if alarm_counts[cause]
        ]
        tone = (
            Verdict.ALARM if alarm_counts else Verdict.WATCH if watch_count else Verdict.AS_EXPECTED
        )
        title = (
            labels.format_quantity(alarm_counts.total(), "open alarm")
            if alarm_counts
            else "No open alarm"
        )
        summary_text = f"By cause: {', '.join(cause_summaries)}. " if alarm_counts else ""
        summary_text += f"Signs on watch, which may be chance: {watch_count}."
        if not report_data.outcomes:
            tone = tone if report_data.incidents else Verdict.TOO_FEW
            summary_text += f" {labels.NO_VERDICTS_NOTE}"
            return [Banner(tone, title, summary_text)]
        outcome = report_data.outcomes[0]
        table = outcome.standings
        case_count, observed = table["n"].sum(), table["observed"].sum()
        verdict_counts = Counter(table["verdict"])
        verdict_summary = ", ".join(
            f"{verdict_counts[verdict]} {verdict}"
            for verdict in labels.VERDICTS_BY_SEVERITY
            if verdict_counts[verdict]
        )
        rate_text = f"{format_percent(observed / case_count, 2)} of cases" if case_count else ""
        pending_text = components.format_pending_count(table["pending"].sum())
        stats = [
            Stat("Hospitals", format_count(len(table)), verdict_summary),
            Stat("Cases", format_count(case_count), "with a known outcome"),
            Stat(f"Observed {outcome.event_label}", format_count(observed), rate_text),
            Stat("Outcomes missing", format_count(table["missing"].sum()), pending_text),
        ]
        return [
            Banner(tone, title, summary_text),
            Stats(f"{outcome.label}, {outcome.period_label}", stats),
        ]

    def _build_incident_blocks(self, max_rows: int) -> list[Block]:
        blocks: list[Block] = []
        incidents = components.sort_by_severity(self.report_data.incidents)
        for cause, (name, description) in labels.CAUSE_LABELS.items():
            rows = [
                [
                    self._build_hospital_cell(incident.hospital, incident.model),
                    *components.build_incident_cells(incident),
                ]
                for incident in incidents
                if incident.cause == cause
            ]
            if rows:
                table = Table(description, ["About", "Level", "What was seen"], "ttw", rows)
                blocks.append(Text(f"{name} incidents", "heading"))
                blocks += truncate_table(
                    table, min(max_rows, 100), "The rest are in the table “incidents”."
                )
        return blocks

    def _build_hospital_cell(self, code: str, fallback_text: str = "") -> Cell:
        if not code:
            return Cell(fallback_text or "The country")
        return Cell(
            self.report_data.get_hospital_name(code),
            link=f"{get_hospital_stem(code).as_posix()}.html",
        )

    def _build_hospital_blocks(self, outcome: OutcomeResults, max_hospitals: int) -> list[Block]:
        data_alarm_hospitals = get_data_alarm_hospitals(self.report_data.incidents)

        def get_sort_key(row: Any) -> tuple[int, int, str]:
            _, tone = get_verdict_display(row.verdict, row.hospital in data_alarm_hospitals)
            return labels.VERDICTS_BY_SEVERITY.index(tone), -row.n, row.hospital

        sorted_standings = sorted(outcome.standing_by_hospital.values(), key=get_sort_key)
        rows = [
            [
                self._build_hospital_cell(row.hospital),
                *components.build_result_cells(row, row.hospital in data_alarm_hospitals),
                format_number(row.effect),
                format_number(row.cusum / row.cusum_limit),
                format_count(row.missing),
            ]
            for row in sorted_standings
        ]
        columns = [
            "Hospital",
            *components.RESULT_COLUMNS,
            "Shrunken ratio",
            "CUSUM ÷ limit",
            "Missing",
        ]
        table = Table(outcome.period_label, columns, "wtnnnnnnn", rows, sortable=True)
        note = (
            f"Expected counts come from {self.report_data.benchmarks[outcome.name].name}, "
            "set to the national level of their "
            "time. The shrunken ratio draws small hospitals towards 1. This is not a league "
            "table: most of the order is chance."
        )
        return [
            Figures([_build_funnel_figure(outcome)]),
            *truncate_table(table, max_hospitals, "The rest are in the table “hospitals”."),
            Text(note, "note"),
            *self._build_heat_maps(outcome, sorted_standings, max_hospitals),
        ]

    def _build_heat_maps(
        self, outcome: OutcomeResults, sorted_standings: list[Any], max_hospitals: int
    ) -> list[Block]:
        cells: dict[str, dict[Month, str]] = defaultdict(dict)
        for row, category in zip(
            outcome.periods.itertuples(), outcome.classify_periods(), strict=True
        ):
            cells[row.hospital] |= dict.fromkeys(range(row.first_month, row.month + 1), category)
        rows = []
        for code in (row.hospital for row in sorted_standings[:max_hospitals]):
            incomplete_months = [
                month
                for month in self.report_data.incomplete_months[code]
                if month >= outcome.first_month
            ]
            rows.append(
                (
                    self.report_data.get_hospital_name(code),
                    cells[code] | dict.fromkeys(incomplete_months, "Missing or thin"),
                )
            )
        last_month = max((month for _, row in rows for month in row), default=outcome.last_month)
        title = (
            f"{labels.capitalise_first(outcome.event_label)} against those expected, month by month"
        )
        figures = []
        for start in range(0, len(rows), HEAT_MAP_ROWS):
            page_rows = rows[start : start + HEAT_MAP_ROWS]
            page_title = f"{title} (continued)" if start else title
            figures.append(
                Figure(
                    page_title,
                    render_heat_map(page_rows, outcome.first_month, last_month, page_title),
                )
            )
        note = (
            "By chance, up to 1 month in 40 is above and 1 in 1,000 far above, so look for runs. "
            f"{POOLING_NOTE} A blank month had no cases. The counts are in the table “months”."
        )
        return [Figures(figures, wide=True), Text(note, "note")]

    def _build_download_tables(self) -> dict[str, AnyTable]:
        report_data = self.report_data
        months = components.concat_tables(
            {outcome.name: outcome.periods for outcome in report_data.outcomes}, "outcome"
        )
        standings = [
            row for outcome in report_data.outcomes for row in outcome.standing_by_hospital.values()
        ]
        incidents = [
            [getattr(incident, name) for name in alerts.EXPORT_COLUMNS]
            for incident in report_data.incidents
        ]
        return {
            "hospitals": pd.DataFrame(standings),
            "months": components.convert_months_to_iso(months),
            "incidents": pd.DataFrame(incidents, columns=alerts.EXPORT_COLUMNS),
        }


def _build_funnel_figure(outcome: OutcomeResults) -> Figure:
    table = outcome.standings
    plot = components.build_funnel_plot(outcome, table)
    alarm_mask = table["verdict"] == Verdict.ALARM
    plot.add_points(table["expected"], table["oe"], "Hospital", BLUE, 7 if len(table) < 100 else 4)
    plot.add_diamonds(table["expected"][alarm_mask], table["oe"][alarm_mask], "Alarm", VERMILION)
    caption = (
        f"{outcome.period_label}. Alarms come from the CUSUM, "
        "which can see a recent change that this "
        f"longer view dilutes.{components.get_funnel_notes(outcome, table)}"
    )
    return components.build_figure("Funnel plot", plot, caption)
