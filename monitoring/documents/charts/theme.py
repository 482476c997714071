"""The chart theme, and rendering of Altair charts to SVG with no browser or network."""

import hashlib
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from monitoring.documents.blocks import Figure, Figures

# The portal uses only the colours, so the functions import Altair, which is slow to load.
if TYPE_CHECKING:
    import altair as alt

# Okabe and Ito's palette, which stays distinct under the common forms of colour blindness.
BLUE, VERMILION, GREEN, PURPLE = "#0072b2", "#d55e00", "#009e73", "#cc79a7"
ORANGE, SKY = "#e69f00", "#56b4e9"
TEXT_COLOUR, MUTED_COLOUR, GREY, GRID_COLOUR = "#17262f", "#52626c", "#8b96a1", "#e6eaee"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, TEXT_COLOUR, GREY)
DIVERGING_PALETTE = (BLUE, "#f4f5f6", VERMILION)
SEQUENTIAL_PALETTE = ("#dcecf6", BLUE, "#00304c")
REFERENCE_DASH = (4, 3)


WIDTH, HEIGHT = 560, 300
# These share their glyph widths, so a layout measured with one fits the others.
FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"

_ID_PATTERN = re.compile(r'( id="|="url\(#)((?:clip|gradient)_?\d+)')
_TAG_PATTERN = re.compile("<[^>]+>")
# In a static image with one description, this markup only adds bytes and confuses screen readers.
_REDUNDANT_MARKUP_PATTERN = re.compile(
    r' (role|aria-[a-z]+|class|pointer-events)="[^"]*"| opacity="1"|<path class="foreground".*'
)
_LABEL_STYLE = {
    "labelColor": MUTED_COLOUR,
    "labelFontSize": 12,
    "titleColor": TEXT_COLOUR,
    "titleFontSize": 12,
}
THEME: dict[str, Any] = {
    "background": "white",
    "font": FONT,
    "padding": 8,
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": HEIGHT},
    "title": {
        "anchor": "start",
        "color": TEXT_COLOUR,
        "fontSize": 14,
        "subtitleColor": MUTED_COLOUR,
    },
    "axis": {
        **_LABEL_STYLE,
        "titleFontWeight": "normal",
        "titlePadding": 10,
        "labelPadding": 5,
        "labelLimit": 340,
        "domainColor": GREY,
        "tickColor": GREY,
        "gridColor": GRID_COLOUR,
    },
    "axisQuantitative": {"tickCount": 6},
    "axisY": {"domain": False, "ticks": False},
    "legend": {**_LABEL_STYLE, "labelLimit": 340, "symbolStrokeWidth": 2.5, "symbolOpacity": 1},
    "header": {
        **_LABEL_STYLE,
        "labelColor": TEXT_COLOUR,
        "labelFontWeight": "bold",
        "labelLimit": 340,
    },
    "range": {
        "category": list(PALETTE),
        "diverging": list(DIVERGING_PALETTE),
        "heatmap": list(SEQUENTIAL_PALETTE),
        "ramp": list(SEQUENTIAL_PALETTE),
    },
    "mark": {"color": BLUE},
    "line": {"strokeWidth": 2},
    "point": {"filled": True, "size": 55, "opacity": 1},
    "circle": {"opacity": 1},
    "rule": {"color": GREY},
    "text": {"color": TEXT_COLOUR, "fontSize": 11},
}


def encode_colour(field: str, levels: Sequence[str], **legend: Any) -> alt.Color:
    """Assign colours in the order of `levels`, so that they match across charts."""
    import altair as alt

    scale = alt.Scale(domain=list(levels))
    return alt.Color(f"{field}:N", scale=scale, legend=alt.Legend(title=None, **legend))


def render_chart_svg(chart: alt.TopLevelMixin, description: str = "") -> Markup:
    """Render `chart` as inline SVG, with `description` as its `aria-label`."""
    import altair as alt
    import vl_convert

    with alt.data_transformers.enable("default", max_rows=None):
        specification = chart.to_dict(validate=False)
    specification["config"] = {**THEME, "aria": False}
    image = vl_convert.vegalite_to_svg(specification, allowed_base_urls=[])
    # Ids must be unique within a page, and Vega's depend on earlier renders in the process.
    prefix = "c" + hashlib.sha256(_ID_PATTERN.sub("", image).encode()).hexdigest()[:8]
    id_indices = {name: index for index, (_, name) in enumerate(_ID_PATTERN.findall(image))}
    image = _ID_PATTERN.sub(lambda match: f"{match[1]}{prefix}-{id_indices[match[2]]}", image)
    image = _TAG_PATTERN.sub(lambda tag: _REDUNDANT_MARKUP_PATTERN.sub("", tag[0]), image)
    opening_tag = Markup('<svg role="img" aria-label="{}"').format(description or "Chart")
    return opening_tag + Markup(image.removeprefix("<svg"))


def build_chart_block(chart: alt.TopLevelMixin, caption: str) -> Figures:
    """Return a block that shows `chart` at full width, above `caption`."""
    return Figures([Figure("", render_chart_svg(chart, caption), caption)], wide=True)
