"""Selects the reference hospitals, whose data set the national level and the over-dispersion."""

from collections.abc import Iterable

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.findings import Finding, Impact
from monitoring.surveillance.attribution import affects_model, affects_outcome
from monitoring.surveillance.event_counts import EPSILON, sum_events

# Beyond the typical hospital's, in standard errors of a hospital's event count.
MAX_EXCESS_MISSING_Z = 2.0
MIN_MISSING_RATE_Z = 3.0  # for that excess not to be chance
MIN_REFERENCE_CASE_SHARE = 1 / 3
MIN_REFERENCE_HOSPITALS = 2  # so that each has a peer


def find_faulty_hospitals(cohort: Cohort, outcome: str, faults: Iterable[Finding]) -> set[str]:
    """Return the hospitals at which one of `faults` could bias O/E for `outcome`."""
    dictionary, model = cohort.dictionary, cohort.get_benchmark(outcome)
    return {
        code
        for fault in faults
        if (fault.spec.impact == Impact.OUTCOMES and affects_outcome(fault, dictionary, outcome))
        or (model and affects_model(fault, dictionary, model))
        for code in fault.affected_hospitals
    }


def select_reference_hospitals(
    is_faulty: BoolArray, hospital_indices: IntArray, outcome: FloatArray, risk: FloatArray
) -> BoolArray:
    """Return a mask of the hospitals with no fault and no unusual number of missing outcomes.

    If too few remain, only one of the two criteria applies, or neither.
    """
    sums = sum_events(outcome, risk, hospital_indices, len(is_faulty))
    case_counts, missing_counts = sums.n + sums.missing_count, sums.missing_count
    calibration_ratio = sums.observed.sum() / (sums.expected.sum() + EPSILON)
    expected = (sums.expected + sums.missing_expected) * calibration_ratio
    has_cases = case_counts > 0
    typical_counts = case_counts * np.median(missing_counts[has_cases] / case_counts[has_cases])
    is_incomplete = missing_counts - typical_counts > np.maximum(
        MAX_EXCESS_MISSING_Z * np.sqrt(expected), MIN_MISSING_RATE_Z * np.sqrt(typical_counts + 1)
    )
    for is_reference in (~is_faulty & ~is_incomplete, ~is_faulty, ~is_incomplete):
        if (
            case_counts @ is_reference >= MIN_REFERENCE_CASE_SHARE * len(outcome)
            and np.count_nonzero(has_cases & is_reference) >= MIN_REFERENCE_HOSPITALS
        ):
            return is_reference
    return np.ones(len(is_faulty), bool)
