"""Counts the events that files take back, so that many small files are held like one large one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from monitoring.domain.cohort import HOSPITAL, BoolArray
from monitoring.domain.rows import LINE, Rows
from monitoring.store.retractions import Retraction

# Retractions are held from this many at one hospital, or this many in one file.
MIN_HOSPITAL_RETRACTIONS = 3
MIN_FILE_RETRACTIONS = 10
RETRACTION_WINDOW = timedelta(days=365)


@dataclass(frozen=True)
class RetractionRule:
    """The rule for the file `batch`. Each `masks` marks its retracting rows, by outcome field."""

    batch: int
    received_on: date
    earlier_retractions: Sequence[Retraction]
    current_codes: Mapping[str, str]  # by former hospital code

    def find_rows_to_hold(self, rows: Rows, masks: Mapping[str, BoolArray]) -> BoolArray:
        is_retraction = np.zeros(len(rows[LINE]), bool)
        for mask in masks.values():
            is_retraction |= mask
        if not 0 < is_retraction.sum() < MIN_FILE_RETRACTIONS:
            return is_retraction
        indices = np.flatnonzero(is_retraction)
        codes = [self._get_current_code(code) for code in rows[HOSPITAL][indices]]
        row_counts = Counter(codes)
        # Across files each outcome is counted apart, because there may be many outcomes.
        event_counts = Counter(
            (self._get_current_code(entry.hospital), entry.field)
            for entry in (*self.earlier_retractions, *self.list_retractions(rows, masks))
            if self.received_on - entry.received < RETRACTION_WINDOW
        )
        for index, code in zip(indices, codes, strict=True):
            counts = [event_counts[code, name] for name, mask in masks.items() if mask[index]]
            is_retraction[index] = max(row_counts[code], *counts) >= MIN_HOSPITAL_RETRACTIONS
        return is_retraction

    def list_retractions(self, rows: Rows, masks: Mapping[str, BoolArray]) -> list[Retraction]:
        return [
            Retraction(self.batch, line, name, hospital, self.received_on)
            for name, mask in masks.items()
            for line, hospital in zip(rows[LINE][mask].tolist(), rows[HOSPITAL][mask], strict=True)
        ]

    def _get_current_code(self, code: str) -> str:
        return self.current_codes.get(code, code)
