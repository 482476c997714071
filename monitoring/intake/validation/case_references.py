"""References, which stand for patient ids in a downloaded case list that is sent back.

A reference is a case's pseudonym and its operation date. The pseudonym is derived from that date,
so a row that changes the date needs the patient's real id.
"""

from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.cohort import IntArray
from monitoring.domain.errors import InputError

# The header of a column that describes a case to its reader. Ingestion ignores it silently.
NOTE_COLUMN_PREFIX = "Note: "

_PREFIX = "case-"
_REFERENCE_PATTERN = rf"^{_PREFIX}(p[0-9a-f]{{20}})-(\d{{8}})$"


def make_references(pseudonyms: pd.Series, timestamps: Any) -> pd.Series:
    days = pd.Series(timestamps).dt.strftime("%Y%m%d")
    return _PREFIX + pseudonyms.str.replace(r"-\d{4}$", "", regex=True) + "-" + days


def resolve_references(ids: Any, timestamps: Any, lines: IntArray) -> tuple[IntArray, list[str]]:
    """Return the indices of the `ids` that are references, and their case keys."""
    candidates = {index: text for index, text in enumerate(ids) if text.startswith(_PREFIX)}
    if not candidates:
        return np.empty(0, np.int64), []
    parts = pd.Series(candidates, dtype="str").str.extract(_REFERENCE_PATTERN).dropna()
    indices = parts.index.to_numpy(np.int64)
    times = pd.Series(timestamps[indices], indices).dt
    if (is_redated := times.strftime("%Y%m%d") != parts[1]).any():
        raise InputError(
            f"row {lines[is_redated.idxmax()]} changes the date of a downloaded case: "
            "replace its reference with the patient's own id, and send the file again"
        )
    return indices, [*map("-".join, zip(parts[0], times.strftime("%H%M"), strict=True))]
