"""A hospital's charts case by case, to check the monthly series and standings against."""

import numpy as np
import pandas as pd


def compute_case_paths(comparison, hospital_code):
    """Return a row per charted case. `vlad` is the running sum of expected minus observed."""
    hospital_slice = comparison.get_hospital_slice(comparison.hospital_codes.index(hospital_code))
    cases, case_indices = comparison.cases, comparison.charted_indices[hospital_slice]
    return pd.DataFrame(
        {
            "date": comparison.cohort.day[cases.rows[case_indices]],
            "cusum": comparison.deterioration_cusum.path[hospital_slice],
            "vlad": np.cumsum(cases.risk[case_indices] - cases.outcome[case_indices]),
        }
    )
