"""Reads what calamine omits from an XLSX file: number formats, the epoch and stale formulas."""

import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree

BLOCK_BYTES = 1 << 22
DAYS_FROM_1900_TO_1904 = 1462
UNCALCULATED_FORMULA = "#UNCALCULATED!"

type CellFormatter = Callable[[object], object]

_BUILTIN_FORMATS = {"9": "0%", "10": "0.00%"}
_PERCENT_FORMAT = re.compile(r"[#,]*0(\.[0#]+)? ?%(_\))?(;.*)?")
_CODE_FORMAT = re.compile(r'(?P<prefix>"[A-Za-z-]+"|(?:\\[A-Za-z-])+|)(?P<zeros>00+)')
_CELL_START = rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d+)"'
_FILLED_CELL = re.compile(_CELL_START + rb"[^>/]*>")
_FORMULA_WITHOUT_VALUE = re.compile(
    _CELL_START + rb'(?![^>]* t="str")[^>/]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


@dataclass(frozen=True)
class SheetDisplay:
    """How a sheet's cells are shown, where that differs from their values."""

    serial_offset: int = 0  # days to add to a serial date
    # Formatters by column index, then row index.
    formatters: dict[int, dict[int, CellFormatter]] = field(default_factory=dict)


def read_sheet_display(archive: zipfile.ZipFile, sheet_name: str) -> SheetDisplay:
    if "xl/workbook.xml" not in archive.namelist():
        return SheetDisplay()
    workbook = _parse_part(archive, "xl/workbook.xml")
    uses_1904 = any(
        element.get("date1904") in ("1", "true") for element in workbook.iterfind("{*}workbookPr")
    )
    display = SheetDisplay(DAYS_FROM_1900_TO_1904 * uses_1904)
    formatters_by_style = _read_style_formatters(archive)
    styled_cell = re.compile(_CELL_START + rb'[^>]*? s="(%b)"' % b"|".join(formatters_by_style))
    with archive.open(_find_sheet_part(archive, workbook, sheet_name)) as sheet:
        for block in _iter_row_blocks(sheet):
            cells = [
                (letters, row, formatters_by_style[style])
                for letters, row, style in (
                    styled_cell.findall(block) if formatters_by_style else ()
                )
            ]
            if b"<f" in block:
                cells += [
                    (letters, row, _mark_uncalculated)
                    for letters, row in _FORMULA_WITHOUT_VALUE.findall(block)
                ]
            for letters, row, formatter in cells:
                column_index = _parse_column_letters(letters) - 1
                display.formatters.setdefault(column_index, {})[int(row) - 1] = formatter
    return display


def iter_extents(sheet: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the (row count, column count) that the filled cells of `sheet` span so far."""
    row_count = column_count = 0
    for block in _iter_row_blocks(sheet):
        if cells := _FILLED_CELL.findall(block):
            row_count = max(row_count, int(cells[-1][1]))
            column_letters = {letters for letters, _ in cells}
            column_count = max(column_count, *map(_parse_column_letters, column_letters))
            yield row_count, column_count


def _iter_row_blocks(sheet: IO[bytes]) -> Iterator[bytes]:
    """Yield the XML of `sheet` in blocks that do not split a cell."""
    remainder = b""
    while block := sheet.read(BLOCK_BYTES):
        complete_rows, delimiter, tail = block.rpartition(b"row>")
        yield remainder + (complete_rows if delimiter else block)
        remainder = tail if delimiter else b""
    yield remainder


def _parse_part(archive: zipfile.ZipFile, name: str) -> ElementTree.Element:
    return ElementTree.fromstring(archive.read(name))


def _find_sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    relationship_ids = {
        sheet.get("name"): value
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    relationships = _parse_part(archive, "xl/_rels/workbook.xml.rels")
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    return str(PurePosixPath("xl", targets[relationship_ids[name]])).lstrip("/")


def _read_style_formatters(archive: zipfile.ZipFile) -> dict[bytes, CellFormatter]:
    """Return a formatter for each style index that shows a percentage or a padded code."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = _parse_part(archive, "xl/styles.xml")
    number_formats = _BUILTIN_FORMATS | {
        element.get("numFmtId", ""): element.get("formatCode", "")
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formatters: dict[bytes, CellFormatter] = {}
    for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        number_format = number_formats.get(style.get("numFmtId", ""), "")
        if _PERCENT_FORMAT.fullmatch(number_format):
            formatters[b"%d" % index] = _format_percentage
        elif match := _CODE_FORMAT.fullmatch(number_format):
            prefix = re.sub(r'["\\]', "", match["prefix"])
            formatters[b"%d" % index] = partial(_format_code, prefix, len(match["zeros"]))
    return formatters


def _format_percentage(cell: object) -> object:
    """Format a number as a percentage, keeping the digits that the sheet hides."""
    return f"{Decimal(f'{cell:.15g}').scaleb(2):f}%" if type(cell) in (int, float) else cell


def _format_code(prefix: str, digit_count: int, cell: object) -> object:
    is_code = isinstance(cell, int | float) and 0 <= cell < 1e15 and cell.is_integer()
    return f"{prefix}{cell:0{digit_count}.0f}" if is_code else cell


def _mark_uncalculated(_cell: object) -> object:
    return UNCALCULATED_FORMULA


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**index for index, letter in enumerate(reversed(letters)))
