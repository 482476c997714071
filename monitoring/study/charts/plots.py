"""Plots of estimates, importances, correlations and trade-offs."""

from collections.abc import Sequence

import altair as alt
import numpy as np
import pandas as pd

from monitoring.documents.charts.theme import (
    BLUE,
    DIVERGING_PALETTE,
    GREEN,
    GREY,
    REFERENCE_DASH,
    VERMILION,
    encode_colour,
)
from monitoring.domain.cohort import FloatArray

DATA_RANGE_SCALE = alt.Scale(zero=False)


def build_interval_plot(estimates: pd.DataFrame) -> alt.HConcatChart:
    """Build one panel per metric from the columns `panel`, `name`, `value`, `low`, `high`."""
    name_scale = alt.Scale(domain=list(estimates["name"].unique()))
    panels: list[alt.LayerChart] = []
    for title, rows in estimates.groupby("panel", sort=False):
        name_axis = alt.Axis(labels=not panels, grid=True, title=None)
        base = alt.Chart(rows).encode(y=alt.Y("name:N", scale=name_scale, axis=name_axis))
        axis = alt.Axis(title=title, tickCount=4, labelOverlap=True, labelSeparation=8)
        lines = base.mark_rule(color=BLUE).encode(
            x=alt.X("low:Q", scale=DATA_RANGE_SCALE, axis=axis), x2="high:Q"
        )
        dots = base.mark_point().encode(x=alt.X("value:Q", scale=DATA_RANGE_SCALE, axis=axis))
        panels.append((lines + dots).properties(width=210, height=alt.Step(22)))
    return alt.hconcat(*panels, spacing=30)


def build_bar_chart(values: pd.Series, title: str) -> alt.Chart:
    frame = pd.DataFrame({"name": values.index, "size": values.to_numpy()})
    return (
        alt.Chart(frame)
        .mark_bar()
        .encode(x=alt.X("size:Q", title=title), y=alt.Y("name:N", sort=None, title=None))
        .properties(width=420, height=alt.Step(20))
    )


def build_shap_summary_plot(bins: pd.DataFrame) -> alt.LayerChart:
    """Build a SHAP summary plot from binned values.

    `bins` has the columns `name`, `value`, `low`, `high`, `share` (the fraction of cases) and
    `height` (the bin's relative position, from 0 to 1).
    """
    name_scale = alt.Scale(domain=list(bins["name"].unique()))
    bins = bins.assign(offset=bins["height"].fillna(0.5))
    legend = alt.Legend(
        title="Value", values=[0, 1], labelExpr="datum.value ? 'High, or yes' : 'Low, or no'"
    )
    colour_scale = alt.Scale(
        domain=[0, 0.5, 1], range=[BLUE, "#b4a7b8", VERMILION], interpolate="rgb"
    )
    row_encodings = {
        "y": alt.Y(
            "name:N", scale=name_scale, axis=alt.Axis(title=None, grid=True, tickBand="extent")
        ),
        "yOffset": alt.YOffset("offset:Q", scale=alt.Scale(domain=[-0.4, 1.4])),
    }
    size = alt.Size("share:Q", scale=alt.Scale(domain=[0, 1], range=[25, 150]), legend=None)
    layers = [alt.Chart(pd.DataFrame({"value": [0]})).mark_rule(color=GREY).encode(x="value:Q")]
    for is_ordered, bin_subset in bins.groupby(bins["height"].notna()):
        colour = (
            alt.Color("height:Q", scale=colour_scale, legend=legend)
            if is_ordered
            else alt.value(GREEN)
        )
        base = alt.Chart(bin_subset).encode(color=colour, **row_encodings)
        layers += [
            base.mark_rule(opacity=0.5).encode(x="low:Q", x2="high:Q"),
            base.mark_circle().encode(x=alt.X("value:Q", title="SHAP value"), size=size),
        ]
    return alt.layer(*layers).properties(width=460, height=26 * len(name_scale.domain))


def build_correlation_plot(correlations: FloatArray, labels: Sequence[str]) -> alt.Chart:
    row, column = np.tril_indices(len(labels))
    names = np.array(labels)
    cells = pd.DataFrame(
        {"a": names[row], "b": names[column], "r": correlations[row, column].round(2)}
    )
    label_scale, axis = alt.Scale(domain=list(labels)), {"title": None, "labelFontSize": 10}
    colour_scale = alt.Scale(domain=[-1, 0, 1], range=list(DIVERGING_PALETTE), interpolate="rgb")
    return (
        alt.Chart(cells)
        .mark_rect()
        .encode(
            x=alt.X("b:N", scale=label_scale, axis=alt.Axis(**axis)),
            y=alt.Y("a:N", scale=label_scale, axis=alt.Axis(**axis)),
            color=alt.Color("r:Q", scale=colour_scale),
        )
        .properties(width=alt.Step(13), height=alt.Step(13))
    )


