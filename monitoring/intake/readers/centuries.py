"""Resolves the century of a date before surgery, such as a birth date, by the operation's date."""

import re

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray
from monitoring.intake.readers.dates import TimestampArray

YEAR = np.timedelta64(365, "D")
_BIRTH_HEADER = re.compile(r"birth|born|d\W?o\W?b|gebo|gebu|naiss|nacim", re.IGNORECASE)


def find_dates_after_surgery(
    header: str, dates: TimestampArray, operation_dates: TimestampArray
) -> BoolArray:
    """Return a mask of the `dates` that follow surgery, in a column of dates long before it.

    The phase of a field does not show this, since a follow-up date may be left at the default.
    """
    gaps = dates.astype("datetime64[D]") - operation_dates.astype("datetime64[D]")
    is_distant = np.count_nonzero(gaps < -YEAR) >= np.count_nonzero(gaps >= -YEAR)
    is_too_late: BoolArray = gaps > np.timedelta64(0, "D")
    return is_too_late & (is_distant or bool(_BIRTH_HEADER.search(header)))


def subtract_century(dates: TimestampArray) -> TimestampArray:
    earlier_dates: TimestampArray = (pd.DatetimeIndex(dates) - pd.DateOffset(years=100)).to_numpy(
        "datetime64[s]"
    )
    return earlier_dates
