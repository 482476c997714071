"""Reads an outcome's declared complications, and sums them by month and hospital."""

import numpy as np

from monitoring.domain.cohort import Cohort, FloatArray, IntArray
from monitoring.surveillance.compilation import compile_on_first_call
from monitoring.surveillance.event_counts import MIN_RISK

# Complications are predicted from the national rate in each band of the benchmark's log risk.
LOG_RISK_BAND_WIDTH = 0.5
BAND_PRIOR_CASES = 20  # shrinks a small band's rate towards the overall rate


def get_complication_values(cohort: Cohort, outcome: str, rows: IntArray) -> FloatArray:
    """Return 1 for each of `rows` with any complication, NaN if all are blank, and otherwise 0."""
    values = np.full(len(rows), np.nan)
    for name in cohort.dictionary.outcomes[outcome].complications:
        _update_maxima(values, cohort.get_values(name), rows)
    return values


@compile_on_first_call
def _update_maxima(maxima: FloatArray, column: FloatArray, rows: IntArray) -> None:
    for index, row in enumerate(rows):
        if np.isnan(maxima[index]) or column[row] > maxima[index]:
            maxima[index] = column[row]


def sum_complications(
    values: FloatArray, risk: FloatArray, cell_indices: IntArray, cell_count: int
) -> FloatArray:
    """Return [cases, observed, expected] by cell, from `get_complication_values`.

    Many hospitals leave the fields blank for a patient with no complication, so a blank counts as
    none. A cell whose values are all blank is omitted.
    """
    band = (np.log(np.maximum(risk, MIN_RISK)) / -LOG_RISK_BAND_WIDTH).astype(int)
    return _sum_by_cell(values, band, band.max(initial=0) + 1, cell_indices, cell_count)


@compile_on_first_call
def _sum_by_cell(
    values: FloatArray, band: IntArray, band_count: int, cell_indices: IntArray, cell_count: int
) -> FloatArray:
    is_recorded = np.zeros(cell_count, np.bool_)
    for case, cell in enumerate(cell_indices):
        is_recorded[cell] |= not np.isnan(values[case])
    sums = np.zeros((3, cell_count))
    band_cases, band_observed = np.zeros(band_count), np.zeros(band_count)
    for case, cell in enumerate(cell_indices):
        if is_recorded[cell]:
            sums[0, cell] += 1
            sums[1, cell] += values[case] == 1
            band_cases[band[case]] += 1
            band_observed[band[case]] += values[case] == 1
    prior_count = BAND_PRIOR_CASES * (band_observed.sum() + 0.5) / (band_cases.sum() + 1)
    band_rates = (band_observed + prior_count) / (band_cases + BAND_PRIOR_CASES)
    for case, cell in enumerate(cell_indices):
        sums[2, cell] += band_rates[band[case]] * is_recorded[cell]
    return sums
