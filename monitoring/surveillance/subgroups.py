"""The patient subgroups in which a model's calibration is tested."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.surveillance.compilation import compile_on_first_call

# If no field is marked `subgroup`, variables with more levels than this are skipped.
MAX_SUBGROUP_LEVELS = 12


@dataclass(frozen=True)
class Subgroup:
    variable: str
    level: str
    label: str

    @property
    def name(self) -> str:
        return f"{self.variable} = {self.level}"


def get_used_codes(codes: np.ndarray) -> IntArray:
    """Return the category codes that occur in `codes`.

    In a replay, the categories include levels first seen after the as-of date. Those must be
    ignored.
    """
    return np.flatnonzero(np.bincount(codes[codes >= 0]))


class Subgroups:
    """The levels of the fields marked `subgroup`, or else of all pre-operative fields."""

    def __init__(self, cohort: Cohort) -> None:
        dictionary, cases = cohort.dictionary, cohort.cases
        fields = {
            name: field
            for name, field in dictionary.variables.items()
            if field.type != "number" and name in cases
        }
        marked_names = [name for name, field in fields.items() if field.subgroup]
        self.definitions: list[Subgroup] = []
        self._columns: list[tuple[np.ndarray, IntArray]] = []
        for name in marked_names or [
            name for name, field in fields.items() if field.phase == "pre"
        ]:
            column, values = cohort.get_column(name), cohort.get_values(name)
            is_category = isinstance(column, pd.Categorical)
            levels = column.categories.tolist() if is_category else ["no", "yes"]
            codes = np.arange(len(levels))
            if not marked_names and len(codes) > MAX_SUBGROUP_LEVELS:
                codes = get_used_codes(values)
            if marked_names or len(codes) <= MAX_SUBGROUP_LEVELS:
                label, used_levels = dictionary.get_label(name), [levels[code] for code in codes]
                self.definitions += [
                    Subgroup(name, str(level), f"{label}: {level}") for level in used_levels
                ]
                self._columns.append((values, codes))

    def get_membership(self, rows: IntArray) -> BoolArray:
        """Return a [subgroup, case] mask of the subgroups to which each of `rows` belongs."""
        masks = [
            values[rows] == codes.astype(values.dtype)[:, None] for values, codes in self._columns
        ]
        return np.vstack([np.empty((0, len(rows)), bool), *masks])

    def get_mask(self, subgroup_index: int) -> BoolArray:
        """Return a mask of the cohort's cases that belong to `definitions[subgroup_index]`."""
        levels = [(values, code) for values, codes in self._columns for code in codes.tolist()]
        values, code = levels[subgroup_index]
        return values == code

    def sum_by_group(
        self, rows: IntArray, weights: FloatArray, group_indices: IntArray, group_count: int
    ) -> FloatArray:
        """Return [group, subgroup] sums of `weights`. The arguments have one element per row."""
        sums = [
            _sum_by_code(values, rows, weights, group_indices, group_count, codes[-1] + 1)[:, codes]
            for values, codes in self._columns
            if len(codes)
        ]
        return np.hstack([np.empty((group_count, 0)), *sums])


@compile_on_first_call
def _sum_by_code(
    values: np.ndarray,
    rows: IntArray,
    weights: FloatArray,
    group_indices: IntArray,
    group_count: int,
    code_count: int,
) -> FloatArray:
    sums = np.zeros((group_count, code_count))
    for index, row in enumerate(rows):
        if 0 <= values[row] < code_count:
            sums[group_indices[index], int(values[row])] += weights[index]
    return sums
