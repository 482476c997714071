"""The document model, shared by the reports, the studies, the model summaries and the portal.

Every string is plain text, except `Figure.svg`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self

from monitoring.documents.formatters import format_interval_parts

if TYPE_CHECKING:
    from monitoring.documents.array_table import AnyTable

# "best" marks a favourable value and "flagged" an adverse one.
type Highlight = Literal["", "best", "flagged"]


@dataclass(frozen=True)
class Text:
    text: str
    # A "note" is small print. A "notice" and a "warning" are boxed.
    kind: Literal["text", "note", "notice", "warning", "heading", "code"] = "text"


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]
    kind: str = "bullets"


@dataclass(frozen=True)
class FlowBox:
    title: str
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class FlowChart:
    """A flow of cases from `source`, less those `excluded`, to `included` and its `arms`."""

    source: FlowBox
    excluded: FlowBox | None
    included: FlowBox
    arms: Sequence[FlowBox]
    kind: str = "flow"


@dataclass(frozen=True)
class Banner:
    tone: str  # a verdict, which decides the mark and the colour
    title: str
    text: str
    steps: Sequence[str] = ()
    kind: str = "banner"


@dataclass(frozen=True)
class Stat:
    label: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Stats:
    title: str
    stats: Sequence[Stat]
    kind: str = "stats"


@dataclass(frozen=True)
class Figure:
    title: str
    svg: str
    caption: str = ""


@dataclass(frozen=True)
class Figures:
    figures: Sequence[Figure]
    wide: bool = False  # each figure takes the full width, and scrolls on narrow screens
    kind: str = "figures"


@dataclass(frozen=True)
class Cell:
    text: str
    tone: str = ""
    link: str = ""  # relative path of a file in the same edition
    order: int | None = None  # sort key; None sorts by `text`
    detail: str = ""  # small print below `text`
    highlight: Highlight = ""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}" if self.detail else self.text

    @classmethod
    def from_interval(
        cls, interval: Sequence[float | None], digits: int = 2, highlight: Highlight = ""
    ) -> Self:
        """Return a cell for `interval`, (value, low, high), with the bounds as its detail."""
        value, low, high = interval
        value_text, bounds_text = format_interval_parts(value, low, high, digits)
        return cls(value_text, detail=bounds_text, highlight=highlight)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    layout: str  # one letter per column: t for short text, w for wrapping text, n for numbers
    rows: Sequence[Sequence[str | Cell]]
    sortable: bool = False
    is_collapsed: bool = False  # in HTML, only the title is shown until it is clicked
    kind: str = "table"

    @classmethod
    def from_rows(
        cls,
        title: str,
        columns: Sequence[str],
        rows: Sequence[Sequence[str | Cell]],
        text_column_count: int = 1,
        *,
        is_collapsed: bool = False,
    ) -> Self:
        """Return a table of `text_column_count` text columns, followed by numeric columns."""
        layout = ("w" * text_column_count).ljust(len(columns), "n")
        return cls(title, columns, layout, rows, is_collapsed=is_collapsed)


Block = Text | Bullets | Banner | Stats | Figures | FlowChart | Table


@dataclass(frozen=True)
class Section:
    title: str  # empty for the summary section, which is the first page of a PDF
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Report:
    title: str
    eyebrow: str
    subtitle: str
    footer: str
    simulated: bool
    sections: Sequence[Section]
    tables: Mapping[str, AnyTable] = field(default_factory=dict)  # exported as CSV and XLSX


def truncate_table(table: Table, max_rows: int, overflow_note: str) -> list[Block]:
    """Return `table` limited to `max_rows`, followed by `overflow_note` if rows were cut."""
    if len(table.rows) <= max_rows:
        return [table] if table.rows else []
    truncated_table = replace(table, rows=table.rows[:max_rows])
    return [
        truncated_table,
        Text(f"The first {max_rows:,} of {len(table.rows):,} are shown. {overflow_note}", "note"),
    ]
