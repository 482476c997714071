"""The charts and tables of one outcome in one hospital's report."""

from functools import cached_property
from typing import Any

import numpy as np

from monitoring.documents.blocks import Block, Figures, Section, Table, Text
from monitoring.documents.formatters import UNDEFINED, format_count, format_interval, format_number
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.metrics import Estimate
from monitoring.reports import components, labels, trends
from monitoring.reports.hospital_figures import (
    HospitalFigures,
    PeerFunnel,
)
from monitoring.reports.outcome_results import POOLING_NOTE, OutcomeResults, group_rows_by_hospital
from monitoring.reports.report_data import MONTHS_PER_YEAR, HospitalPartitions, ReportData

FIT_METRIC_DESCRIPTIONS = {
    "cem": "overall usefulness, from 0 to 1",
    "auc": "how well it ranks patients, from 0.5 (chance) to 1",
    "calibration_slope": "1 if its risks are spread as widely as they should be",
}


class SharedOutcomeData:
    """Data for one outcome that all hospital reports share, computed once."""

    def __init__(self, report_data: ReportData, outcome: OutcomeResults) -> None:
        self.report_data, self.outcome = report_data, outcome
        self.model = report_data.benchmarks[outcome.name]
        self.peer_funnel = PeerFunnel(outcome, report_data.plan.smallest_public_count)
        self.periods = HospitalPartitions(
            components.concat_tables({outcome.name: outcome.periods}, "outcome")
        )
        self.results = HospitalPartitions(outcome.standings)
        self.rolling_fit = report_data.load_rolling_fit(self.model.name)
        self.national_fit = self.rolling_fit[""]
        cohort = report_data.cohort
        rows_by_index = group_rows_by_hospital(
            report_data.get_latest_year_rows(self.model), cohort.hospital_index
        )
        self.latest_year_rows = {
            cohort.hospitals[index]: rows for index, rows in rows_by_index.items()
        }


class HospitalOutcomeBuilder:
    def __init__(self, shared_data: SharedOutcomeData, code: str) -> None:
        self.shared_data, self.code, self.outcome = shared_data, code, shared_data.outcome
        self.standing = self.outcome.standing_by_hospital[code]
        self.periods = shared_data.periods[code]
        self.results = shared_data.results[code]
        self.figures = HospitalFigures(self.outcome, code, shared_data.peer_funnel)

    def build_section(self, *, is_primary: bool, is_only_outcome: bool) -> Section:
        """Build this outcome's section.

        `is_primary` is true if the report's summary shows this outcome, and `is_only_outcome` if
        the report has no other.
        """
        secondary_figures = self.figures.build_secondary_figures()
        blocks: list[Block] = [] if is_primary else [Text(self.standing.reason)]
        blocks.append(
            Figures(
                secondary_figures
                if is_only_outcome
                else [*self.figures.build_primary_figures(), *secondary_figures]
            )
        )
        if np.isfinite(self.standing.detectable_odds_ratio):
            power_note = (
                f"With this many cases, odds {self.standing.detectable_odds_ratio:.1f} times the "
                "country’s would raise an alarm in about a year. A smaller rise takes longer."
            )
            blocks.append(Text(power_note, "note"))
        title = "Results in detail" if is_only_outcome else self.outcome.label
        return Section(
            title, [*blocks, *self._build_recent_month_blocks(), *self._build_model_fit_blocks()]
        )

    def build_fit_rows(self) -> list[dict[str, Any]]:
        key_columns = {
            "outcome": self.outcome.name,
            "model": self.shared_data.model.name,
            "window": "12m",
        }
        return components.build_estimate_rows(self._fit_estimates, **key_columns)

    @cached_property
    def _fit_estimates(self) -> dict[str, Estimate]:
        rows = self.shared_data.latest_year_rows.get(self.code)
        return (
            {}
            if rows is None
            else self.shared_data.report_data.compute_metrics(
                self.shared_data.model, rows, [*FIT_METRIC_DESCRIPTIONS]
            )
        )

    def _build_recent_month_blocks(self) -> list[Block]:
        incomplete_months = self.shared_data.report_data.incomplete_months[self.code]
        period_rows, covered_months = [], set[int]()
        for row in self.periods.iter_rows():
            months = range(row.first_month, row.month + 1)
            covered_months.update(months)
            unknown_counts = {
                "pending": row.pending,
                "deferred": row.deferred,
                "missing": row.missing,
            }
            notes = [f"{n:,} {status}" for status, n in unknown_counts.items() if n]
            notes += ["submission missing or thin"] * any(
                month in incomplete_months for month in months
            )
            ratio = format_interval(row.oe, row.oe_low, row.oe_high)
            cells = [
                format_count(row.n),
                format_count(row.observed),
                format_number(row.expected, 1),
                ratio,
            ]
            state = f"Provisional: {', '.join(notes)}" if notes else "Complete"
            period_rows.append(
                (row.first_month, row.month, cells if row.n else [UNDEFINED] * 4, state)
            )
        for first_month, last_month in labels.find_month_ranges(
            incomplete_months.keys() - covered_months
        ):
            period_rows.append((first_month, last_month, [UNDEFINED] * 4, "Submission missing"))
        rows = [
            [labels.format_period(first_month, last_month), state, *cells]
            for first_month, last_month, cells, state in sorted(period_rows, reverse=True)[
                :MONTHS_PER_YEAR
            ]
        ]
        columns = ["Period", "Outcomes", *components.RESULT_COLUMNS[1:]]
        note = (
            f"A case is pending, whatever its outcome so far, until it has had "
            f"{self.outcome.follow_up_days} days of follow-up. "
            "It is then deferred until most of its "
            f"month has too. One month alone says little. {POOLING_NOTE}"
        )
        return (
            [Table("The latest months", columns, "twnnnn", rows), Text(note, "note")]
            if rows
            else []
        )

    def _build_model_fit_blocks(self) -> list[Block]:
        if not self._fit_estimates:
            return []
        model, cem = self.shared_data.model, self._fit_estimates["cem"]
        blocks: list[Block] = [Text("How well the risk model fits your patients", "heading")]
        series = self.shared_data.rolling_fit[self.code]
        if figures := trends.build_fit_figures(series, self.shared_data.national_fit, "You"):
            blocks.append(Figures(figures))
        if all(estimate.value is None for estimate in self._fit_estimates.values()):
            reason = f"{labels.format_quantity(cem.n, 'case')}, {cem.note}"
            return [
                *blocks,
                Text(f"AUC and CEM are undefined for the latest twelve months: {reason}."),
            ]
        rows = [
            [
                f"{METRIC_SPECS[name].report_label}: {FIT_METRIC_DESCRIPTIONS[name]}",
                format_interval(estimate.value, estimate.low, estimate.high),
            ]
            for name, estimate in self._fit_estimates.items()
        ]
        title = (
            f"{model.name}, version {model.version}, on {labels.format_quantity(cem.n, 'case')} "
            "of the latest twelve months"
        )
        blocks.append(Table(title, ["Measure", "Value (95% interval)"], "wn", rows))
        for note in dict.fromkeys(
            estimate.note for estimate in self._fit_estimates.values() if estimate.note
        ):
            blocks.append(Text(f"{labels.capitalise_first(note)}.", "note"))
        return blocks
