import csv
import io
import re
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitoring.documents.spreadsheets import encode_csv, encode_xlsx


def round_trip_csv(table, delimiter=","):
    text = io.StringIO(encode_csv(table).decode("utf-8-sig"), newline="")
    return list(csv.reader(text, delimiter=delimiter))


@pytest.mark.parametrize("max_rows", [0, 1000], ids=["large", "small"])
@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_csv_escapes_formulas_but_not_numbers(dtype, max_rows, monkeypatch):
    monkeypatch.setattr("monitoring.documents.spreadsheets.MAX_SMALL_TABLE_ROWS", max_rows)
    column = pd.Series(["=1+1", " @cmd", "-2+3", "-1.5", "+4", "-", "Café", None], dtype=dtype)
    table = pd.DataFrame({"=name": column, "value": -0.5})
    expected_cells = ["'=name", "'=1+1", "' @cmd", "'-2+3", "-1.5", "+4", "-", "Café", ""]
    assert round_trip_csv(table) == [
        [text, "-0.5" if i else "value"] for i, text in enumerate(expected_cells)
    ]
    assert table["=name"][0] == "=1+1"


@given(st.text('=+-@;,"\t\r\n A(', max_size=6), st.sampled_from(",;"), st.sampled_from([1, 350]))
def test_no_csv_cell_starts_formula_with_either_delimiter(text, delimiter, row_count):
    table = pd.DataFrame({"a": "x", "b": [f"{text}SUM(1)"] * row_count})
    assert not [
        cell
        for row in round_trip_csv(table, delimiter)
        for cell in row
        if re.match(r"\s*[=+\-@]", cell)
    ]


@pytest.mark.parametrize("row_count", [0, 1, 127, 128, 350])
def test_csv_equals_pandas_output_across_chunks(row_count, monkeypatch):
    monkeypatch.setattr("monitoring.documents.spreadsheets.CHUNK_CELLS", 700)
    rng = np.random.default_rng(0)

    def sample_column(values, dtype):
        return (
            pd.Series(values, dtype=dtype).sample(row_count, replace=True, random_state=rng).array
        )

    texts = ["a", "", 'say "so"', "a,b", "two\nlines", "cr\r", " Café ", None]
    table = pd.DataFrame(
        {
            "distinct": rng.normal(size=row_count),
            "distinct_levels": pd.Categorical([f"level {index}" for index in range(row_count)]),
            "float": sample_column([0.1, 1e-7, 1e22, -3, np.inf, np.nan], "float64"),
            "float32": sample_column([0.1, np.nan], "float32"),
            "count": sample_column([-1, 2**62, None], "Int64"),
            "flag": sample_column([True, False], bool),
            "optional_flag": sample_column([True, None], "boolean"),
            "day": sample_column(["2019-03-31", None], "datetime64[s]"),
            "time": sample_column(["2019-03-31 08:15", None], "datetime64[s]"),
            "mixed": sample_column([1, 1.0, True, -2, date(2019, 3, 31), None, np.nan], object),
            "text, quoted": sample_column(texts, "str"),
            "level": sample_column(texts, "category"),
        }
    )
    for selection in (
        table,
        table[["level"]],
        table[["float"]],
        table.drop(columns=["float32", "day", "time"]),
    ):
        expected_csv = selection.to_csv(index=False, lineterminator="\n")
        assert encode_csv(selection).decode("utf-8-sig") == expected_csv


def test_xlsx_preserves_text_numbers_dates_and_nulls():
    table = pd.DataFrame(
        {
            "text": ["=1+1", "{=A1}", "https://example.org", "007"],
            "number": [1.5, np.nan, -2, 0],
            "count": pd.array([1, None, 3, 4], "Int64"),
            "day": [date(2019, 3, 31), None, None, None],
        }
    )
    sheet = openpyxl.load_workbook(io.BytesIO(encode_xlsx({"table": table})))["table"]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in sheet["A"][1:]] == [
        (text, "s", None) for text in table["text"]
    ]
    assert [cell.value for cell in sheet["B"][1:]] == [1.5, None, -2, 0]
    assert [cell.value for cell in sheet["C"][1:]] == [1, None, 3, 4]
    assert sheet["D2"].value.date() == date(2019, 3, 31)
