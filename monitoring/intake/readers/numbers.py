"""Parses numbers with either a point or a comma as the decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitoring.domain.cohort import FloatArray
from monitoring.intake.readers.patterns import match_pattern

NUMBER_PATTERN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
_GROUP_SEPARATOR = r"[ '’\x{a0}\x{202f}\x{2009}]"
_LEADING_GROUP = r"[+-]?[1-9]\d{0,2}"
_NULL = pa.scalar(None, pa.string())


def strip_formatting(texts: pa.StringArray, unit: str = "") -> pa.StringArray:
    """Remove per cent and currency signs, `unit`, and spaces between thousands."""
    if match_pattern(texts, f"{NUMBER_PATTERN}|").all():
        return texts
    full_width = match_pattern(texts, r"[\x{ff0b}-\x{ff19}]+")
    texts = pc.if_else(full_width, pc.utf8_normalize(texts, "NFKC"), texts)
    suffix = "|".join(map(re.escape, filter(None, ["%", unit]))).replace("\\ ", " ")
    texts = pc.replace_substring_regex(
        texts, rf"(?i)(\d)[\s\x{{a0}}\x{{202f}}]*(?:{suffix})$", r"\1"
    )
    texts = pc.replace_substring_regex(pc.utf8_ltrim(texts, "'$£€ "), "^[−–]", "-")
    is_grouped = match_pattern(texts, rf"{_LEADING_GROUP}({_GROUP_SEPARATOR}\d{{3}})+([.,]\d+)?")
    return pc.if_else(is_grouped, pc.replace_substring_regex(texts, _GROUP_SEPARATOR, ""), texts)


def detect_unit(texts: pa.StringArray) -> str:
    """Return the unit that follows most of `texts`, as in "72 kg", or "" if none does."""
    parts = pc.extract_regex(texts, r"^[+-]?[\d.,]*\d\s*(?P<unit>[^\d\s.,%:/-]\S{0,11})$")
    units = Counter(part["unit"] for part in parts.to_pylist() if part)
    return next((unit for unit, count in units.items() if count > len(texts) / 2), "")


def detect_decimal_marks(columns: Iterable[pa.StringArray]) -> set[str]:
    """Return the decimal marks that `columns` use unambiguously."""
    marks = set()
    for texts in columns:
        for mark, group_mark in (".,", ",."):
            pattern = (
                rf"[+-]?(\d*|{_LEADING_GROUP}([{group_mark}]\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?"
            )
            texts_with_mark = texts.filter(pc.match_substring(texts, mark))
            if (
                match_pattern(texts_with_mark, pattern) & ~_is_ambiguous(texts_with_mark, mark)
            ).any():
                marks.add(mark)
    return marks


def has_ambiguous_comma(texts: pa.StringArray) -> bool:
    """Return whether `texts` include a value such as 1,234."""
    return bool(_is_ambiguous(texts.filter(pc.match_substring(texts, ",")), ",").any())


def parse_numbers(texts: pa.StringArray, decimal_mark: str) -> FloatArray:
    """Parse `texts`, giving NaN for non-numbers. `decimal_mark` resolves ambiguous ones."""
    group_mark = "." if decimal_mark == "," else ","
    if decimal_mark == "," or pc.any(pc.match_substring(texts, ",")).as_py():
        is_grouped = match_pattern(
            texts, rf"{_LEADING_GROUP}([{group_mark}]\d{{3}})+([{decimal_mark}]\d+)?"
        )
        texts = pc.if_else(is_grouped, pc.replace_substring(texts, group_mark, ""), texts)
        texts = pc.replace_substring(texts, ",", ".")
    numbers = pc.if_else(match_pattern(texts, NUMBER_PATTERN), pc.utf8_ltrim(texts, "+"), _NULL)
    values = numbers.cast(pa.float64()).to_numpy(False)
    return np.where(np.isfinite(values), values, np.nan)


def get_rounding_errors(texts: pa.StringArray) -> FloatArray:
    """Return half a unit of each number's last decimal, or 0 for a whole number."""
    decimals = pc.replace_substring_regex(texts, r"^(?:.*[.,](\d+))?.*$", r"\1")
    decimal_counts = pc.utf8_length(decimals).to_numpy()
    return np.where(decimal_counts > 0, 0.5 * 0.1**decimal_counts, 0)


def _is_ambiguous(texts: pa.StringArray, mark: str) -> np.ndarray:
    return match_pattern(texts, rf"{_LEADING_GROUP}[{mark}]\d{{3}}")


def depends_on_decimal_mark(texts: pa.StringArray) -> bool:
    """Return whether the value of any of `texts` depends on the decimal mark."""
    return bool(match_pattern(texts, rf"{_LEADING_GROUP}([.,]\d{{3}})+([.,]\d+)?").any())
