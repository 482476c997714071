"""A table of NumPy columns, for the thousands of small tables in an edition.

A pandas operation has a fixed cost of 0.1 to 1 ms, which is far more than the work on a table of a
few rows. Reports therefore compute with pandas once for all hospitals, and slice this type.
"""

from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd

type AnyTable = pd.DataFrame | ArrayTable


class ArrayTable:
    def __init__(self, columns: Mapping[str, np.ndarray]) -> None:
        self.columns = dict(columns)

    @classmethod
    def from_table(cls, table: AnyTable) -> ArrayTable:
        """Convert `table`. A column whose dtype is not a NumPy number gets the object dtype."""
        if isinstance(table, ArrayTable):
            return table
        return cls({str(name): _convert_column(column) for name, column in table.items()})

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """Concatenate the rows of `tables`, which must have the same columns."""
        names = tables[0].columns if tables else ()
        return cls({name: np.concatenate([table[name] for table in tables]) for name in names})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def select_rows(self, rows: np.ndarray | list[int] | slice) -> Self:
        """Return the rows at `rows`: indices, a Boolean mask or a slice."""
        return type(self)({name: column[rows] for name, column in self.columns.items()})

    def drop_columns(self, *names: str) -> Self:
        return type(self)({name: self[name] for name in self.columns if name not in names})

    def assign_columns(self, **columns: np.ndarray) -> Self:
        return type(self)(self.columns | columns)

    def iter_rows(self) -> Iterator[Any]:
        """Yield each row as a named tuple of Python values."""
        values = (column.tolist() for column in self.columns.values())
        return map(_get_row_type(tuple(self.columns)), *values, strict=True)


@cache  # creating a class costs as much as iterating over a thousand rows
def _get_row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


def _convert_column(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if column.dtype.kind == "M" and column.equals(column.dt.normalize()):
        column = column.dt.date
    return column.to_numpy(object)
