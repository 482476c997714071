"""Reads Excel and OpenDocument workbooks, taking each cell as the sheet shows it."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from monitoring.domain.dictionary import normalize_header
from monitoring.domain.errors import InputError
from monitoring.domain.settings.intake import FileLimits
from monitoring.intake.readers import xlsx_cells
from monitoring.intake.readers.header_detection import HEADER_SEARCH_ROWS, find_header_row
from monitoring.intake.readers.limits import check_size, check_uncompressed_size, make_limit_error
from monitoring.intake.readers.table import Table, build_table
from monitoring.intake.readers.text_column import TextColumn, to_text_column

# A sheet is held whole in memory, empty cells included, and each cell takes about 100 bytes.
CELL_LIMIT_DIVISOR = 10
MIN_SHARED_HEADERS = 0.8  # the share of the main sheet's columns that marks another as cases

_ODS_MERGED_ROWS = re.compile(rb'number-rows-spanned="(?!1")')


def read_workbook(name: str, path: Path, limits: FileLimits) -> Table:
    """Read the visible sheet with the most cells. No other sheet may hold cases too."""
    try:
        if is_archive := zipfile.is_zipfile(path):
            _check_archive(name, path, limits)
        sheet, other_names = _select_sheet(name, path)
        check_size(name, limits, sheet.height - 1, sheet.width)
        display = xlsx_cells.SheetDisplay()
        if is_archive:
            with zipfile.ZipFile(path) as archive:
                display = xlsx_cells.read_sheet_display(archive, sheet.name)
    except (
        CalamineError,
        zipfile.BadZipFile,
        ElementTree.ParseError,
        KeyError,
        NotImplementedError,
        RuntimeError,
    ):
        raise InputError(
            f"{name} is damaged, incomplete, protected by a password or not a workbook: "
            "save it again as XLSX or CSV"
        ) from None
    header_line, header = _find_header(sheet)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    _apply_formatters(rows, display)
    _fill_merged_cells(rows, sheet)
    rows = rows[header_line:]
    columns = [_build_column(rows, index) for index in range(len(header))]
    lines = np.arange(len(rows)) + header_line + 1
    table = build_table(name, header, columns, lines, serial_offset=display.serial_offset)
    return replace(table, sheet_names=(sheet.name, *other_names))


def _select_sheet(name: str, path: Path) -> tuple[Any, list[str]]:
    """Return the sheet of cases, and the names of the other sheets that are not empty."""
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        hidden_names = {
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible != SheetVisibleEnum.Visible
        }
        try:
            sheets = [
                workbook.get_sheet_by_name(title, load_merged_cells=True)
                for title in workbook.sheet_names
            ]
        except MergedCellsNotSupported:
            sheets = [
                workbook.get_sheet_by_name(title, load_merged_cells=False)
                for title in workbook.sheet_names
            ]
    sheets = sorted(
        (sheet for sheet in sheets if sheet.height),
        key=lambda sheet: (sheet.name in hidden_names, -sheet.height * sheet.width),
    )
    if not sheets:
        raise InputError(f"{name} is empty: export it again")
    main_sheet, *other_sheets = sheets
    main_keys = set(map(normalize_header, _find_header(main_sheet)[1])) - {""}
    for sheet in sheets:
        header_line, header = _find_header(sheet)
        shared_keys = main_keys.intersection(map(normalize_header, header))
        has_rows = sheet.end is not None and sheet.end[0] >= header_line
        has_cases = has_rows and len(shared_keys) >= MIN_SHARED_HEADERS * len(main_keys)
        if has_cases and sheet.name in hidden_names:
            raise InputError(
                f"{name} has cases on the hidden sheet {sheet.name!r}: delete that sheet, or "
                "unhide it and save it as a file of its own"
            )
        if has_cases and sheet is not main_sheet:
            raise InputError(
                f"{name} has cases on several sheets, such as {main_sheet.name!r} and "
                f"{sheet.name!r}: save each as a file of its own"
            )
    return main_sheet, [sheet.name for sheet in other_sheets]


def _find_header(sheet: Any) -> tuple[int, list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH_ROWS)
    _fill_merged_cells(rows, sheet)
    leading_rows = [list(map(_format_cell, row)) for row in rows]
    header_index = find_header_row(leading_rows)
    return header_index + 1, leading_rows[header_index]


def _apply_formatters(rows: list[list[Any]], display: xlsx_cells.SheetDisplay) -> None:
    for column_index, formatters in display.formatters.items():
        for row_index, formatter in formatters.items():
            if row_index < len(rows) and column_index < len(row := rows[row_index]):
                row[column_index] = formatter(row[column_index])


def _fill_merged_cells(rows: list[list[Any]], sheet: Any) -> None:
    """Copy the value of each merged range down its first column, except into empty rows."""
    try:
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return
    if not merged_ranges:
        return
    has_own_value = [any(cell != "" for cell in row) for row in rows]
    for (first_row, column_index), (last_row, _) in merged_ranges:
        for row_index in range(first_row + 1, min(last_row + 1, len(rows))):
            if has_own_value[row_index] and column_index < len(rows[row_index]):
                rows[row_index][column_index] = rows[first_row][column_index]


def _build_column(rows: Sequence[Sequence[object]], index: int) -> TextColumn:
    return to_text_column(pa.array([_format_cell(row[index]) for row in rows], pa.string()))


def _format_cell(cell: object) -> str:
    match cell:
        case str():
            return cell
        case float():
            return f"{cell:.15g}"
        case datetime() | date():
            return cell.isoformat()
        case CellError():
            return cell.value
    return str(cell)


def _check_archive(name: str, path: Path, limits: FileLimits) -> None:
    """Reject a workbook that is too large, or whose merged cells calamine cannot report."""
    max_cells = limits.cells // CELL_LIMIT_DIVISOR
    with zipfile.ZipFile(path) as archive:
        check_uncompressed_size(name, limits, sum(part.file_size for part in archive.infolist()))
        for member_name in archive.namelist():
            if member_name == "content.xml" and _ODS_MERGED_ROWS.search(archive.read(member_name)):
                raise InputError(f"{name} has cells merged across rows: save it as XLSX")
            if "worksheets/" in member_name and member_name.endswith(".xml"):
                with archive.open(member_name) as sheet:
                    # One distant cell is enough to exhaust memory.
                    for row_count, column_count in xlsx_cells.iter_extents(sheet):
                        check_size(name, limits, column_count=column_count)
                        if row_count * column_count > max_cells:
                            raise make_limit_error(
                                name, f"has a sheet that spans over {max_cells:,} cells", "cells"
                            )
