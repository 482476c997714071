"""Cells, figures and tables that several reports share."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from monitoring.documents.array_table import AnyTable, ArrayTable
from monitoring.documents.blocks import Cell, Figure
from monitoring.documents.charts import outcomes as charts
from monitoring.documents.charts.plot import Plot
from monitoring.documents.formatters import (
    UNDEFINED,
    format_count,
    format_date,
    format_interval,
    format_number,
)
from monitoring.domain.findings import Verdict
from monitoring.metrics import Estimate
from monitoring.reports.labels import VERDICTS_BY_SEVERITY, capitalise_first, format_quantity
from monitoring.reports.outcome_results import OutcomeResults
from monitoring.reports.verdicts import get_verdict_display
from monitoring.store.alerts import Incident

RESULT_COLUMNS = ["Verdict", "Cases", "Observed", "Expected", "Observed ÷ expected (95% interval)"]


def build_figure(title: str, plot: Plot, caption: str) -> Figure:
    return Figure(title, plot.render_svg(f"{title}. {caption}"), caption)


def build_verdict_badge(verdict: str, has_data_alarm: bool = False) -> Cell:
    label, tone = get_verdict_display(Verdict(verdict), has_data_alarm)
    return Cell(capitalise_first(label), tone, order=VERDICTS_BY_SEVERITY.index(tone))


def build_result_cells(row: Any, has_data_alarm: bool = False) -> list[str | Cell]:
    """Return the table cells of the standing `row`, in the order of RESULT_COLUMNS."""
    counts = format_count(row.n), format_count(row.observed), format_number(row.expected, 1)
    return [
        build_verdict_badge(row.verdict, has_data_alarm),
        *counts,
        format_interval(row.oe, row.oe_low, row.oe_high),
    ]


def format_estimate(estimate: Estimate, digits: int = 3) -> str:
    if estimate.value is None:
        return f"{UNDEFINED} ({estimate.note})"
    return format_interval(estimate.value, estimate.low, estimate.high, digits)


def build_estimate_rows(
    estimates: Mapping[str, Estimate], **key_columns: str
) -> list[dict[str, Any]]:
    return [
        {**key_columns, "metric": metric, **vars(estimate)}
        for metric, estimate in estimates.items()
    ]


def build_funnel_plot(outcome: OutcomeResults, points: AnyTable) -> Plot:
    expected, ratio = (np.asarray(points[name], float) for name in ("expected", "oe"))
    limits = outcome.compute_funnel_limits
    return charts.plot_funnel_limits(expected[~np.isnan(ratio)], ratio, limits, outcome.event_label)


def get_funnel_notes(outcome: OutcomeResults, points: AnyTable) -> str:
    """Return the sentences that end the caption of a funnel plot of `points`."""
    notes = ""
    if outcome.series.tau2:
        notes += (
            " Hospitals differ by more than chance, so the shading and dashes are widened to allow "
            "for their usual spread. The dotted curves are the 99.8% limits for chance alone."
        )
    if (points["oe"] > charts.MAX_PLOTTED_RATIO).any():
        notes += f" Ratios above {charts.MAX_PLOTTED_RATIO} are drawn at the top."
    return notes


def sort_by_severity(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(
        incidents, key=lambda incident: (not incident.alarmed, incident.opened, incident.id)
    )


def build_incident_cells(incident: Incident) -> list[str | Cell]:
    state_suffix = "" if incident.state == "open" else f", and {incident.state}"
    raised_text = (
        f"Incident {incident.id}, raised on "
        f"{format_date(incident.alarmed or incident.opened)}{state_suffix}."
    )
    return [build_verdict_badge(incident.severity), f"{incident.summary} {raised_text}"]


def format_pending_count(pending_count: int) -> str:
    return (
        f"and {format_quantity(pending_count, 'recent case')} pending"
        if pending_count
        else "and none pending"
    )


def convert_months_to_iso(table: AnyTable) -> ArrayTable:
    arrays = ArrayTable.from_table(table)
    return arrays.assign_columns(
        **{
            name: arrays[name].astype("datetime64[M]").astype(str).astype(object)
            for name in arrays.columns.keys() & {"first_month", "month"}
        }
    )


def concat_tables(tables: Mapping[str, pd.DataFrame | None], key_column: str) -> pd.DataFrame:
    """Concatenate the non-empty `tables`, with each row's key in a first column, `key_column`."""
    non_empty_tables = {
        key: table for key, table in tables.items() if table is not None and len(table)
    }
    if not non_empty_tables:
        return pd.DataFrame()
    return (
        pd.concat(non_empty_tables, names=[key_column])
        .reset_index(key_column)
        .reset_index(drop=True)
    )
