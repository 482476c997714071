"""The national report's model sections: fit, trend, fairness and history."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitoring import metrics
from monitoring.documents.array_table import AnyTable
from monitoring.documents.blocks import Block, Figure, Figures, Section, Table, Text, truncate_table
from monitoring.documents.charts import outcomes as charts
from monitoring.documents.charts.performance import (
    plot_calibration_curves,
    plot_decision_curves,
    render_rain_plot,
)
from monitoring.documents.charts.plot import DASHED
from monitoring.documents.charts.theme import TEXT_COLOUR
from monitoring.documents.formatters import (
    UNDEFINED,
    format_count,
    format_date,
    format_interval,
    format_number,
)
from monitoring.domain.cohort import DeployedModel
from monitoring.domain.metric_specs import CEM_COMPONENTS, METRIC_SPECS
from monitoring.domain.months import get_month
from monitoring.reports import components, labels
from monitoring.reports.report_data import MONTHS_PER_YEAR, ReportData
from monitoring.surveillance import fairness
from monitoring.surveillance.models import trend

MIN_CURVE_CASES = 100  # so that each point of a curve averages at least ten patients


class ModelSections:
    def __init__(self, report_data: ReportData) -> None:
        self.report_data, self.cohort = report_data, report_data.cohort
        self._fit_rows: list[dict[str, object]] = []
        fairness_tables = {
            name: fairness.over_time(self.cohort, name) for name in self.cohort.models
        }
        self.sections = [
            *map(self._build_outcome_section, self.cohort.dictionary.outcomes),
            Section("Fairness", self._build_fairness_blocks(fairness_tables)),
            Section("Model history", self._build_history_blocks()),
        ]
        monthly_metrics = {
            name: pd.concat(
                [report_data.get_monthly_metric(name, metric) for metric in ("cem", "oe")]
            )
            for name in self.cohort.models
        }
        trends = components.concat_tables(monthly_metrics, "name").drop(
            columns=["name", "hospital"], errors="ignore"
        )
        self.tables: dict[str, AnyTable] = {
            "models": pd.DataFrame(self._fit_rows),
            "model-months": components.convert_months_to_iso(trends),
            "fairness": components.convert_months_to_iso(
                components.concat_tables(fairness_tables, "model")
            ),
        }

    def _build_outcome_section(self, name: str) -> Section:
        outcome = self.cohort.dictionary.outcomes[name]
        title = f"Models: {labels.capitalise_first(outcome.label or name)}"
        models = [model for model in self.cohort.models.values() if model.outcome == name]
        if not models:
            return Section(title, [])
        displayed_metrics = outcome.family.report_metrics
        is_event = outcome.family.is_event
        metric_names = list(
            dict.fromkeys([*displayed_metrics, *(CEM_COMPONENTS if is_event else ())])
        )
        estimates_by_model = {
            model.name: self.report_data.compute_metrics(
                model, self.report_data.get_latest_year_rows(model), metric_names
            )
            for model in models
        }
        rows = []
        for model in models:
            estimates = estimates_by_model[model.name]
            self._fit_rows += components.build_estimate_rows(
                estimates, outcome=name, model=model.name, window="12m"
            )
            role = " (benchmark)" if is_event and model.benchmark else ""
            label = f"{model.name}, version {model.version}{role}"
            rows.append(
                [
                    label,
                    format_count(estimates["oe"].n),
                    *(
                        components.format_estimate(estimates[metric])
                        for metric in displayed_metrics
                    ),
                ]
            )
        last_month = self.cohort.get_latest_month(name)
        table_title = (
            f"{labels.format_period(last_month - MONTHS_PER_YEAR + 1, last_month)}, "
            "with 95% intervals"
        )
        columns = [
            "Model",
            "Cases",
            *(METRIC_SPECS[metric].report_label for metric in displayed_metrics),
        ]
        blocks: list[Block] = [
            Table(table_title, columns, "w" + "n" * (len(displayed_metrics) + 1), rows)
        ]
        if is_event:
            blocks.append(Figures(list(_build_rain_plot_figures(estimates_by_model)), wide=True))
        blocks.append(
            Figures([figure for model in models for figure in self._build_trend_figures(model)])
        )
        return Section(
            title, [*blocks, Figures(self._build_curve_figures(models) if is_event else [])]
        )

    def _build_trend_figures(self, model: DeployedModel) -> Iterator[Figure]:
        cem, ratio = (
            self.report_data.get_monthly_metric(model.name, metric) for metric in ("cem", "oe")
        )
        if cem["value"].count() > 1:
            plot = charts.plot_time_series(cem, "CEM", "Month")
            trend_line = trend.compute_cem_trend(self.cohort, model.name)
            months = [get_month(month_start) for month_start in trend_line.months["month"]]
            plot.add_line(months, trend_line.months["fitted"], "Trend", TEXT_COLOUR, DASHED)
            slope_text = f"No trend is fitted: {trend_line.note}."
            if trend_line.per_year is not None:
                slope_text = (
                    "Change a year: "
                    f"{format_interval(trend_line.per_year, trend_line.low, trend_line.high, 3)}."
                )
            yield components.build_figure(
                f"{model.name}: CEM by month", plot, f"{labels.CEM_DESCRIPTION} {slope_text}"
            )
        if ratio["value"].count() > 1:
            plot = charts.plot_time_series(
                ratio, METRIC_SPECS["oe"].report_label, "Month", reference_value=1
            )
            plot.add_horizontal_line(1, "Well calibrated")
            caption = "Against the model’s own predictions. Below 1, they are too high."
            yield components.build_figure(f"{model.name}: calibration by month", plot, caption)

    def _build_curve_figures(self, models: list[DeployedModel]) -> list[Figure]:
        outcome = self.cohort.get_observed_outcome(models[0].outcome).value
        latest_year_rows = {
            model.name: (model, self.report_data.get_latest_year_rows(model)) for model in models
        }
        samples = {
            name: (outcome[rows], model.risk[rows])
            for name, (model, rows) in latest_year_rows.items()
            if len(rows) >= MIN_CURVE_CASES and outcome[rows].any()
        }
        if not samples:
            return []
        event_rate = float(next(iter(samples.values()))[0].mean())
        thresholds = np.linspace(0.005, min(10 * event_rate, 0.9), 40)
        calibration_table = components.concat_tables(
            {n: metrics.calibration_curve(*c) for n, c in samples.items()}, "model"
        )
        decision_curves = {n: metrics.decision_curve(*c, thresholds) for n, c in samples.items()}
        return [
            components.build_figure(
                "Calibration curve",
                plot_calibration_curves(calibration_table),
                "By tenth of predicted risk, with 95% intervals. The diagonal is a perfect fit.",
            ),
            components.build_figure(
                "Decision curve",
                plot_decision_curves(
                    components.concat_tables(decision_curves, "model"), event_rate
                ),
                "The net benefit of acting on patients above each risk. Higher is better.",
            ),
        ]

    def _build_fairness_blocks(self, fairness_tables: dict[str, pd.DataFrame]) -> list[Block]:
        blocks: list[Block] = []
        for name, table in fairness_tables.items():
            if len(table):
                blocks += self._build_subgroup_blocks(name, table)
        empty_message = (
            "Mark a field as “protected” in the data dictionary to see results by its groups."
        )
        return blocks or [Text(empty_message)]

    def _build_subgroup_blocks(self, model_name: str, table: pd.DataFrame) -> list[Block]:
        last_month, get_label = table["month"].max(), self.cohort.dictionary.get_label
        latest_rows = table[table["month"] == last_month]
        previous_year_rows = table[
            (table["month"] == last_month - MONTHS_PER_YEAR) & (table["metric"] == "oe")
        ]
        previous_ratios = {
            (row.variable, row.level): row.value for row in previous_year_rows.itertuples()
        }
        level_rows = latest_rows[latest_rows["level"] != ""]
        metric_labels = [
            METRIC_SPECS[metric].report_label for metric in level_rows["metric"].unique()
        ]
        rows = [
            [
                f"{get_label(variable)}: {level}",
                format_count(group["n"].iloc[0]),
                *map(format_interval, group["value"], group["low"], group["high"], strict=False),
                format_number(previous_ratios.get((variable, level))),
            ]
            for (variable, level), group in level_rows.groupby(["variable", "level"], sort=False)
        ]
        columns = ["Group", "Cases", *metric_labels, "Ratio a year before"]
        title = (
            f"{model_name}, {labels.format_period(last_month - MONTHS_PER_YEAR + 1, last_month)}"
        )
        subgroup_table = Table(title, columns, "w" + "n" * (len(columns) - 1), rows)
        ratio_text = " ".join(
            f"{METRIC_SPECS[row.metric].report_label} by {get_label(row.variable)}: "
            f"{format_number(row.value)}" + (f" ({row.note})." if row.note else ".")
            for row in latest_rows[latest_rows["level"] == ""].itertuples()
        )
        blocks = truncate_table(subgroup_table, 30, "The rest are in the table “fairness”.")
        return [*blocks, Text(ratio_text, "note")] if ratio_text else blocks

    def _build_history_blocks(self) -> list[Block]:
        version_rows = [
            [
                f"{version.name}, version {version.version}",
                version.outcome,
                version.kind,
                version.state,
                format_date(version.trained_to) if version.trained_to else UNDEFINED,
            ]
            for version in reversed(self.report_data.versions)
        ]
        event_rows = [
            [
                format_date(event.effective) if event.effective else "The start",
                f"{event.name}, version {event.version}",
                event.action,
                event.actor,
                event.reason,
            ]
            for event in reversed(self.report_data.model_events)
        ]
        tables = [
            Table(
                "Versions",
                ["Model", "Outcome", "Kind", "State", "Trained to"],
                "wtttt",
                version_rows,
            ),
            Table(
                "Changes, newest first",
                ["From", "Model", "Change", "By", "Why"],
                "twttw",
                event_rows,
            ),
        ]
        overflow_note = "The command “riskwatch models” has the rest."
        return [block for table in tables for block in truncate_table(table, 30, overflow_note)]


def _build_rain_plot_figures(
    estimates_by_model: dict[str, dict[str, metrics.Estimate]],
) -> Iterator[Figure]:
    """Yield the rain plot, with ECE and the Brier score as 1 - value, as in the CEM."""
    rows = [
        (model, f"1 − {METRIC_SPECS[metric].report_label}", 1 - value)
        if metric in ("ece", "brier")
        else (model, METRIC_SPECS[metric].report_label, value)
        for model, estimates in estimates_by_model.items()
        for metric in ("cem", *CEM_COMPONENTS)
        if (value := estimates[metric].value) is not None
    ]
    if rows:
        caption = "The CEM and its five parts. In each column, the best model has the largest drop."
        values = pd.DataFrame(rows, columns=["model", "metric", "value"])
        yield Figure("Rain plot", render_rain_plot(values, f"Rain plot. {caption}"), caption)
