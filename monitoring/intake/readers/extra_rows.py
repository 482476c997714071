"""Merges a case's extra rows, such as REDCap's repeating instruments, into its dated row."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import BoolArray, IntArray
from monitoring.domain.dictionary import normalize_header
from monitoring.intake.readers.labels import NULL_MARKERS
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.text_column import TextColumn

REDCAP_ROW_COLUMNS = ("redcaprepeatinstrument", "redcaprepeatinstance", "redcapeventname")


def find_main_rows(
    table: Table,
    id_header: str,
    main_header: str,
    hospital_header: str | None = None,
    *,
    is_patient_id: bool = False,
) -> IntArray:
    """Return, for each row, the index of the main row of its case, which may be its own.

    A main row has a value under `main_header`. An extra row has none, and belongs to the nearest
    main row with its id, unless it names another hospital. With a patient's id, a row that
    contradicts that main row is another operation.
    """
    main_indices = np.arange(len(table.lines))
    ids = table.get_column(id_header)
    if len(ids.texts) == len(table.lines):
        return main_indices
    is_repeated = (ids.counts[ids.codes] > 1) & ~np.isin(table.lines, table.misaligned_lines)
    row_indices = np.flatnonzero(is_repeated & ~_find_nulls(ids))
    rows = pd.DataFrame(
        {
            "id": ids.codes[row_indices],
            "hospital": _get_codes(table.get_column(hospital_header or id_header), row_indices),
            "main": _get_codes(table.get_column(main_header), row_indices),
            "row": row_indices.astype(float),
        }
    )
    is_main = rows["main"].notna()
    by_id = rows.groupby("id")["hospital"]
    rows["hospital"] = rows["hospital"].fillna(by_id.ffill()).fillna(by_id.bfill()).fillna(-1)
    first_rows = rows.groupby(["id", "hospital", "main"])["row"].transform("first")
    by_case = first_rows.groupby([rows["id"], rows["hospital"]])
    main_rows = by_case.ffill().fillna(by_case.bfill()).fillna(rows["row"]).to_numpy(np.int64)
    if is_patient_id and not is_main.all():
        for header, column in table.columns.items():
            if normalize_header(header) not in REDCAP_ROW_COLUMNS:
                differs = abs(_get_codes(column, row_indices) - _get_codes(column, main_rows)) > 0
                main_rows = np.where(differs & ~is_main, row_indices, main_rows)
    main_indices[row_indices] = main_rows
    return main_indices


def merge_extra_rows(
    table: Table, main_indices: IntArray, main_header: str
) -> tuple[Table, dict[str, BoolArray]]:
    """Fill each case's empty cells from its other rows, and drop its extra rows.

    Return the table and, by header, a mask of the cases that an extra row disagrees about. Such a
    cell keeps the main row's value.
    """
    is_linked = main_indices != np.arange(len(main_indices))
    if not is_linked.any():
        return table, {}
    is_extra = is_linked & _find_nulls(table.get_column(main_header))
    row_indices = np.union1d(np.flatnonzero(is_linked), main_indices[is_linked])
    columns, conflict_masks = {}, {}
    for header, column in table.columns.items():
        cells = pd.Series(_get_codes(column, row_indices))
        by_case = cells.groupby(main_indices[row_indices])
        min_codes = by_case.transform("min")
        has_conflict = (min_codes < by_case.transform("max")).to_numpy()
        is_filled = (cells.isna() & min_codes.notna()).to_numpy() & ~has_conflict
        codes = column.codes.copy()
        codes[row_indices[is_filled]] = min_codes[is_filled]
        columns[header] = TextColumn(column.texts, codes).filter_rows(~is_extra)
        conflicting_rows = row_indices[has_conflict & is_extra[row_indices] & cells.notna()]
        if len(conflicting_rows):
            conflict_masks[header] = np.isin(main_indices, main_indices[conflicting_rows])[
                ~is_extra
            ]
    return replace(table, columns=columns, lines=table.lines[~is_extra]), conflict_masks


def merge_redcap_rows(table: Table, main_header: str) -> tuple[Table, Collection[str]]:
    """Merge the extra rows of a REDCap export, whose first column is the record id.

    Return the table, and the headers about which some case's rows disagree.
    """
    if not set(map(normalize_header, table.columns)).intersection(REDCAP_ROW_COLUMNS):
        return table, ()
    main_indices = find_main_rows(table, next(iter(table.columns)), main_header)
    # Two main rows are two cases here, even if they hold the same value.
    is_main = ~_find_nulls(table.get_column(main_header))
    main_indices[is_main] = np.flatnonzero(is_main)
    return merge_extra_rows(table, main_indices, main_header)


def _find_nulls(column: TextColumn) -> BoolArray:
    is_null: BoolArray = _find_null_texts(column)[column.codes]
    return is_null


def _find_null_texts(column: TextColumn) -> BoolArray:
    is_null: BoolArray = pc.is_in(pc.utf8_lower(column.texts), pa.array(NULL_MARKERS)).to_numpy(
        False
    )
    return is_null


def _get_codes(column: TextColumn, row_indices: IntArray) -> np.ndarray:
    """Return the codes of `row_indices` as floats, with NaN for an empty cell."""
    codes = column.codes[row_indices]
    return np.where(_find_null_texts(column)[codes], np.nan, codes.astype(float))
