"""CSV and XLSX writers that prevent formula injection from user-supplied text."""

import io
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.documents.array_table import AnyTable, ArrayTable

CHUNK_CELLS = 200_000
MAX_SMALL_TABLE_ROWS = 300  # above this, it is faster to format each distinct value only once

# In locales whose list separator is a semicolon, each semicolon starts a new cell.
_FORMULA_PATTERN = re.compile(r"(^|[;\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20]\s*\S)")
_NUMBER_PATTERN = re.compile(r"\s*[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*%?\s*")
# Matches all text that may need escaping or quoting.
_SPECIAL_TEXT_PATTERN = re.compile(r'^[^0-9A-Za-z]|[;,"\r\n]')
_QUOTED_PATTERN = re.compile(r'[,"\r\n]')


def write_csv(table: AnyTable, stream: TextIO, *, header: bool = True) -> None:
    """Write `table` to `stream`, prefixing formula-like text, but not numbers, with `'`."""
    # An unquoted empty cell alone on a line would be read as a blank line.
    empty_cell = '""' if len(table.columns) == 1 else ""
    if header:
        print(
            ",".join(_format_cell(str(name)) for name in table.columns) or empty_cell, file=stream
        )
    # `DataFrame.to_csv` takes several times as long at any size. Arrow's writer quotes all text,
    # and formats numbers differently.
    if isinstance(table, ArrayTable) or (
        len(table) <= MAX_SMALL_TABLE_ROWS and all(map(_keeps_format_as_object, table.dtypes))
    ):
        arrays = ArrayTable.from_table(table).columns.values()
        rows = zip(*map(_format_array, arrays), strict=True)
        stream.write("".join(f"{','.join(row) or empty_cell}\n" for row in rows))
    elif len(table.columns):
        stream.writelines(_iter_row_chunks(table, empty_cell))


def encode_csv(table: AnyTable) -> bytes:
    """Return `table` as UTF-8 CSV with a byte-order mark, which Excel needs for accents."""
    stream = io.StringIO()
    write_csv(table, stream)
    return stream.getvalue().encode("utf-8-sig")


def encode_xlsx(sheets: Mapping[str, AnyTable]) -> bytes:
    """Return a workbook with one sheet per table. Strings are stored unchanged, as text."""
    import xlsxwriter

    buffer = io.BytesIO()
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
    with xlsxwriter.Workbook(buffer, options) as workbook:
        # A fixed date makes the output reproducible.
        workbook.set_properties({"created": datetime(2000, 1, 1)})
        header_format = workbook.add_format({"bold": True, "bottom": 1})
        for name, table in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(table.columns), 16)
            columns = ArrayTable.from_table(table).columns
            for column_index, (header, column) in enumerate(columns.items()):
                sheet.write_string(0, column_index, header, header_format)
                write_value = sheet.write_number if column.dtype.kind in "iuf" else sheet.write
                rows = np.flatnonzero(pd.notna(column))
                for row_index, value in zip(rows.tolist(), column[rows].tolist(), strict=True):
                    # `write` would turn some strings into formulas or links.
                    write_cell = sheet.write_string if isinstance(value, str) else write_value
                    write_cell(row_index + 1, column_index, value)
    return buffer.getvalue()


def _iter_row_chunks(table: pd.DataFrame, empty_cell: str) -> Iterator[str]:
    """Yield the CSV text of the rows of `table`, in chunks.

    Each distinct cell is formatted once, with the separator that follows it. Arrow stores strings
    end to end, so selecting the cells in row order produces the text.
    """
    column_texts, column_codes = zip(*(_format_column(c) for _, c in table.items()), strict=True)
    separators = [*"," * (table.shape[1] - 1), "\n"]
    cells = pa.concat_arrays(
        [
            pc.binary_join_element_wise(
                pc.replace_substring_regex(texts, "^$", empty_cell) if empty_cell else texts,
                "",
                separator,
            ).cast(pa.large_string())
            for texts, separator in zip(column_texts, separators, strict=True)
        ]
    )
    column_offsets = np.cumsum([0, *map(len, column_texts[:-1])])
    chunk_rows = CHUNK_CELLS // table.shape[1] + 1
    for start in range(0, len(table), chunk_rows):
        chunk_codes = np.array([codes[start : start + chunk_rows] for codes in column_codes])
        chunk = cells.take(np.add(chunk_codes.T, column_offsets, order="C").ravel())
        _, offsets, content = chunk.buffers()
        yield str(content[: np.frombuffer(offsets, np.int64)[len(chunk)]], "utf-8")


def _keeps_format_as_object(dtype: Any) -> bool:
    """Return False for types such as dates and float32, whose Python objects print differently."""
    if isinstance(dtype, pd.CategoricalDtype):
        return isinstance(dtype.categories.dtype, pd.StringDtype)
    return bool(dtype.kind in "Obiu" or dtype == np.float64)


def _format_array(array: np.ndarray) -> list[str]:
    texts = list(map(_format_cell if array.dtype == object else str, array.tolist()))
    for index in np.flatnonzero(pd.isna(array)).tolist():
        texts[index] = ""
    return texts


def _format_column(column: pd.Series) -> tuple[pa.StringArray, np.ndarray]:
    """Return the distinct cell texts of `column`, and each row's index into them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.array.codes, column.array.categories.array
    elif column.dtype == object:  # factorising would merge 1, 1.0 and True
        is_present = column.notna().to_numpy()
        codes, values = np.where(is_present, is_present.cumsum() - 1, -1), column.array[is_present]
    else:
        codes, values = column.array.factorize()
    texts = pa.concat_arrays([pa.array([""]), _format_values(values)])
    return texts, np.add(codes, 1, dtype=np.min_scalar_type(-len(texts)), casting="unsafe")


def _format_values(values: pd.api.extensions.ExtensionArray) -> pa.StringArray:
    if isinstance(values.dtype, pd.StringDtype):
        texts = pa.table([values], ["text"])[0].combine_chunks().cast(pa.string())
        is_special = pc.match_substring_regex(texts, _SPECIAL_TEXT_PATTERN.pattern)
        replacements = list(map(_format_cell, texts.filter(is_special).to_pylist()))
        return pc.replace_with_mask(texts, is_special, pa.array(replacements, pa.string()))
    if values.dtype.kind in "mM":
        cells = pd.Index(values).astype(str).tolist()
    elif values.dtype.kind == "f":
        # Factorising merges -0.0 with 0.0, and adding 0.0 makes that value positive.
        numbers = values.to_numpy() + 0.0
        cells = list(map(str, numbers.tolist() if numbers.dtype == np.float64 else numbers))
    else:
        cells = list(map(_format_cell, values.tolist()))
    return pa.array(cells, pa.string())


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return _quote_text(_escape_formula(value)) if _SPECIAL_TEXT_PATTERN.search(value) else value
    return _quote_text(str(value))


def _quote_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _QUOTED_PATTERN.search(text) else text


def _escape_formula(text: str) -> str:
    if _FORMULA_PATTERN.search(text) and not _NUMBER_PATTERN.fullmatch(text):
        return _FORMULA_PATTERN.sub(r"\1'", text)
    return text
