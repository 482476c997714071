"""A field's `implied` rule, which intake and the calculator apply in the same way."""

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import Field
from monitoring.domain.rows import Column, merge_columns


def apply_implied_values(field: Field, values: Column, implied_values: Column) -> Column:
    """Return `values`, raised to `implied_values` where those say more.

    A boolean or number is raised to a larger positive value. A category is replaced where it is
    missing or at its baseline.
    """
    if field.type == "category":
        is_unstated = pd.isna(values) | np.asarray(values == field.baseline)
        is_implied = is_unstated & ~pd.isna(implied_values)
    else:
        is_implied = implied_values > np.nan_to_num(values)
    return merge_columns(is_implied, implied_values, values)
