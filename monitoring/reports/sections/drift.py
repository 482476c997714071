"""Input and prediction drift, and the estimates for cases whose outcomes are pending."""

from functools import cached_property

import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.blocks import Block, Cell, Figures, Table, Text
from monitoring.documents.formatters import (
    UNDEFINED,
    format_count,
    format_number,
    format_percent,
    format_signed,
)
from monitoring.domain.drift import get_prediction_variable
from monitoring.reports import trends
from monitoring.reports.report_data import HospitalPartitions
from monitoring.reports.sections.base import ReportSection, SectionContent
from monitoring.store import drift
from monitoring.store.metrics import COUNTRY
from monitoring.surveillance.case_mix.shift import get_primary_model

MAX_NATIONAL_ROWS, MAX_HOSPITAL_ROWS, MAX_UNCOMPARED_NAMES = 12, 5, 20


class DriftSection(ReportSection):
    order = 10

    def build_national_content(self) -> SectionContent:
        distances = pd.DataFrame(self._distances[COUNTRY].columns)
        if distances.empty:
            return SectionContent("Drift", [Text("Drift was not measured in this run.")])
        labels = distances["variable"].map(self.report_data.cohort.dictionary.get_label)
        overall, predictions = (series[COUNTRY] for series in self._series)
        blocks: list[Block] = [
            Figures(
                trends.build_drift_figures((overall, None), (predictions, None), "The country")
            ),
            *self._build_distance_blocks(self._distances[COUNTRY], MAX_NATIONAL_ROWS),
            *(
                Text(f"Not compared ({note}): {', '.join(names[:MAX_UNCOMPARED_NAMES])}.", "note")
                for note, names in labels.groupby(distances["note"])
                if note
            ),
            Text(
                "For Evidently’s page on the country or any hospital, choose “Input drift” in the "
                "portal, or run “riskwatch drift”.",
                "note",
            ),
            *_build_importance_blocks(distances.assign(label=labels)),
            *self._build_estimate_blocks(COUNTRY),
        ]
        return SectionContent("Drift", blocks, self._get_tables(COUNTRY))

    def build_hospital_content(self, code: str) -> SectionContent:
        overall, predictions = ((series[code], series[COUNTRY]) for series in self._series)
        figures = trends.build_drift_figures(overall, predictions, "You")
        blocks: list[Block] = [Figures(figures)] if figures else []
        distances = self._distances[code]
        blocks += self._build_distance_blocks(distances, MAX_HOSPITAL_ROWS)
        if blocks and (distances["reference"] == "country").any():
            note = "You had few cases in the reference year, so the country’s are used instead."
            blocks.append(Text(note, "note"))
        blocks += self._build_estimate_blocks(code)
        return SectionContent("How your patients have changed", blocks, self._get_tables(code))

    @cached_property
    def _distances(self) -> HospitalPartitions:
        with self.report_data.store.begin_read() as db:
            rows = drift.load_drift(db, self.report_data.run.id)
        return HospitalPartitions(rows)

    @cached_property
    def _estimates(self) -> HospitalPartitions:
        with self.report_data.store.begin_read() as db:
            return HospitalPartitions(drift.load_estimates(db, self.report_data.run.id))

    @cached_property
    def _series(self) -> list[HospitalPartitions]:
        """The overall distances, and those of the primary model's predictions."""
        data, model = self.report_data, get_primary_model(self.report_data.cohort)
        variable = get_prediction_variable(model.name if model else "")
        with data.store.begin_read() as db:
            tables = (
                trends.load_overall_series(db, data.run.id),
                trends.load_distance_series(db, data.run.id, variable),
            )
        return [HospitalPartitions(table[table["month"] >= data.first_month]) for table in tables]

    def _get_tables(self, code: str) -> dict[str, ArrayTable]:
        return {
            "drift": self._distances[code].drop_columns("as_of", "hospital"),
            "estimates": self._estimates[code].drop_columns("hospital"),
        }

    def _build_distance_blocks(self, distances: ArrayTable, max_rows: int) -> list[Block]:
        measured_rows = [row for row in distances.iter_rows() if not row.note]
        # Sorting by the lower limit keeps a sparse variable's sampling error off the top.
        measured_rows.sort(key=lambda row: (row.low > 0 and row.low, row.distance), reverse=True)
        rows: list[list[str | Cell]] = [
            [
                self.report_data.cohort.dictionary.get_label(row.variable),
                Cell.from_interval((row.distance, row.low, row.high), 3),
                format_number(row.sampling_error, 3),
                UNDEFINED if pd.isna(row.effect) else f"{format_signed(100 * row.effect, 1)}%",
            ]
            for row in measured_rows[:max_rows]
        ]
        columns = ["Input or prediction", "Distance", "Typical by chance", "Change in mean risk"]
        title = "The latest twelve months against the reference year, clearest change first"
        note = (
            "A distance under 0.1 is small, and one whose 95% interval starts at 0 may be chance. "
            "Numbers use the Wasserstein distance, and categories the Jensen-Shannon distance. "
            "Drift raises an alarm only if an operator has set a threshold on it."
        )
        return [Table.from_rows(title, columns, rows), Text(note, "note")] if rows else []

    def _build_estimate_blocks(self, code: str) -> list[Block]:
        rows = [
            [
                row.model,
                format_count(row.n),
                format_number(row.estimated_auc, 3),
                format_number(row.estimated_cem, 3),
            ]
            for row in self._estimates[code].iter_rows()
        ]
        columns = ["Model", "Pending cases", "Estimated AUC", "Estimated CEM"]
        table = Table.from_rows("Estimates for cases still in follow-up", columns, rows)
        return [table, Text(trends.ESTIMATE_CAPTION, "note")] if rows else []


def _build_importance_blocks(distances: pd.DataFrame) -> list[Block]:
    top_rows = distances[distances["importance"] > 0].nlargest(MAX_NATIONAL_ROWS, "importance")
    shares = distances[["reference_importance", "importance"]]
    shares = (shares / shares.sum()).loc[top_rows.index]
    rows = [
        [
            label,
            format_percent(reference_share),
            format_percent(current_share),
            format_signed(100 * (current_share - reference_share), 1),
        ]
        for label, (reference_share, current_share) in zip(
            top_rows["label"], shares.to_numpy(), strict=True
        )
    ]
    columns = ["Input", "Reference", "Latest twelve months", "Change, in points"]
    title = "Importance drift: each input’s share of the benchmark’s mean absolute SHAP value"
    return [Table.from_rows(title, columns, rows)] if rows else []
