"""Reuses a monitor's result for each month whose cases are the same as in its previous call."""

from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from monitoring.domain.cohort import REVISION, Cohort, FloatArray, IntArray
from monitoring.surveillance.compilation import compile_on_first_call


class MonthlyRows:
    """Ascending `rows` of `cohort`, grouped by month. A month with no row has no group."""

    def __init__(self, cohort: Cohort, rows: IntArray) -> None:
        self.cohort, self.rows = cohort, rows

    @cached_property
    def offsets(self) -> IntArray:
        """Group i is `rows[offsets[i] : offsets[i + 1]]`."""
        return np.unique(self.rows.searchsorted(self.cohort.month_offsets))

    @property
    def first_rows(self) -> IntArray:
        return self.rows[self.offsets[:-1]]

    def get_rows_since(self, group_index: int) -> IntArray:
        return self.rows[self.offsets[group_index] :]


class MonthlyCache:
    """Consecutive runs share all but their newest months, unless cases were corrected."""

    def __init__(self) -> None:
        self._layout: Hashable = None
        self._results: dict[bytes, FloatArray] = {}

    def compute_results(
        self,
        months: MonthlyRows,
        compute_result: Callable[[IntArray], FloatArray],
        layout: Hashable,
        risk: FloatArray,
        outcome: FloatArray | None = None,
    ) -> FloatArray:
        """Return `compute_result` of each month's rows, stacked on a new first axis.

        A result may depend only on `layout`, and on those rows' revisions, `outcome` and `risk`.
        """
        cohort, rows, offsets = months.cohort, months.rows, months.offsets
        outcome = risk if outcome is None else outcome
        previous_results = self._results if layout == self._layout else {}
        fingerprints = _compute_fingerprints(
            rows, offsets, cohort.get_values(REVISION), cohort.hospital_index, outcome, risk
        )
        keys = [fingerprint.tobytes() for fingerprint in fingerprints]
        results = [
            previous_results[key]
            if key in previous_results
            else compute_result(rows[offsets[index] : offsets[index + 1]])
            for index, key in enumerate(keys)
        ]
        self._layout, self._results = layout, dict(zip(keys, results, strict=True))
        return np.array(results)


@compile_on_first_call
def _compute_fingerprints(
    rows: IntArray,
    offsets: IntArray,
    revision: IntArray,
    hospital_index: IntArray,
    outcome: FloatArray,
    risk: FloatArray,
) -> FloatArray:
    """Return [month, sum]: sums of which at least one changes if any of a month's cases does."""
    sums = np.zeros((len(offsets) - 1, 6))
    for month in range(len(sums)):
        for row in rows[offsets[month] : offsets[month + 1]]:
            sums[month, 0] += 1
            sums[month, 1] += revision[row]
            sums[month, 2] += risk[row]
            sums[month, 3] += risk[row] * hospital_index[row]
            sums[month, 4] += outcome[row] * risk[row]
            sums[month, 5] += outcome[row] * revision[row]
    return sums
