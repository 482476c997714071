"""Recognising the columns that could identify a patient, by header and by content."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.code_lists import normalise_code, split_code_lists
from monitoring.intake.readers.patterns import match_pattern

_PERSON_PATTERN = (
    r"((patient|pat|pt|person|subject)( ?s)?"
    r"|full|first|last|given|family|middle|maiden|christian|preferred|[fl])"
)
_NUMBER_PATTERN = r"(id|identifier|no|nr|num|number|n)"
_HEADER_PATTERNS = {
    "a name": (
        rf"^names?( \d)?$|\b{_PERSON_PATTERN} ?names?\b|\bname (of )?(the "
        rf")?{_PERSON_PATTERN}\b|\binitials\b"
        r"|(sur|fore|first|last|vor|nach) ?name|^(patient|first|last|given|nom|prénom|naam)$"
        r"|\bnext of kin|\bknown as"
    ),
    "a patient's number": (
        rf"\b(nhs|chi|ssn|mrn|nino|bsn)\b|\b(nhs|chi) ?{_NUMBER_PATTERN}\b|\bsocial security"
        r"|\bmed(ical)? ?rec"
        rf"|\b(patient( s)?|pat|pt|person|local|case ?note|passport|insurance|pas) "
        rf"?{_NUMBER_PATTERN}\b"
        r"|\b(hosp(ital)?|unit|chart) ?(no|num|number)\b|nhs ?(no|num)"
    ),
    "a birth date": (
        r"\bd ?o ?b\b|\bbirth ?(date|day|dt)\b|\b(date|day|dt) ?(of)? ?birth|^birth$|^born$"
        r"|\b(pat|pt|patient)dob\b|\bb ?date\b|\byob\b"
        r"|\bbirth (month|year)|\b(month|year) of birth"
    ),
    "an address": (
        r"post(al)? ?(code|cd|district|sector)|\boutcode"
        r"|\bp ?code\b|\bzip|\baddr|\bstreet\b|\beircode"
        r"|\be ?mail|\b(tele)?phone|^(tel|mobile)\b"
    ),
    "free text": r"\b(comments?|notes?|remarks?|free ?text)\b",
}
_VALUE_PATTERNS = {
    "an address": r"(?i)[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}|[^@\s]+@[^@\s]+\.\w+|\d{5}-\d{4}",
    "a patient's number": r"\d{3}[ -]?\d{3}[ -]?\d{4}|\d{3}-\d\d-\d{4}",
    "a birth date": r"19\d\d(0[1-9]|1[0-2])[0-3]\d",
    "a name": r"(Mr|Mrs|Ms|Miss|Mx)\.? \D.*",
}

# ICD-9, ICD-10, OPCS-4 and ATC codes, without their dots.
_CLINICAL_CODE_PATTERN = r"\d{3,5}|[A-Z]\d\d[A-Z\d]{0,4}"
MIN_CODED_SHARE = 0.95  # of the entries in a column of code lists
MIN_TERM_CELLS = 5  # an entry in this many different cells is a term of a vocabulary
MAX_SAME_LENGTH_SHARE = 0.8


def split_header_words(header: str) -> str:
    """Return `header` as lower-case words: "PatientDOB_1" becomes "patient dob 1"."""
    spaced_header = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)", " ", header
    )
    return " ".join(re.findall(r"[^\W_]+", spaced_header.lower()))


def detect_identifier_kind(header: str, texts: pa.StringArray) -> str | None:
    """Return the kind of identifier that `header` or the sample `texts` match, or None."""
    for kind, pattern in _HEADER_PATTERNS.items():
        if re.search(pattern, split_header_words(header)):
            return kind
    for kind, pattern in _VALUE_PATTERNS.items():
        if len(texts) and match_pattern(texts, pattern).mean() > 0.2:
            return kind
    return None


def is_code_list(texts: pa.StringArray) -> bool:
    """Return whether the distinct cells `texts` are lists of clinical codes or of recurring terms.

    The lists must vary in length, unlike "surname, forename", whose parts also recur.
    """
    entries = split_code_lists(pd.Series(texts.to_pylist())).map(normalise_code)
    entries = entries[entries != ""]
    if entries.empty:
        return False
    length_shares = entries.index.value_counts().value_counts(normalize=True)
    is_coded = entries.str.fullmatch(_CLINICAL_CODE_PATTERN) | (
        entries.map(entries.value_counts()) >= MIN_TERM_CELLS
    )
    return bool(length_shares.max() <= MAX_SAME_LENGTH_SHARE and is_coded.mean() >= MIN_CODED_SHARE)


def is_serial_number(texts: pa.StringArray, distinct_count: int, row_count: float) -> bool:
    """Return whether `texts` are mostly unique integers, so ids and not measurements."""
    if not len(texts) or not match_pattern(texts, r"\d+").all():
        return False
    has_long_values = np.median(pc.utf8_length(texts).to_numpy()) >= 7
    return bool(
        (has_long_values and distinct_count > 0.5 * row_count)
        or (row_count >= 200 and distinct_count > 0.95 * row_count)
    )
