"""Charts that compare models: the rain plot, calibration curves and decision curves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd

from monitoring.documents.charts.plot import (
    DASHED,
    DOTTED,
    SOLID,
    Axis,
    Plot,
    format_percent_tick,
    render_svg_root,
    render_text,
    truncate_text,
)
from monitoring.documents.charts.theme import (
    GREY,
    MUTED_COLOUR,
    PALETTE,
    SEQUENTIAL_PALETTE,
    TEXT_COLOUR,
)
from monitoring.domain.cohort import FloatArray

CURVE_HEIGHT = 300
MODEL_DASHES = (SOLID, "7 3", "2 2", "9 3 2 3", "12 4", "2 5", "5 2 5 6", "1 2 1 6")
RAIN_WIDTH, RAIN_ROW_HEIGHT, RAIN_FONT_SIZE = 920, 34, 14
MIN_DROP_AREA, MAX_DROP_AREA = 40, 580  # in square pixels


def render_rain_plot(values: pd.DataFrame, description: str) -> str:
    """Render models by metrics as SVG, from the columns `model`, `metric` and `value`.

    Higher values are better. The metrics have different ranges, so size and colour are min-max
    scaled within each metric.
    """
    values_by_metric = values.groupby("metric")["value"]
    minimum, maximum = values_by_metric.transform("min"), values_by_metric.transform("max")
    scaled_values = ((values["value"] - minimum) / (maximum - minimum)).fillna(1)
    row_indices, models = pd.factorize(values["model"])
    column_indices, metrics = pd.factorize(values["metric"])
    names = [truncate_text(model, 40) for model in models]
    left_margin = 0.6 * RAIN_FONT_SIZE * max(map(len, names)) + 8
    column_width = (RAIN_WIDTH - left_margin) / len(metrics)
    xs = left_margin + column_width * (np.arange(len(metrics)) + 0.5)
    ys = RAIN_ROW_HEIGHT * (np.arange(len(models)) + 1.4)
    elements = [
        *(render_text(x, 18, metric, "middle") for x, metric in zip(xs, metrics, strict=True)),
        *(render_text(left_margin, y + 5, name, "end") for y, name in zip(ys, names, strict=True)),
    ]
    for x, y, value, scaled_value in zip(
        xs[column_indices], ys[row_indices], values["value"], scaled_values, strict=True
    ):
        if pd.notna(value):
            elements.append(_render_drop(x - 24, y, scaled_value))
            elements.append(render_text(x - 5, y + 5, f"{value:.4f}".replace("-", "−")))
    group = f'<g font-size="{RAIN_FONT_SIZE}" fill="{TEXT_COLOUR}">{"".join(elements)}</g>'
    return render_svg_root(RAIN_WIDTH, RAIN_ROW_HEIGHT * (len(models) + 1), [group], description)


def _render_drop(x: float, y: float, scaled_value: float) -> str:
    radius = np.sqrt(np.interp(scaled_value, [0, 1], [MIN_DROP_AREA, MAX_DROP_AREA]) / np.pi)
    light, dark = (np.array(list(bytes.fromhex(colour[1:]))) for colour in SEQUENTIAL_PALETTE[:2])
    colour = (light + scaled_value * (dark - light)).astype(np.uint8).tobytes().hex()
    return (
        f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius:.1f}" fill="#{colour}" stroke="{GREY}" '
        'stroke-width=".5"/>'
    )


def plot_calibration_curves(curves: pd.DataFrame, *, is_probability: bool = True) -> Plot:
    """Plot `observed` against `predicted` for each `model` in `curves`.

    If the columns `low` and `high` exist, each curve has a band. Pass `is_probability=False` for
    durations.
    """
    values = np.append(curves[["predicted", "observed"]].to_numpy(float), 0)
    x_axis = (
        Axis.from_values(values, "Predicted", format_percent_tick)
        if is_probability
        else Axis.from_values(values, "Predicted")
    )
    plot = Plot(x_axis, replace(x_axis, title="Observed"), height=CURVE_HEIGHT)
    diagonal = [x_axis.low, x_axis.high]
    plot.add_line(diagonal, diagonal, colour=GREY, dash=DASHED)
    for model, curve, colour, dash in _iter_model_curves(curves):
        if "low" in curve:
            plot.add_band(curve["predicted"], curve["low"], curve["high"], colour=colour)
        plot.add_line(curve["predicted"], curve["observed"], model, colour, dash)
    return plot


def plot_decision_curves(curves: pd.DataFrame, prevalence: float) -> Plot:
    """Plot `net_benefit` by `threshold` for each `model`, with treat-all and treat-none."""
    thresholds = np.linspace(curves["threshold"].min(), curves["threshold"].max(), 200)
    low, high = -0.15 * prevalence, 1.05 * prevalence
    y_axis = Axis.from_values([low, high], "Net benefit")
    x_axis = Axis.from_values([0, thresholds[-1]], "Risk threshold", format_percent_tick)
    plot = Plot(x_axis, y_axis, height=CURVE_HEIGHT)
    treat_all_benefit = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
    plot.add_line(*_clip_line(thresholds, treat_all_benefit, y_axis.low), "Treat everyone", GREY)
    plot.add_horizontal_line(0, "Treat no one", MUTED_COLOUR, DOTTED)
    for model, curve, colour, dash in _iter_model_curves(curves):
        x, y = curve[["threshold", "net_benefit"]].to_numpy(float).T
        plot.add_line(*_clip_line(x, y, y_axis.low), model, colour, dash)
    return plot


def _clip_line(x: FloatArray, y: FloatArray, min_y: float) -> tuple[FloatArray, FloatArray]:
    """Return the line with a gap wherever it is below `min_y`, and a point at each crossing."""
    is_below = y < min_y
    starts = np.flatnonzero(is_below[:-1] != is_below[1:])
    crossings = x[starts] + (min_y - y[starts]) * np.diff(x)[starts] / np.diff(y)[starts]
    clipped_y = np.where(is_below, np.nan, y)
    return np.insert(x, starts + 1, crossings), np.insert(clipped_y, starts + 1, min_y)


def _iter_model_curves(curves: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, str, str]]:
    """Yield (model, its rows, colour, dash), so that lines differ by more than their colour."""
    styles = cycle(zip(PALETTE, MODEL_DASHES, strict=True))
    for model, curve in curves.groupby("model", sort=False):
        yield str(model), curve, *next(styles)
