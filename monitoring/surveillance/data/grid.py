"""Aggregates case-level values by month and hospital."""

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray


class MonthHospitalGrid:
    """Builds [month, hospital] arrays, from the cohort's first month to its last."""

    def __init__(self, cohort: Cohort) -> None:
        self.first_month = int(cohort.month[0])
        self.shape = (int(cohort.month[-1]) - self.first_month + 1, len(cohort.hospitals))
        self._cell_indices = (cohort.month - self.first_month) * self.shape[
            1
        ] + cohort.hospital_index
        self.case_counts = self.sum_values(None)

    def count_cases(self, mask: BoolArray) -> FloatArray:
        return self.sum_values(None, mask)

    def sum_values(
        self, values: FloatArray | None, mask: BoolArray | slice = slice(None)
    ) -> FloatArray:
        weights = None if values is None else values[mask]
        sums = np.bincount(self._cell_indices[mask], weights, self.shape[0] * self.shape[1])
        return sums.reshape(self.shape).astype(np.float64)
