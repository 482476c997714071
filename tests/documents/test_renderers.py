import io
from datetime import UTC, datetime
from typing import get_args

from pypdf import PdfReader

from monitoring.documents import blocks
from monitoring.documents.blocks import Cell, FlowBox, Section, Table, Text
from monitoring.documents.charts.plot import Axis, Plot
from monitoring.documents.html import render_blocks, render_html
from monitoring.documents.markdown import render_markdown
from monitoring.documents.pdf import render_pdf

TEXT = "<b>#x*y*"
AXIS = Axis.from_values([0, 1], "")
TABLE = Table.from_rows("", ["Model", "O/E"], [[TEXT, Cell.from_interval((1, 0.5, 2), 1, "best")]])
BLOCKS = [
    *(Text(TEXT, kind) for kind in get_args(Text.__annotations__["kind"])),
    blocks.Bullets([TEXT]),
    blocks.Banner("alarm", "Title", TEXT),
    blocks.Stats("Title", [blocks.Stat(TEXT, "1")]),
    blocks.Figures([blocks.Figure("", Plot(AXIS, AXIS).render_svg("Chart"), TEXT)], wide=True),
    blocks.FlowChart(FlowBox("A"), FlowBox("B", [TEXT]), FlowBox("C"), [FlowBox("D")]),
    TABLE,
]


def test_every_block_type_shows_text_literally_in_html_and_pdf():
    assert set(map(type, BLOCKS)) == set(get_args(blocks.Block))
    report = blocks.Report("Title", "", "", "", simulated=False, sections=[Section("", BLOCKS)])
    fragment = render_blocks(BLOCKS)
    assert str(fragment).count("&lt;b&gt;#x*y*") == len(BLOCKS)
    assert str(fragment) in render_html(report).decode()
    pages = PdfReader(io.BytesIO(render_pdf(report, datetime(2020, 1, 1, tzinfo=UTC)))).pages
    assert "".join(page.extract_text() for page in pages).count(TEXT) == len(BLOCKS)


def test_markdown_escapes_text_and_keeps_interval_bounds():
    assert render_markdown([Section("Title", [TABLE])]).splitlines() == [
        "### Title",
        "",
        "| Model | O/E |",
        "| --- | --- |",
        r"| \<b\>\#x\*y\* | 1.0 (0.5 to 2.0) |",
    ]
