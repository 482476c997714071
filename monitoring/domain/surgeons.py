"""Surgeon codes. Hospitals spell one person's code differently, so codes match loosely."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from monitoring.domain.cohort import Cohort
from monitoring.domain.errors import InputError

NO_SURGEON = ""
_SPREADSHEET_NUMBER_PATTERN = re.compile(r"'?0*(\d+)(?:[.,]0)?")


def normalise_surgeon_code(code: str) -> str:
    """Return the matching key of `code`: no case or spaces, and "007" or "7.0" as "7"."""
    key = "".join(code.casefold().split())
    return match[1] if (match := _SPREADSHEET_NUMBER_PATTERN.fullmatch(key)) else key


def find_surgeon_code(code: str, known_codes: Iterable[str]) -> str | None:
    """Return the member of `known_codes` that matches `code`, if any."""
    key = normalise_surgeon_code(code)
    matches = (known for known in known_codes if normalise_surgeon_code(known) == key)
    return next(matches, None) if key else None


def get_surgeon_column(cohort: Cohort) -> pd.Categorical:
    """Return each case's surgeon, or NO_SURGEON, spelled as in the surgeon's earliest case."""
    if not cohort.dictionary.surgeon:
        raise InputError(
            'no surgeon column is declared: add surgeon = "COLUMN" to dictionary.toml, '
            "or give `riskwatch audit` --surgeon"
        )
    column = cohort.cases[cohort.dictionary.surgeon].array
    labels = [*column.categories, NO_SURGEON]  # the code of a missing value is -1
    spellings: dict[str, str] = {}
    merged_labels = np.full(len(labels), None)
    for index in pd.unique(column.codes):
        label = labels[index]
        merged_labels[index] = spellings.setdefault(normalise_surgeon_code(label), label)
    codes = pd.Index(sorted(spellings.values()), dtype=object)
    return pd.Categorical.from_codes(codes.get_indexer(merged_labels)[column.codes], codes)
