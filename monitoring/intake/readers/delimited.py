"""Reads delimited text such as CSV and TSV, plain or gzipped."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.settings.intake import FileLimits
from monitoring.intake.readers.header_detection import HEADER_SEARCH_ROWS, find_header_row
from monitoring.intake.readers.limits import check_size, check_uncompressed_size
from monitoring.intake.readers.table import Table, build_table
from monitoring.intake.readers.text_column import TextColumn, concat_text_columns, to_text_column

SEPARATORS = ",;\t|"
# A few accented letters cannot distinguish all code pages, so detection is limited to these.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
BLOCK_BYTES = 1 << 20
SAMPLE_BYTES = 1 << 20
CHUNK_BYTES = 1 << 24  # of parsed blocks, which are then compacted

StreamOpener = Callable[[], IO[bytes]]


@dataclass(frozen=True)
class CsvLayout:
    encoding: str
    separator: str
    header: list[str]
    header_line: int
    column_count: int  # of most rows, which may have a trailing separator that the header lacks


def read_delimited(
    name: str, opener: StreamOpener, limits: FileLimits, encoding: str | None
) -> Table:
    with opener() as stream:
        line_count, sample, ends_with_newline = _scan_stream(name, stream, limits)
    layout = _detect_layout(name, opener, encoding or _detect_encoding(name, sample))
    check_size(name, limits, line_count - layout.header_line, len(layout.header))
    with opener() as stream:
        columns, irregular_rows = _parse_rows(name, stream, layout)
    line_count = len(columns[0].codes) + len(irregular_rows)
    lines = np.arange(1, line_count + 1)
    misaligned_lines = []
    order: IntArray | slice = slice(layout.header_line, None)
    if irregular_rows:
        regular_lines = np.delete(lines, np.array(list(irregular_rows)) - 1)
        has_trailing_empty_cells = _has_trailing_empty_cells(
            columns, regular_lines > layout.header_line
        )
        misaligned_lines = _find_misaligned_lines(layout, irregular_rows, has_trailing_empty_cells)
        padded_rows = (
            [*row, *[""] * layout.column_count][: layout.column_count]
            for row in irregular_rows.values()
        )
        for index, cells in enumerate(zip(*padded_rows, strict=True)):
            columns[index] = concat_text_columns([columns[index], to_text_column(pa.array(cells))])
        lines = np.concatenate([regular_lines, list(irregular_rows)])
        order = np.argsort(lines, kind="stable")[order]
    for index, column in enumerate(columns):
        columns[index] = column.filter_rows(order)
    _check_quotes(name, layout, pa.concat_arrays([column.texts for column in columns]))
    header = [*layout.header, *[""] * layout.column_count][: layout.column_count]
    table = build_table(name, header, columns, lines[order], misaligned_lines)
    short_lines = [line for line, row in irregular_rows.items() if len(row) < len(layout.header)]
    if (
        short_lines
        and not ends_with_newline
        and np.intersect1d(table.lines, short_lines).tolist() == [line_count]
    ):
        raise InputError(
            f"{name} ends part of the way through a row, as if cut short: send it again"
        )
    return replace(table, short_lines=np.array(short_lines, np.int64))


def _scan_stream(name: str, stream: IO[bytes], limits: FileLimits) -> tuple[int, bytes, bool]:
    """Return (line count, encoding sample, whether the stream ends with a newline).

    Reads in blocks and enforces `limits`. The sample holds the non-ASCII lines.
    """
    byte_count = line_count = 0
    sample, ends_with_newline = b"", True
    while block := stream.read(BLOCK_BYTES):
        if not byte_count and block[:1000].count(0) > len(block[:1000]) / 5:  # UTF-16 or UTF-32
            sample = block[:SAMPLE_BYTES]
        elif len(sample) < SAMPLE_BYTES and not block.isascii():
            block += stream.readline(BLOCK_BYTES)
            non_ascii_lines = (
                line for line in block.splitlines(keepends=True) if not line.isascii()
            )
            sample += b"".join(islice(non_ascii_lines, 1000))
        byte_count += len(block)
        ends_with_newline = block.rstrip(b"\0\x1a")[-1:] in (b"\n", b"\r")
        block_bytes = np.frombuffer(block, np.uint8)  # `bytes.count` is several times slower
        line_count += int(np.count_nonzero(block_bytes == ord("\n"))) or block.count(b"\r")
        check_uncompressed_size(name, limits, byte_count)
        check_size(name, limits, row_count=line_count - HEADER_SEARCH_ROWS)
    return line_count, sample, ends_with_newline


def _detect_encoding(name: str, sample: bytes) -> str:
    best_match = from_bytes(
        sample, cp_isolation=ENCODINGS, threshold=10, enable_fallback=False
    ).best()
    if best_match is None or str(best_match).count("\0") > len(str(best_match)) / 5:
        raise _make_encoding_error(name)
    return best_match.encoding


def _make_encoding_error(name: str) -> Refusal:
    return InputError(
        f"{name} is not a table in a known format or encoding: save it as CSV in UTF-8, "
        "or set `encoding` in the dictionary"
    )


def _detect_layout(name: str, opener: StreamOpener, encoding: str) -> CsvLayout:
    with opener() as stream:
        leading_text = stream.read(SAMPLE_BYTES).decode(encoding, "ignore").removeprefix("\ufeff")
    if not leading_text.strip():
        raise InputError(f"{name} is empty: export it again")
    layouts = []
    # Every absent separator gives the same single column, so the first stands for them all.
    absent_separators = [separator for separator in SEPARATORS if separator not in leading_text]
    for separator in (s for s in SEPARATORS if s not in absent_separators[1:]):
        rows = _split_rows(leading_text, separator, HEADER_SEARCH_ROWS)
        header_index = find_header_row(rows)
        width_counts = Counter(len(row) for row in rows[header_index + 1 :] if len(row) > 1)
        modal_width = width_counts.most_common(1)[0][0] if width_counts else len(rows[header_index])
        extra_cells_empty = not any(
            any(row[len(rows[header_index]) :])
            for row in rows[header_index:]
            if len(row) == modal_width
        )
        width = max(modal_width if extra_cells_empty else 0, len(rows[header_index]))
        score = min(modal_width, len(rows[header_index])), width_counts[modal_width]
        layouts.append(
            (score, CsvLayout(encoding, separator, rows[header_index], header_index + 1, width))
        )
    return max(
        layouts, key=lambda candidate: (candidate[0][1] > 0 and candidate[0][0] > 1, candidate[0])
    )[1]


def _split_rows(text: str, separator: str, max_rows: int) -> list[list[str]]:
    csv.field_size_limit(BLOCK_BYTES * 16)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return list(islice(reader, max_rows))


def _parse_rows(
    name: str, stream: IO[bytes], layout: CsvLayout
) -> tuple[list[TextColumn], dict[int, list[str]]]:
    """Return the columns of the rows with `layout.column_count` cells, and the others by line."""
    irregular_rows: dict[int, str] = {}

    def collect_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular_rows[row.number] = row.text
        return "skip"

    names = list(map(str, range(layout.column_count)))
    encoding = "utf8" if layout.encoding == "utf_8" else layout.encoding
    try:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_invalid_row,
            ),
            # Converting to text afterwards validates each distinct value's encoding only once.
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.binary()))
            ),
        )
        chunks = [list(map(to_text_column, chunk.columns)) for chunk in _iter_chunks(reader)]
    except (pa.ArrowInvalid, UnicodeError) as error:  # their messages contain file content
        raise (
            _make_unclosed_quote_error(name)
            if "straddl" in str(error)
            else _make_encoding_error(name)
        ) from None
    rows = {
        line: [*_split_rows(text, layout.separator, 1), []][0]
        for line, text in irregular_rows.items()
    }
    _check_quotes(
        name, layout, pa.array([cell for row in rows.values() for cell in row], pa.string())
    )
    return [concat_text_columns(parts) for parts in zip(*chunks, strict=True)], rows


def _iter_chunks(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Group the blocks of `reader`. Arrow takes four bytes for a cell that usually needs one."""
    blocks: list[pa.RecordBatch] = []
    byte_count = 0
    for block in reader:
        if byte_count >= CHUNK_BYTES:
            yield pa.Table.from_batches(blocks)
            blocks, byte_count = [], 0
        blocks.append(block)
        byte_count += block.get_total_buffer_size()
    yield pa.Table.from_batches(blocks, reader.schema)


