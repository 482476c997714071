"""Submissions and missing values, nationally and for one hospital."""

from functools import cached_property

import numpy as np
import pandas as pd

from monitoring.documents.array_table import AnyTable, ArrayTable
from monitoring.documents.blocks import (
    Block,
    Figures,
    Table,
    Text,
    truncate_table,
)
from monitoring.documents.charts import outcomes as charts
from monitoring.documents.formatters import format_count, format_date, format_percent
from monitoring.domain.months import format_month
from monitoring.reports import components, labels
from monitoring.reports.report_data import MONTHS_PER_YEAR, HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent

MAX_FIELD_ROWS = 8


class CompletenessSection(ReportSection):
    order = 80

    @cached_property
    def _completeness(self) -> HospitalPartitions:
        return HospitalPartitions(self.report_data.completeness)

    @cached_property
    def _missing_values(self) -> HospitalPartitions:
        return HospitalPartitions(self.report_data.missing_values)

    def build_hospital_content(self, code: str) -> SectionContent:
        completeness = self._completeness[code]
        blocks = _build_completeness_blocks(
            completeness, self.report_data.incomplete_months[code], self._missing_values[code]
        )
        tables = {"completeness": components.convert_months_to_iso(completeness)}
        return SectionContent("Data completeness", blocks, tables)

    def build_national_content(self) -> SectionContent:
        report_data = self.report_data
        file_rows = [
            (batch.batch, batch.name, batch.received, str(batch.state), batch.summary)
            for batch in report_data.batches
        ]
        tables: dict[str, AnyTable] = {
            "completeness": components.convert_months_to_iso(report_data.completeness),
            "fields": report_data.missing_values.query("hospital == ''"),
            "files": pd.DataFrame(
                file_rows, columns=["batch", "name", "received", "state", "summary"]
            ),
        }
        return SectionContent("Submissions", self._build_submission_blocks(), tables)

    def _build_submission_blocks(self) -> list[Block]:
        report_data = self.report_data
        rows = []
        for month, table in list(report_data.completeness.groupby("month"))[
            : -MONTHS_PER_YEAR - 1 : -1
        ]:
            incomplete_hospitals = table["hospital"][table["state"].isin(["absent", "thin"])]
            hospital_names = ", ".join(map(report_data.get_hospital_name, incomplete_hospitals[:8]))
            hospital_names += (
                f" and {len(incomplete_hospitals) - 8} more"
                if len(incomplete_hospitals) > 8
                else ""
            )
            state = (
                "Not due yet" if (table["state"] == "not due").any() else hospital_names or "None"
            )
            counts = (
                (table["cases"] > 0).sum(),
                table["cases"].sum(),
                table["missing_outcomes"].sum(),
            )
            rows.append([format_month(month), *map(format_count, counts), state])
        columns = ["Month", "Hospitals", "Cases", "Outcomes missing", "Submission missing or thin"]
        file_rows = [
            [
                batch.name,
                format_date(batch.received),
                labels.capitalise_first(batch.state),
                batch.summary,
            ]
            for batch in reversed(report_data.batches)
        ]
        files_table = Table(
            "The latest files", ["File", "Received", "State", "Result"], "wttw", file_rows
        )
        national_missing = report_data.missing_values.query("hospital == '' and missing > 0")
        field_rows = [
            [row.label, format_count(row.missing), format_percent(row.share)]
            for row in national_missing.itertuples()
        ]
        title = "The fields most often empty, in the latest twelve months"
        return [
            Table("The latest months", columns, "tnnnw", rows),
            *truncate_table(
                Table(title, ["Field", "Cases", "Share"], "wnn", field_rows),
                10,
                "The rest are in the table “fields”.",
            ),
            *truncate_table(files_table, 10, "The rest are in the table “files”."),
        ]


def _build_completeness_blocks(
    completeness: ArrayTable, incomplete_months: dict[int, str], missing_values: ArrayTable
) -> list[Block]:
    due_months = completeness.select_rows(completeness["state"] != "not due")
    if not len(due_months):
        return [Text("No cases have been received for a month that is due.")]
    period_text = "; ".join(
        labels.format_period(*month_range)
        for month_range in labels.find_month_ranges(incomplete_months)
    )
    volume_caption = (
        f"Missing, or far below the usual number: {period_text}."
        if period_text
        else "No month is missing."
    )
    months = due_months["month"]
    plot = charts.plot_case_volume(
        months,
        due_months["cases"],
        due_months["expected"],
        np.isin(months, list(incomplete_months)),
    )
    figures = [components.build_figure("Cases received each month", plot, volume_caption)]
    missing_percentages = 100 * due_months["missing_values"]
    if np.count_nonzero(missing_percentages > 0) > 1:
        plot = charts.plot_missing_percentages(months, missing_percentages)
        caption = "Many fields do not apply to every patient, so look for a step."
        figures.append(components.build_figure("Fields left empty each month", plot, caption))
    return [Figures(figures), _build_missing_fields_block(missing_values)]


def _build_missing_fields_block(missing_values: ArrayTable) -> Block:
    """List the fields that are missing significantly more often than nationally.

    The comparison is relative because a field that rarely applies is mostly empty in every
    hospital.
    """
    share, national_share, case_counts = (
        missing_values[name] for name in ("share", "national_share", "cases")
    )
    excess = share - national_share
    is_significant = excess > 2 * np.sqrt(national_share * (1 - national_share) / case_counts)
    order = np.argsort(-excess, kind="stable")
    largest_excesses = missing_values.select_rows(order[is_significant[order]][:MAX_FIELD_ROWS])
    if not len(largest_excesses):
        return Text("No field is left empty clearly more often than in the country as a whole.")
    rows = [
        [
            row.label,
            format_count(row.missing),
            format_percent(row.share),
            format_percent(row.national_share),
        ]
        for row in largest_excesses.iter_rows()
    ]
    title = "Fields left empty more often than elsewhere, in the latest twelve months"
    return Table(title, ["Field", "Cases", "You", "Country"], "wnnn", rows)
