"""Infers a column's phase from its header and its association with the outcome."""

import re

import numpy as np

from monitoring.domain.cohort import FloatArray
from monitoring.domain.dictionary import Phase
from monitoring.intake.readers.text_column import TextColumn

MIN_CASES = 20
LEAKAGE_THRESHOLD = 0.95

_HEADER_PATTERNS: dict[Phase, str] = {
    "pre": (
        r"\b(pre ?op\w*|prev\w*|prior|before "
        r"(surgery|op\w*)|history|baseline|pred\w*|expected|risk)\b"
    ),
    "intra": r"\b(intra ?op\w*|(bypass|x?clamp|cpb|perfusion) (time|min\w*))\b",
    "post": (
        r"died|dead|death|\b(post ?op\w*|disch\w*|los|stay|mort\w*|alive|surviv\w*|outcomes?"
        r"|readmi\w*|complication\w*|follow ?up|fu|icu|itu|reop\w*|return to theatre"
        r"|(30|90) ?(d|days?))\b"
    ),
}
# "ICU beds" is the size of a hospital's unit, whereas "ICU bed days" is a patient's stay in it.
_CAPACITY_PATTERN = r"\b(beds|bed (count|numbers?)|capacity|size|staff\w*|nurses|intensivists)\b"
# These also occur in the names of risk factors: "reoperation", "MI 90 days", "admitted from ICU".
_AMBIGUOUS_PATTERN = (
    r"\b(reop\w*|(30|90) ?(d|days?)|mort\w*|death|surviv\w*|complication\w*|readmi\w*|fu"
    r"|(icu|itu)(?! (days?|hours?)))\b"
)


def infer_phase_from_header(header_words: str, *, is_predictor: bool = False) -> Phase | None:
    """Return the phase that the header implies. Only a clear one overrules a named predictor."""
    if is_predictor:
        header_words = re.sub(_AMBIGUOUS_PATTERN, "", header_words)
    if re.search(_CAPACITY_PATTERN, header_words):
        header_words = re.sub(r"\b(icu|itu)\b", "", header_words)
    return next(
        (phase for phase, pattern in _HEADER_PATTERNS.items() if re.search(pattern, header_words)),
        None,
    )


def has_outcome_leakage(cells: TextColumn, events: FloatArray) -> bool:
    """Return whether a value almost always implies the event, or only events are empty."""
    is_observed = ~np.isnan(events)
    is_event = events[is_observed] == 1
    codes = cells.codes[is_observed]
    is_empty = cells.equals_text("")[is_observed]
    if is_event.sum() < MIN_CASES or is_event.mean() > 0.5:
        return False
    for groups in (codes, is_empty):
        case_counts = np.bincount(groups)
        event_counts = np.bincount(groups[is_event], minlength=len(case_counts))
        if ((case_counts >= MIN_CASES) & (event_counts >= LEAKAGE_THRESHOLD * case_counts)).any():
            return True
    return bool(is_empty[is_event].mean() >= LEAKAGE_THRESHOLD and is_empty[~is_event].mean() < 0.5)
