"""A minimal chart builder that writes SVG directly.

An edition has several charts per hospital. Vega takes over a second to start and is about 100 times
slower per chart, so only studies use it.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from markupsafe import escape
from numpy.typing import ArrayLike

from monitoring.documents.charts.theme import (
    BLUE,
    FONT,
    GREY,
    GRID_COLOUR,
    MUTED_COLOUR,
    TEXT_COLOUR,
)
from monitoring.domain.months import Month, get_first_day

WIDTH, MIN_LEFT, RIGHT, TOP = 460, 46, 446, 30
SOLID, DASHED, DOTTED = "none", "6 4", "2 3"
CHARACTER_WIDTH = 7.2  # an overestimate, because mobile browsers enlarge the text
_INVALID_XML_PATTERN = re.compile("[\x00-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""

    @classmethod
    def from_values(
        cls, values: ArrayLike, title: str, format_tick: Callable[[float], str] = "{:z,.10g}".format
    ) -> Self:
        """Return an axis that covers the finite `values` and ends on round numbers."""
        finite_values = np.asarray(values, float)[np.isfinite(values)]
        low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0, 1)
        high = max(high, low + 0.01)
        magnitude = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(
            magnitude * multiplier
            for multiplier in (1, 2, 5, 10)
            if (high - low) / (magnitude * multiplier) <= 6
        )
        multiples = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
        ticks = [float(multiple * step) for multiple in multiples]
        labelled_ticks = [(tick, format_tick(round(tick, 10)).replace("-", "−")) for tick in ticks]
        return cls(ticks[0], ticks[-1], labelled_ticks, title)

    @classmethod
    def from_months(cls, first_month: Month, last_month: Month) -> Self:
        step = next(
            (interval for interval in (1, 2, 3, 6) if last_month - first_month < 5 * interval), 12
        )
        tick_months = [month for month in range(first_month, last_month + 1) if month % step == 0]
        return cls(
            first_month - 0.5,
            last_month + 0.5,
            [(month, f"{get_first_day(month):%b %Y}") for month in tick_months],
        )

    def map_to_pixels(self, values: ArrayLike, start: float, end: float) -> np.ndarray:
        """Map `values` linearly onto `start` to `end`, clamping those outside the axis."""
        return np.interp(np.asarray(values, float), [self.low, self.high], [start, end])

    def locate_ticks(self, start: float, end: float) -> list[tuple[float, str]]:
        """Return the (pixel position, label) of each tick."""
        pixels = self.map_to_pixels([value for value, _ in self.ticks], start, end).tolist()
        return [(pixel, label) for pixel, (_, label) in zip(pixels, self.ticks, strict=True)]


@dataclass
class Plot:
    """An SVG chart. Marks are drawn in insertion order, and named ones enter the legend."""

    x_axis: Axis
    y_axis: Axis
    height: int = 184  # of the plotting area, in pixels
    marks: list[str] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)  # (name, SVG path attributes)

    @property
    def left(self) -> int:
        """The left edge of the plotting area, which leaves room for the longest tick label."""
        return max(MIN_LEFT, 8 + 6 * max((len(label) for _, label in self.y_axis.ticks), default=0))

    @property
    def bottom(self) -> int:
        return TOP + self.height

    def copy(self) -> Self:
        return replace(self, marks=[*self.marks], legend=[*self.legend])

    def add_line(
        self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = BLUE, dash: str = SOLID
    ) -> None:
        """Add a line, with a gap wherever `x` or `y` is NaN."""
        style = f'stroke="{colour}" stroke-dasharray="{dash}" '
        style += 'stroke-width="2.2"' if dash == SOLID else 'stroke-width="1.4"'
        self._add_path(
            "".join(f"M{' '.join(segment)}" for segment in self._split_segments(x, y)),
            style,
            name,
            "M0 0h22",
        )

    def add_horizontal_line(
        self, y: float, name: str = "", colour: str = MUTED_COLOUR, dash: str = DOTTED
    ) -> None:
        self.add_line([self.x_axis.low, self.x_axis.high], [y, y], name, colour, dash)

    def add_band(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, name: str = "", colour: str = BLUE
    ) -> None:
        segment_pairs = zip(
            self._split_segments(x, low), self._split_segments(x, high), strict=True
        )
        path_data = "".join(
            f"M{' '.join([*lower_points, *reversed(upper_points)])}z"
            for lower_points, upper_points in segment_pairs
        )
        self._add_path(path_data, f'fill="{colour}" fill-opacity=".14"', name, "M0-6h22v12H0z")

    def add_points(
        self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = BLUE, size: float = 5
    ) -> None:
        """Add points sorted by position, so that the SVG does not disclose the input order."""
        points = sorted({point for segment in self._split_segments(x, y) for point in segment})
        style = f'stroke="{colour}" stroke-width="{size}" stroke-linecap="round"'
        self._add_path("".join(f"M{point}h.01" for point in points), style, name, "M11 0h.01")

    def add_diamonds(
        self, x: ArrayLike, y: ArrayLike, name: str = "", colour: str = TEXT_COLOUR
    ) -> None:
        shape = "m0-8 8 8-8 8-8-8z"
        path_data = "".join(
            f"M{point}{shape}" for segment in self._split_segments(x, y) for point in segment
        )
        self._add_path(path_data, f'fill="{colour}" stroke="#fff"', name, f"M11 0{shape}")

    def add_label(self, x: float, y: float, text: str) -> None:
        """Add `text` beside a point, on the side nearer the centre of the plot."""
        x_pixel = float(self.x_axis.map_to_pixels(x, self.left, RIGHT))
        y_pixel = float(self.y_axis.map_to_pixels(y, self.bottom, TOP))
        offset, anchor = (11, "") if x_pixel < (self.left + RIGHT) / 2 else (-11, "end")
        element = render_text(x_pixel + offset, y_pixel + 4, truncate_text(text, 28), anchor)
        self.marks.append(f'<g fill="{TEXT_COLOUR}">{element}</g>')

    def add_error_bars(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str = BLUE
    ) -> None:
        endpoints = (
            [point for segment in self._split_segments(x, bound) for point in segment]
            for bound in (low, high)
        )
        path_data = "".join(f"M{start} {end}" for start, end in zip(*endpoints, strict=True))
        self._add_path(path_data, f'stroke="{colour}" stroke-width="1.5"', "", "")

    def render_svg(self, description: str) -> str:
        y_ticks = self.y_axis.locate_ticks(self.bottom, TOP)
        x_ticks = self.x_axis.locate_ticks(self.left, RIGHT)
        grid = "".join(f"M{self.left} {y:.1f}H{RIGHT}" for y, _ in y_ticks)
        ticks = "".join(f"M{x:.1f} {self.bottom}v5" for x, _ in x_ticks)
        elements = [
            f'<path d="{grid}" stroke="{GRID_COLOUR}"/>',
            f'<path d="M{self.left} {self.bottom}H{RIGHT}{ticks}" stroke="{GREY}"/>',
            f'<g fill="none" stroke-linejoin="round">{"".join(self.marks)}</g>',
            render_text(0, 14, self.y_axis.title),
            *(render_text(self.left - 7, y + 4, label, "end") for y, label in y_ticks),
            *(
                render_text(min(x, WIDTH - len(label) * 4), self.bottom + 20, label, "middle")
                for x, label in x_ticks
            ),
        ]
        x, y = 0.0, self.bottom + 46
        if self.x_axis.title:
            elements.append(
                render_text((self.left + RIGHT) / 2, self.bottom + 39, self.x_axis.title, "middle")
            )
            y += 18
        for name, path in self.legend:
            width = 38 + CHARACTER_WIDTH * len(name)
            x, y = (0, y + 20) if x + width > WIDTH + 10 else (x, y)
            elements.append(
                f'<g fill="none" transform="translate({x:.0f} {y - 4})"><path {path}/></g>'
            )
            elements.append(render_text(x + 27, y, name))
            x += width
        return render_svg_root(WIDTH, y + 8 if self.legend else y - 18, elements, description)

    def _add_path(self, path_data: str, style: str, name: str, legend_path: str) -> None:
        if path_data:
            self.marks.append(f'<path d="{path_data}" {style}/>')
            if name:
                self.legend.append((truncate_text(name, 40), f'd="{legend_path}" {style}'))

    def _split_segments(self, x: ArrayLike, y: ArrayLike) -> list[list[str]]:
        segments: list[list[str]] = [[]]
        x_pixels = self.x_axis.map_to_pixels(x, self.left, RIGHT)
        y_pixels = self.y_axis.map_to_pixels(y, self.bottom, TOP)
        for x_pixel, y_pixel in zip(x_pixels.tolist(), y_pixels.tolist(), strict=True):
            if math.isnan(x_pixel + y_pixel):
                segments.append([])
            else:
                segments[-1].append(f"{x_pixel:.1f} {y_pixel:.1f}")
        return [segment for segment in segments if segment]


def format_percent_tick(proportion: float) -> str:
    return f"{100 * proportion:g}%"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def render_text(x: float, y: float, content: str, anchor: str = "") -> str:
    anchor_attribute = f' text-anchor="{anchor}"' if anchor else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{anchor_attribute}>{_escape_xml(content)}</text>'


def render_svg_root(width: float, height: float, elements: Sequence[str], description: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="plot" viewBox="0 0 {width} {height}" '
        f'role="img" aria-label="{_escape_xml(description)}" font-family="{FONT}" font-size="12" '
        f'fill="{MUTED_COLOUR}">{"".join(elements)}</svg>'
    )


def _escape_xml(content: str) -> str:
    return str(escape(_INVALID_XML_PATTERN.sub(" ", content)))