def _check_quotes(name: str, layout: CsvLayout, texts: pa.StringArray) -> None:
    """Reject an unclosed quotation mark, which merges the following rows into one cell."""
    multiline_texts = texts.filter(
        pc.or_(pc.match_substring(texts, "\n"), pc.match_substring(texts, "\r"))
    )
    max_separator_count = pc.max(pc.count_substring(multiline_texts, layout.separator)).as_py() or 0
    if max_separator_count >= max(layout.column_count - 1, 2):
        raise _make_unclosed_quote_error(name)


def _make_unclosed_quote_error(name: str) -> Refusal:
    return InputError(f"{name} has a quotation mark that is never closed: export it again")


def _has_trailing_empty_cells(columns: list[TextColumn], is_below_header: BoolArray) -> bool:
    """Return whether any full-width row ends in an empty cell.

    A program that omits trailing empty cells never writes such a row.
    """
    return bool((is_below_header & ~columns[0].equals_text("") & columns[-1].equals_text("")).any())


def _find_misaligned_lines(
    layout: CsvLayout, irregular_rows: dict[int, list[str]], has_trailing_empty_cells: bool
) -> list[int]:
    """Return the lines with too many or too few cells, whose values may be misaligned."""
    width = len(layout.header)
    return [
        line
        for line, row in irregular_rows.items()
        if any(map(str.strip, row[width:])) or (has_trailing_empty_cells and len(row) < width)
    ]
