"""Typed columns from any file, for the commands that need no workspace."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import Conventions, Field
from monitoring.domain.errors import InputError, Refusal
from monitoring.intake.readers.extra_rows import merge_redcap_rows
from monitoring.intake.readers.file_reader import Table, read_table
from monitoring.intake.readers.labels import merge_spellings
from monitoring.intake.readers.parsing import ColumnParser, ParsedColumn
from monitoring.intake.readers.type_inference import infer_field, infer_negative_label

DEFAULT_CONVENTIONS = Conventions()

_EXPECTED_FORMATS = {
    "number": "a number: correct it or leave it empty",
    "risk": "a risk between 0 and 1: correct it or leave it empty",
    "date": "a date: write it as YYYY-MM-DD",
    "boolean": "yes or no, 1 or 0: correct it, or name the value that means the event with --event",
}


def read_columns(
    source: Path | Table,
    fields: Mapping[str, Field] | None = None,
    *,
    declared_only: bool = False,
    conventions: Conventions = DEFAULT_CONVENTIONS,
    operation_date: str | None = None,
) -> pd.DataFrame:
    """Read every row of `source`, naming the columns in `fields` by their keys.

    Unless `declared_only` is set, the other columns follow with their types inferred. Numbers,
    risks and booleans are float64, dates are datetime64, and the rest are categorical. There is no
    quarantine here, so an unparseable value raises an error. Ranges and levels are not checked.
    `operation_date` names the field that decides the century of earlier dates.
    """
    table = source if isinstance(source, Table) else read_table(source)
    if len(table.misaligned_lines):
        raise InputError(
            f"row {table.misaligned_lines[0]} of {table.name} does not have as many cells as the "
            "header: "
            "put quotation marks around any value that holds the separator"
        )
    headers, specs = {}, {}
    for name, field in (fields or {}).items():
        header = headers[name] = table.require_header(name, *field.headers)
        specs[header] = infer_negative_label(header, field, [table.get_column(header)])
    parser = ColumnParser(table, specs, conventions, headers.get(operation_date or ""))
    columns = {name: _parse_strictly(parser, header).to_array() for name, header in headers.items()}
    if declared_only:
        return pd.DataFrame(columns)
    inferred_fields = {
        h: infer_field([table.get_column(h)], header=h) for h in table.columns if h not in specs
    }
    parser = ColumnParser(table, specs | inferred_fields, conventions)
    for header in inferred_fields:
        try:
            columns[header] = parser.parse_column(header).to_array()
        except Refusal:  # the column was not requested, so fall back to text if it is ambiguous
            columns[header] = (
                ColumnParser(table, {header: Field(type="text")}, conventions)
                .parse_column(header)
                .to_array()
            )
    return pd.DataFrame(columns)


def merge_case_rows(table: Table, main_column: str, used_columns: Iterable[str]) -> Table:
    """Return `table` with one row for each case, if it is a REDCap export with extra rows.

    A case's main row has a value in `main_column`. Its rows must agree in `used_columns`.
    """
    table, conflicting_headers = merge_redcap_rows(table, table.require_header(main_column))
    for header in filter(None, map(table.find_header, used_columns)):
        if header in conflicting_headers:
            raise InputError(
                f"the rows of one record in {table.name} disagree about {header}: "
                "export one row for each case"
            )
    return table


def _parse_strictly(parser: ColumnParser, header: str) -> ParsedColumn:
    parsed, kind = parser.parse_column(header), parser.fields[header].type
    is_invalid = parsed.unreadable
    if kind == "risk":
        is_invalid = is_invalid | (parsed.values < 0) | (parsed.values > 1)
    if is_invalid.any():
        first_line, *other_lines = parser.table.lines[np.flatnonzero(is_invalid[parsed.codes])]
        location = f"row {first_line}" + (
            f" (and {len(other_lines):,} more)" if other_lines else ""
        )
        raise InputError(
            f"{header} in {location} of {parser.table.name} is not {_EXPECTED_FORMATS[kind]}"
        )
    if parsed.postoperative_rows is not None and parsed.postoperative_rows.any():
        raise InputError(
            f"{header} in row {parser.table.lines[parsed.postoperative_rows][0]} of "
            f"{parser.table.name} is after the operation: correct it, or give it the phase `post`"
        )
    if kind == "category" and not parser.fields[header].levels:
        spellings = merge_spellings(parsed.values, parser.table.get_column(header).counts)
        return replace(parsed, values=np.array(spellings, object))
    return parsed
