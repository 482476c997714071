import re
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitoring.documents import formatters
from monitoring.documents.charts.performance import (
    plot_calibration_curves,
    plot_decision_curves,
    render_rain_plot,
)
from monitoring.documents.charts.plot import RIGHT, Axis
from monitoring.documents.charts.theme import render_chart_svg

NAME_WITH_MARKUP = 'A&E <b>"new"</b>'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formatters.format_count(227087), "227,087"),
        (formatters.format_number(-0.0001), "0.00"),
        (formatters.format_number(float("nan")), "–"),
        (formatters.format_signed(-0.0152, 3), "−0.015"),
        (formatters.format_percent(0.02756), "2.8%"),
        (formatters.format_p_value(1e-9), "<0.001"),
        (formatters.format_interval(1.2, 0.95, float("inf")), "1.20 (0.95 to ∞)"),
        (formatters.format_interval(1.2, None, None), "1.20"),
    ],
)
def test_number_formatters_return_expected_text(text, expected):
    assert text == expected


def test_chart_escapes_markup_in_names():
    values = pd.DataFrame({"model": [NAME_WITH_MARKUP, "B"], "metric": "AUC", "value": [0.8, 0.7]})
    image = ElementTree.fromstring(render_rain_plot(values, NAME_WITH_MARKUP))
    assert image.get("aria-label") == NAME_WITH_MARKUP
    assert {NAME_WITH_MARKUP, "0.8000"} <= set(image.itertext())


def test_two_charts_on_a_page_share_no_ids():
    chart = alt.Chart(pd.DataFrame({"x": [0, 1], "y": [1, 3]})).encode(x="x", y="y")
    images = [
        render_chart_svg(chart.mark_line(clip=True)),
        render_chart_svg(chart.mark_point(clip=True), NAME_WITH_MARKUP),
    ]
    assert ElementTree.fromstring(images[1]).get("aria-label") == NAME_WITH_MARKUP
    first_ids, second_ids = (set(re.findall(r' id="(.+?)"', image)) for image in images)
    assert first_ids
    assert not first_ids & second_ids
    assert set(re.findall(r"url\(#(.+?)\)", images[0])) <= first_ids


def test_model_lines_have_distinct_dash_patterns_and_legend():
    points = {"predicted": [0.01, 0.2] * 2, "observed": 0.1, "low": 0.0, "high": 0.2}
    image = plot_calibration_curves(pd.DataFrame({"model": list("AABB"), **points})).render_svg("")
    assert {"A", "B"} <= set(ElementTree.fromstring(image).itertext())
    assert 'stroke-dasharray="7 3"' in image


def test_decision_curve_ends_where_it_leaves_the_axes():
    benefits = {"threshold": [0.1, 0.2, 0.3], "net_benefit": [0.1, -0.2, -0.3]}
    plot = plot_decision_curves(pd.DataFrame({"model": "A", **benefits}), 0.1)
    points = ElementTree.fromstring(plot.marks[-1]).get("d").removeprefix("M").split()
    assert plot.y_axis.low == -0.02
    crossing_x = plot.x_axis.map_to_pixels(0.14, plot.left, RIGHT)
    assert list(map(float, points[2:])) == pytest.approx([crossing_x, plot.bottom], abs=0.1)


@given(st.lists(st.floats(-1e6, 1e6) | st.just(float("nan")), max_size=5))
def test_axis_covers_values_with_two_to_nine_distinct_ticks(values):
    axis = Axis.from_values(values, "")
    labels = [label for _, label in axis.ticks]
    assert 2 <= len(labels) == len(set(labels)) <= 9
    assert not [value for value in values if value < axis.low - 1e-3 or value > axis.high + 1e-3]
