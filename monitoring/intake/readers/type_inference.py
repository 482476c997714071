"""Infers a column's type from its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.dictionary import Field
from monitoring.domain.errors import InputError
from monitoring.intake.readers import labels, numbers
from monitoring.intake.readers.boolean_context import find_misleading_labels
from monitoring.intake.readers.dates import DateColumn
from monitoring.intake.readers.patterns import match_pattern
from monitoring.intake.readers.text_column import TextColumn

MAX_LEVELS = 100
_DATE_LIKE = r"(?is)'?(\d{1,4}[-/. ]+\w{1,9}[-/., ]+\d{2,4}.*|[^-. \d]{3,9}[-. ]+\d.*|\d{4}-\d\d)"


def infer_field(columns: Sequence[TextColumn], tolerance: float = 0.0, header: str = "") -> Field:
    """Infer a column's type from one or more files.

    `tolerance` is the fraction of cells that may be invalid for that type.
    """
    texts, counts = count_present_values(columns)
    if not len(texts):
        return Field(type="number")

    row_count, distinct_count = counts.sum(), len(texts)
    singleton_count = counts[counts == 1].sum()
    is_low_cardinality = distinct_count <= min(
        MAX_LEVELS, max(row_count / 4, 6)
    ) and singleton_count <= max(0.1 * row_count, 6)
    text_field = Field(type="category" if is_low_cardinality else "text")
    if tolerance:
        texts, counts = sample_evenly(texts), sample_evenly(counts)

    def is_within_tolerance(is_valid: np.ndarray) -> bool:
        return bool(counts[~is_valid].sum() <= tolerance * counts.sum())

    if len(texts) <= MAX_LEVELS:
        spellings = {
            labels.split_code_and_label(labels.normalise_label(text))[1]
            for text in texts.to_pylist()
        }
        # A column of only "F" or only "T" may be a sex or a type code, not a boolean.
        is_lone_letter = spellings in ({"f"}, {"t"})
        if (
            spellings <= {*labels.TRUE_LABELS, *labels.FALSE_LABELS}
            and not is_lone_letter
            and not find_misleading_labels(header, spellings)
        ):
            return Field(type="boolean")
    if match_pattern(texts, r"0\d+").any() and is_within_tolerance(match_pattern(texts, r"\d+")):
        return text_field
    unit = "" if is_low_cardinality else numbers.detect_unit(sample_evenly(texts))
    stripped_texts = numbers.strip_formatting(texts, unit)
    is_numeric = ~np.isnan(numbers.parse_numbers(stripped_texts, "."))
    if is_within_tolerance(is_numeric) or is_within_tolerance(
        is_numeric | ~np.isnan(numbers.parse_numbers(stripped_texts, ","))
    ):
        return Field(type="number", unit=unit)
    if is_within_tolerance(match_pattern(texts, _DATE_LIKE)) and is_within_tolerance(
        DateColumn(texts).is_parseable()
    ):
        return Field(type="date")
    return text_field


def count_present_values(columns: Sequence[TextColumn]) -> tuple[pa.StringArray, np.ndarray]:
    """Return the distinct texts that are not missing-value markers or errors, and their counts."""
    texts, counts = columns[0].texts, np.concatenate([cells.counts for cells in columns])
    if len(columns) > 1:
        encoded = pa.concat_arrays([cells.texts for cells in columns]).dictionary_encode()
        texts, counts = encoded.dictionary, np.bincount(encoded.indices, counts).astype(np.int64)
    markers = pa.array([*labels.NULL_MARKERS, *labels.UNKNOWN_MARKERS])
    is_present = ~pc.is_in(pc.utf8_lower(texts), markers).to_numpy(False)
    is_present &= ~match_pattern(texts, labels.SPREADSHEET_ERROR_PATTERN)
    return texts.filter(is_present), counts[is_present]


def infer_negative_label(header: str, field: Field, columns: Sequence[TextColumn]) -> Field:
    """Return `field` with `no` set to the column's other value, if only `yes` is set."""
    if field.type != "boolean" or not field.yes or field.no:
        return field
    texts, counts = count_present_values(columns)
    event_labels = set(map(labels.normalise_label, field.yes))
    totals: dict[str, float] = {}
    for text, count in zip(texts.to_pylist(), counts, strict=True):
        totals[labels.normalise_label(text)] = totals.get(labels.normalise_label(text), 0) + count
    other_labels = sorted(set(totals) - event_labels, key=lambda text: -totals[text])
    if len(other_labels) > 1 and event_labels.isdisjoint(totals):
        raise InputError(f"the value given as the event is not in {header}: check --event")
    if sum(totals[text] for text in other_labels[1:]) > 0.05 * counts.sum():
        raise InputError(
            f"{header} has more than two values: recode it, or list them under `yes` and `no` "
            "in the dictionary"
        )
    return field.model_copy(update={"no": tuple(other_labels[:1])})


def sample_evenly(values: Any) -> Any:
    """Return fewer than 4,000 evenly spaced items of `values`."""
    return values[:: max(len(values) // 2000, 1)]