def build_elimination_plot(points: pd.DataFrame, metric: str) -> alt.LayerChart:
    """Build the elimination curves from columns `learner`, `variables`, `score`, `error`."""
    points = points.assign(
        low=points["score"] - points["error"], high=points["score"] + points["error"]
    )
    base = alt.Chart(points).encode(
        x=alt.X("variables:Q", title="Variables", axis=alt.Axis(tickMinStep=1)),
        color=encode_colour("learner", points["learner"].unique()),
    )
    band = base.mark_area(opacity=0.15).encode(
        y=alt.Y("low:Q", scale=DATA_RANGE_SCALE, title=metric), y2="high:Q"
    )
    return band + base.mark_line(point=True).encode(
        y=alt.Y("score:Q", scale=DATA_RANGE_SCALE, title=metric)
    )


def build_trade_off_plot(
    points: pd.DataFrame, metric: str, ratio_threshold: float
) -> alt.FacetChart:
    """Build one panel per fairness ratio, plotted against `metric`.

    `points` has the columns `panel`, `value`, `merit`, `family` and `number`.
    """
    size, coordinates = np.array([400, 280]), points[["merit", "value"]].to_numpy()
    lower_bounds = np.minimum(coordinates.min(0), [np.inf, ratio_threshold])
    upper_bounds = np.array([coordinates[:, 0].max(), 1])
    margin = 0.07 * np.maximum(upper_bounds - lower_bounds, 0.01)
    lower_bounds, upper_bounds = lower_bounds - margin, upper_bounds + margin
    units_per_pixel = (upper_bounds - lower_bounds) / size
    label_coordinates = np.empty_like(coordinates)
    for rows in points.groupby("panel").indices.values():
        label_coordinates[rows] = (
            _compute_label_positions(coordinates[rows] / units_per_pixel) * units_per_pixel
        )
    points = points.assign(x=label_coordinates[:, 0], y=label_coordinates[:, 1])

    def build_base_chart(x: str, y: str) -> alt.Chart:
        x_scale, y_scale = (
            alt.Scale(domain=[lower, upper], nice=False, zero=False)
            for lower, upper in zip(lower_bounds, upper_bounds, strict=True)
        )
        return alt.Chart().encode(
            x=alt.X(f"{x}:Q", scale=x_scale, title=metric),
            y=alt.Y(f"{y}:Q", scale=y_scale, title="Ratio"),
        )

    family_scale = alt.Scale(domain=list(points["family"].unique()))
    dots = build_base_chart("merit", "value").mark_point()
    dots = dots.encode(
        color=encode_colour("family", family_scale.domain),
        shape=alt.Shape("family:N", scale=family_scale, legend=alt.Legend(title=None)),
    )
    leader_lines = (
        build_base_chart("merit", "value").mark_rule(color=GREY).encode(x2="x:Q", y2="y:Q")
    )
    label_backgrounds = build_base_chart("x", "y").mark_circle(color="white", size=190, opacity=1)
    number_labels = build_base_chart("x", "y").mark_text().encode(text="number:N")
    threshold_line = (
        alt.Chart().mark_rule(strokeDash=REFERENCE_DASH).encode(y=alt.datum(ratio_threshold))
    )
    panels = alt.Facet("panel:N", sort=list(points["panel"].unique()), title=None)
    layers = alt.layer(
        threshold_line, leader_lines, label_backgrounds, dots, number_labels, data=points
    )
    return layers.properties(width=int(size[0]), height=int(size[1])).facet(panels, columns=2)


def _compute_label_positions(point_positions: FloatArray) -> FloatArray:
    """Return the nearest label position for each point that overlaps no point or label.

    All positions are in pixels.
    """
    angles = np.arange(12) * np.pi / 6
    offsets = np.concatenate([r * np.c_[np.cos(angles), np.sin(angles)] for r in (14, 24, 36)])
    occupied_positions = point_positions
    for point in point_positions:
        clearances = np.linalg.norm((point + offsets)[:, None] - occupied_positions, axis=2).min(1)
        occupied_positions = np.vstack(
            [occupied_positions, point + offsets[np.minimum(clearances, 13.5).argmax()]]
        )
    return occupied_positions[len(point_positions) :]
