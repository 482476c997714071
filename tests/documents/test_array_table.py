from datetime import date

import numpy as np
import pandas as pd

from monitoring.documents.array_table import ArrayTable
from monitoring.documents.spreadsheets import encode_csv

FRAME = pd.DataFrame(
    {
        "text": ["a,b", None, "c"],
        "level": pd.Categorical(["x", "y", None]),
        "number": [0.1, np.nan, -2.0],
        "count": pd.array([1, None, 3], "Int64"),
        "flag": [True, False, True],
        "day": pd.to_datetime(["2019-03-31", None, "2019-04-01"]),
        "time": pd.to_datetime(["2019-03-31 08:15", "2019-04-01 00:00", None]),
    }
)


def test_selected_rows_write_the_same_csv_as_pandas():
    table = ArrayTable.from_table(FRAME)
    parts = [table.select_rows([2, 0]), table.select_rows([]), table.select_rows(~table["flag"])]
    expected_csv = FRAME.iloc[[2, 0, 1]].to_csv(index=False, lineterminator="\n")
    assert encode_csv(ArrayTable.concat(parts)).decode("utf-8-sig") == expected_csv


def test_rows_have_python_values_under_the_column_names():
    row = next(ArrayTable.from_table(FRAME).drop_columns("level", "time").iter_rows())
    assert row == ("a,b", 0.1, 1, True, date(2019, 3, 31))
    assert (row.count, type(row.number)) == (1, float)
