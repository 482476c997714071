"""Parses booleans, category levels and missing-value markers."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from monitoring.domain.dictionary import Conventions, Field

NULL_MARKERS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "nat",
    "<na>",
    "null",
    "\\n",
    ".",
    "-",
    "–",
    "—",
    "?",
)
UNKNOWN_MARKERS = (
    "unknown",
    "not known",
    "missing",
    "pending",
    "not recorded",
    "n.a.",
    "n.a",
    "--",
)
DEAD_LABELS = ("dead", "died", "deceased")
ALIVE_LABELS = ("alive", "survived")
VITAL_STATUS_LABELS = (*DEAD_LABELS, *ALIVE_LABELS)
TRUE_LABELS = ("1", "y", "yes", "t", "true", "ja", "wahr", "oui", "vrai", *DEAD_LABELS)
FALSE_LABELS = ("0", "n", "no", "f", "false", "nein", "falsch", "non", "faux", *ALIVE_LABELS)
# Such as #REF!, #DIV/0! and #NAME?, or a column too narrow to show its value.
SPREADSHEET_ERROR_PATTERN = r"#[A-Za-z/0]+[!?]|#{3,}"

_ASCII_PUNCTUATION = str.maketrans("–—\u2018’“”", "--''\"\"")  # undoes smart punctuation
_CODED_LABEL_PATTERN = re.compile(r"(\d+)\.\s*([^\d\s].*)|(\d+)\.\s+(.+)")


@lru_cache(maxsize=1 << 14)
def normalise_label(text: str) -> str:
    """Normalise case and spacing, and drop a word's full stop or a number's ".0"."""
    text = " ".join(
        unicodedata.normalize("NFKC", text).casefold().translate(_ASCII_PUNCTUATION).split()
    )
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|(?<=[a-z])\.$", r"\1", text)


def split_code_and_label(text: str) -> tuple[str, str]:
    """Split "2. Urgent" into ("2", "Urgent"). Return (text, text) if it has no code."""
    match = _CODED_LABEL_PATTERN.fullmatch(text)
    return (match[1] or match[3], match[2] or match[4]) if match else (text, text)


def build_boolean_mapping(
    field: Field, conventions: Conventions, ignored_defaults: Iterable[str] = ()
) -> dict[str, float]:
    """Map each normalised spelling of a boolean to 1.0 or 0.0."""
    source = field if field.yes or field.no else conventions
    declared_mapping = dict.fromkeys(map(normalise_label, source.yes), 1.0) | dict.fromkeys(
        map(normalise_label, source.no), 0.0
    )
    default_mapping = dict.fromkeys(TRUE_LABELS, 1.0) | dict.fromkeys(FALSE_LABELS, 0.0)
    contradicts_defaults = any(
        default_mapping.get(w, v) != v for w, v in declared_mapping.items() if not w.isdigit()
    )
    if contradicts_defaults:
        return declared_mapping
    if any(
        word.isdigit() and default_mapping.get(word) != value
        for word, value in declared_mapping.items()
    ):
        del default_mapping["0"], default_mapping["1"]
    for label in ignored_defaults:
        del default_mapping[label]
    return default_mapping | declared_mapping


def parse_boolean(text: str, spellings: dict[str, float], leading_codes: bool) -> float | None:
    code, label = split_code_and_label(text)
    forms = (text, label, code) if leading_codes else (text, label)
    return next((spellings[form] for form in forms if form in spellings), None)


def merge_spellings(texts: Iterable[str | None], counts: Iterable[int]) -> list[str | None]:
    """Replace each of `texts` with the most frequent text that differs only in case or spacing."""
    pairs = list(zip(texts, counts, strict=True))
    spellings: dict[str, str] = {}
    for text, _ in sorted(pairs, key=lambda pair: -pair[1]):
        if text:
            spellings.setdefault(normalise_label(text), text)
    return [spellings[normalise_label(text)] if text else None for text, _ in pairs]


class LevelParser:
    """Matches texts to the levels of one category."""

    def __init__(self, field: Field, conventions: Conventions) -> None:
        self.field = field
        self.accepts_any_level = field.new_levels or not field.levels
        self.leading_codes = conventions.leading_codes
        self.missing_markers = set(map(normalise_label, (*field.missing, *conventions.missing)))
        exact_spellings = {
            normalise_label(s): level
            for level, aliases in field.levels.items()
            for s in (*aliases, level)
        }
        # A spreadsheet saves the code 07 as 7.
        unpadded_codes = (
            (s.lstrip("0") or "0", level) for s, level in exact_spellings.items() if s.isdigit()
        )
        self.spellings = exact_spellings = (
            _drop_ambiguous_spellings(unpadded_codes) | exact_spellings
        )
        if self.leading_codes:
            label_parts = [
                (part, level)
                for s, level in exact_spellings.items()
                for part in split_code_and_label(s)
            ]
            self.spellings = _drop_ambiguous_spellings(label_parts) | exact_spellings
        self.rank = {level: position for position, level in enumerate(field.levels)}

    def parse_value(self, text: str) -> str | None:
        """Return the level for `text`, the text itself if none matches, or None if missing."""
        single_level = self._parse_level(text)
        if (
            not self.field.multiple
            or single_level is None
            or normalise_label(text) in self.spellings
        ):
            return single_level
        selected_levels = {
            level for part in text.split(";") if (level := self._parse_level(part.strip()))
        }
        sorted_levels = sorted(
            selected_levels, key=lambda level: (self.rank.get(level, len(self.rank)), level)
        )
        return ";".join(sorted_levels) or None

    def _parse_level(self, text: str) -> str | None:
        normalised_text = normalise_label(text)
        code, label = split_code_and_label(normalised_text)
        if normalised_text in self.missing_markers:
            return None
        if normalised_text in self.spellings:
            return self.spellings[normalised_text]
        if label in NULL_MARKERS or (label in UNKNOWN_MARKERS and self.field.levels):
            return None
        if self.accepts_any_level and re.fullmatch(SPREADSHEET_ERROR_PATTERN, text):
            return None
        if self.leading_codes and code in self.spellings:
            return self.spellings[code]
        return " ".join(unicodedata.normalize("NFC", text).split())


def _drop_ambiguous_spellings(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each spelling in `pairs` to its level, omitting any that two levels share."""
    levels_by_spelling: dict[str, set[str]] = {}
    for spelling, level in pairs:
        levels_by_spelling.setdefault(spelling, set()).add(level)
    return {
        spelling: min(levels) for spelling, levels in levels_by_spelling.items() if len(levels) == 1
    }
