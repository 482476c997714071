"""Renders sections of text and tables as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from monitoring.documents.blocks import Block, Cell, Section, Table, Text


def render_markdown(sections: Sequence[Section]) -> str:
    """Render `sections`, which may contain only `Text` and `Table` blocks."""
    paragraphs = []
    for section in sections:
        paragraphs.append(f"### {_escape_text(section.title)}")
        for block in section.blocks:
            paragraphs += _render_block(block)
    return "\n\n".join(paragraphs) + "\n"


def _render_block(block: Block) -> Iterator[str]:
    match block:
        case Text(text):
            yield _escape_text(text)
        case Table(title, columns, rows=rows):
            if title:
                yield f"**{_escape_text(title)}**"
            yield "\n".join(map(_format_row, [columns, ["---"] * len(columns), *rows]))
        case _:
            raise TypeError(f"a {type(block).__name__} block cannot be rendered as Markdown")


def _format_row(cells: Iterable[str | Cell]) -> str:
    return f"| {' | '.join(_escape_text(str(cell)) for cell in cells)} |"


def _escape_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~!#])", r"\\\1", " ".join(text.split()))
