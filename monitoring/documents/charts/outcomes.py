"""Charts of hospitals' outcomes: the funnel plot, CUSUM, VLAD and results by risk."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from monitoring.documents.array_table import AnyTable, ArrayTable
from monitoring.documents.charts.plot import DASHED, DOTTED, SOLID, Axis, Plot, format_percent_tick
from monitoring.documents.charts.theme import (
    BLUE,
    GREY,
    MUTED_COLOUR,
    PALETTE,
    TEXT_COLOUR,
    VERMILION,
)
from monitoring.domain.cohort import FloatArray, IntArray

MAX_PLOTTED_RATIO = 4  # one death in a tiny hospital would otherwise compress the y axis


def plot_funnel_limits(
    expected: FloatArray,
    ratio: FloatArray,
    compute_limits: Callable[[FloatArray], pd.DataFrame],
    event_label: str,
    limit_labels: tuple[str, str] = ("95%", "99.8%"),
) -> Plot:
    """Plot the control limits on axes that cover `expected` and `ratio`.

    The caller adds the hospitals' points.
    """
    x_axis = Axis.from_values(
        [0, max(expected.max(initial=0), 1) * 1.03], f"Expected {event_label}"
    )
    y_max = min(max(np.nanmax(ratio, initial=0) * 1.1, 2), MAX_PLOTTED_RATIO)
    plot = Plot(x_axis, Axis.from_values([0, y_max], "Observed ÷ expected"))
    grid = x_axis.high * np.linspace(0.04, 1, 60) ** 2
    bounds = compute_limits(grid)
    plot.add_band(grid, bounds["low_95"], bounds["high_95"], f"{limit_labels[0]} limits")
    for prefix, name, colour, dash in (
        ("", f"{limit_labels[1]} limits", MUTED_COLOUR, DASHED),
        ("exact_", "Chance alone", VERMILION, DOTTED),
    ):
        if f"{prefix}low_998" in bounds:
            # One line with a gap, so that the legend names it whichever limit is on the axes.
            limits = np.r_[bounds[f"{prefix}high_998"], np.nan, bounds[f"{prefix}low_998"]]
            limits[(limits <= 0) | (limits >= plot.y_axis.high)] = np.nan
            plot.add_line(np.r_[grid, np.nan, grid], limits, name, colour, dash)
    plot.add_horizontal_line(1)
    return plot


def plot_cusum(
    months: IntArray, period_maxima: FloatArray, watch_limit: float, alarm_limit: float
) -> Plot:
    y_axis = Axis.from_values(
        [0, max(period_maxima.max(), alarm_limit) * 1.05], "Evidence of worse results"
    )
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_horizontal_line(alarm_limit, "Alarm line", VERMILION, DASHED)
    plot.add_horizontal_line(watch_limit, "Watch line")
    plot.add_line(months, period_maxima, "You")
    plot.add_points(months, period_maxima)
    return plot


def plot_vlad(months: IntArray, vlad: FloatArray, event_label: str) -> Plot:
    y_axis = Axis.from_values(
        [-2, 2, *vlad], f"Expected less observed {event_label}, running total"
    )
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_horizontal_line(0, "As expected")
    plot.add_line(months, vlad, "You")
    plot.add_points(months, vlad)
    return plot


def plot_risk_groups(groups: ArrayTable, event_label: str) -> Plot:
    """Plot the `predicted`, `observed`, `low` and `high` of `groups`, sorted by risk."""
    x_positions = np.arange(len(groups))
    tick_labels = ["Lowest", *[""] * (len(groups) - 2), "Highest"]
    x_axis = Axis(
        -0.5, len(groups) - 0.5, list(enumerate(tick_labels)), "Patients, grouped by predicted risk"
    )
    y_values = [0, groups["high"].max(), groups["predicted"].max()]
    plot = Plot(x_axis, Axis.from_values(y_values, f"Rate of {event_label}", format_percent_tick))
    segment_x = np.column_stack(
        [x_positions - 0.3, x_positions + 0.3, x_positions * np.nan]
    ).ravel()
    plot.add_line(segment_x, np.repeat(groups["predicted"], 3), "Expected", TEXT_COLOUR, SOLID)
    plot.add_error_bars(x_positions, groups["low"], groups["high"])
    plot.add_points(x_positions, groups["observed"], "Observed, with 95% interval", BLUE, 9)
    return plot


def plot_time_series(
    series: AnyTable,
    title: str,
    name: str,
    national_series: AnyTable | None = None,
    reference_value: float = np.nan,
    month_step: int = 1,
) -> Plot:
    """Plot the `month`, `value`, `low` and `high` columns of `series`.

    `national_series` has `month` and `value` columns. The y axis includes `reference_value`.
    """
    months = np.arange(series["month"].min(), series["month"].max() + 1, month_step)
    value, low, high = _get_monthly_values(series, ["value", "low", "high"], months)
    national_values = np.empty(0)
    if national_series is not None:
        [national_values] = _get_monthly_values(national_series, ["value"], months)
    y_values = np.concatenate([value, low, high, national_values, [reference_value]])
    y_axis = Axis.from_values(y_values, title)
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_band(months, low, high, "95% interval")
    if national_series is not None:
        plot.add_line(months, national_values, "The country", TEXT_COLOUR, DASHED)
    plot.add_line(months, value, name)
    plot.add_points(months, value, size=4)
    return plot


def _get_monthly_values(
    series: AnyTable, column_names: Sequence[str], months: np.ndarray
) -> np.ndarray:
    """Return an array with a row for each column: its value in each of `months`, or NaN."""
    month_indices, row_indices = np.nonzero(months[:, None] == np.asarray(series["month"]))
    values = np.full((len(column_names), len(months)), np.nan)
    values[:, month_indices] = [
        np.asarray(series[name], float)[row_indices] for name in column_names
    ]
    return values


def plot_series_comparison(
    named_series: Sequence[tuple[str, pd.DataFrame]], title: str, reference_value: float
) -> Plot:
    """Plot each (name, series), with columns as in `plot_time_series`. The last is the country.

    Only the first has its interval drawn, and only if it is the sole hospital or the country.
    """
    rows = pd.concat([series for _, series in named_series])
    months = np.arange(rows["month"].min(), rows["month"].max() + 1)
    columns = [
        _get_monthly_values(series, ["value", "low", "high"], months) for _, series in named_series
    ]
    band = columns[0][1:] if len(columns) <= 2 else np.full((2, len(months)), np.nan)
    y_axis = Axis.from_values([*rows["value"], *band.flat, reference_value], title)
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_band(months, band[0], band[1], "95% interval")
    plot.add_horizontal_line(reference_value)
    for index, ((name, _), (value, _, _)) in enumerate(zip(named_series, columns, strict=True)):
        is_country_comparator = 0 < index == len(columns) - 1
        colour = TEXT_COLOUR if is_country_comparator else PALETTE[index]
        plot.add_line(months, value, name, colour, DASHED if is_country_comparator else SOLID)
        plot.add_points(months, value, colour=colour, size=2.5 if is_country_comparator else 4)
    return plot


def plot_missing_percentages(months: IntArray, percentages: FloatArray) -> Plot:
    y_axis = Axis.from_values([0, 1, *percentages], "Share of fields", "{:g}%".format)
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_line(months, percentages)
    plot.add_points(months, percentages, size=4)
    return plot


def plot_case_volume(
    months: IntArray,
    case_counts: FloatArray,
    expected_counts: FloatArray,
    is_incomplete: np.ndarray,
) -> Plot:
    y_axis = Axis.from_values([0, 5, *case_counts, *expected_counts], "Cases received")
    plot = Plot(Axis.from_months(months[0], months[-1]), y_axis)
    plot.add_line(months, expected_counts, "Usual", GREY, DASHED)
    plot.add_line(months, case_counts, "Received")
    plot.add_points(months, case_counts, size=4)
    plot.add_diamonds(
        months[is_incomplete], case_counts[is_incomplete], "Missing or thin", VERMILION
    )
    return plot
