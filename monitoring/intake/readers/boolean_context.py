"""Finds the usual yes-or-no spellings that mean something else in one column.

"F" is not false under `female`, and "Died" is not yes under `stroke`.
"""

import re
from collections.abc import Set

from monitoring.intake.readers.labels import FALSE_LABELS, TRUE_LABELS, VITAL_STATUS_LABELS

_SEX_HEADER = re.compile("sex|gender|male|wom[ae]n")
_SURVIVAL_HEADER = re.compile("alive|surviv(ed|or)|living")
_DEATH_HEADER = re.compile("death|died|dead|deceas|mort|status|outcome|surviv|expir|discharge")


def find_misleading_labels(header: str, labels: Set[str]) -> set[str]:
    """Return the `labels`, all normalised, whose usual meaning does not hold under `header`."""
    header = header.casefold()
    misleading_labels = set()
    letters = {label for label in labels if len(label) == 1 and label.isalpha()}
    if not {"t", "f"} <= letters and (letters - {"t", "f"} or _SEX_HEADER.search(header)):
        misleading_labels |= {"t", "f"}
    has_yes_or_no = bool(labels & {*TRUE_LABELS, *FALSE_LABELS} - set(VITAL_STATUS_LABELS))
    names_survival = _SURVIVAL_HEADER.search(header) and not re.search("dead|died|death", header)
    if names_survival or (has_yes_or_no and not _DEATH_HEADER.search(header)):
        misleading_labels |= set(VITAL_STATUS_LABELS)
    return misleading_labels.intersection(labels)
