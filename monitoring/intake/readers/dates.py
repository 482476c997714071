"""Parses dates and times. An ambiguous order of day and month is never guessed."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from monitoring.domain.dictionary import Conventions, DateOrder

TimestampArray = NDArray[np.datetime64]

ENGLISH_MONTHS = (
    "january february march april may june july august september october november december"
)
LANGUAGES = "cy ga de fr es it pt nl da nb sv fi pl cs sk hu ro hr sl tr el et lv lt ru uk ca"
SPREADSHEET_EPOCH = date(1899, 12, 30)
# 1980 to 2118. A lower number is more likely a recent SAS, Stata or R day number.
SPREADSHEET_DAYS = range(29_221, 80_000)

_DATETIME_PATTERN = (
    r"(?is)^'?(?P<day>.*?)(?:(?:T|[\s,:_\x{a0}]+(?:at )?)"
    r"(?P<clock>\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[\s\x{202f}]*[ap]\.?m\.?)?)"
    r"\s*(?P<zone>Z|UTC|GMT|BST|[+-]\d\d(?::?\d\d)?)?)?$"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|(?<=\d)(st|nd|rd|th)\b|\b(of|de)\b")
_TOKEN = re.compile(r"[0-9]{1,8}|(?:[^\W\d_]|[?\ufffd])+")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?", re.ASCII)
_NUMERIC = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4}|\d\d)\.?", re.ASCII)


class DateColumn:
    """A column's distinct texts, split so that each day, time and zone is parsed once."""

    def __init__(self, texts: pa.StringArray) -> None:
        parts = pc.extract_regex(texts, _DATETIME_PATTERN)
        self.days, self.times, self.zones = (
            parts.field(name).dictionary_encode() for name in ("day", "clock", "zone")
        )
        self.day_texts: list[str] = self.days.dictionary.to_pylist()

    def parse_days(self, order: DateOrder, serial_offset: int = 0) -> TimestampArray:
        """Parse `day_texts`. `serial_offset` is the number of days to add to a serial date."""
        months = _detect_month_names(self.day_texts)
        return np.array(
            [_parse_day(text, order, months, serial_offset) for text in self.day_texts],
            "datetime64[s]",
        )

    def find_two_digit_years(self) -> NDArray[np.bool_]:
        """Return a mask of the texts that do not state their century."""
        has_short_year = [not re.search(r"\d{4}", text) for text in self.day_texts]
        mask: NDArray[np.bool_] = np.array(has_short_year, bool)[self.days.indices]
        return mask

    def parse_timestamps(
        self, order: DateOrder, conventions: Conventions, serial_offset: int = 0
    ) -> TimestampArray:
        """Return timestamps in the registry's time zone, with NaT for invalid dates."""
        days = self.parse_days(order, serial_offset)
        times = np.array(
            list(map(_parse_time_seconds, self.times.dictionary.to_pylist())), "timedelta64[s]"
        )
        zones = np.array(
            list(map(_parse_utc_offset, self.zones.dictionary.to_pylist())), "timedelta64[s]"
        )
        timestamps: TimestampArray = days[self.days.indices] + times[self.times.indices]
        if conventions.timezone:
            offsets = zones[self.zones.indices]
            has_offset = ~np.isnat(offsets)
            timestamps[has_offset] = _convert_timezone(
                (timestamps - offsets)[has_offset], "UTC", conventions.timezone
            )
            if conventions.file_timezone:
                is_naive_time = (
                    pc.not_equal(self.times.dictionary_decode(), "").to_numpy(False) & ~has_offset
                )
                timestamps[is_naive_time] = _convert_timezone(
                    timestamps[is_naive_time], conventions.file_timezone, conventions.timezone
                )
        return timestamps

    def is_parseable(self) -> NDArray[np.bool_]:
        """Return a mask of the texts that are valid dates either day first or month first."""
        return ~(
            np.isnat(self.parse_timestamps("dmy", Conventions()))
            & np.isnat(self.parse_timestamps("mdy", Conventions()))
        )

    def is_utc(self) -> bool:
        """Return whether some times have a UTC offset, and every offset is zero."""
        return {_parse_utc_offset(zone) for zone in self.zones.dictionary.to_pylist()} - {None} == {
            0
        }

    def get_numeric_days(self) -> list[str]:
        """Return the days written like 01/02/2017, whose value depends on the date order."""
        return [text for text in self.day_texts if _NUMERIC.fullmatch(text)]


def infer_date_orders(days: Iterable[str]) -> list[DateOrder]:
    """Return the date orders that parse the most `days`, omitting equivalent orders."""
    days = list(days)
    orders: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
    # "ymd" with a two-digit year is used only if it is declared or no other order fits.
    parsed_days = {order: [_parse_day(text, order, {}) for text in days] for order in orders}
    parsed_counts = {order: sum(day is not None for day in parsed_days[order]) for order in orders}
    best_orders = [order for order in orders if parsed_counts[order] == max(parsed_counts.values())]
    if best_orders[:2] == ["dmy", "mdy"] and parsed_days["dmy"] == parsed_days["mdy"]:
        return ["dmy"]
    return [order for order in best_orders if order != "ymd"] or best_orders


def is_near_month_boundary(timestamps: TimestampArray) -> bool:
    """Return whether a time zone shift could move any of `timestamps` to another month.

    Midnight is treated as a date with no time.
    """
    with_time = timestamps[timestamps > timestamps.astype("datetime64[D]")]
    max_shift = np.timedelta64(3, "h")
    earlier, later = (
        (with_time + shift).astype("datetime64[M]") for shift in (-max_shift, max_shift)
    )
    return bool((earlier != later).any())


def _parse_day(
    text: str, order: DateOrder, months: dict[str, int], serial_offset: int = 0
) -> date | np.datetime64 | None:
    if _SERIAL.fullmatch(text):
        serial = float(text.replace(",", ".")) + serial_offset
        if int(serial) not in SPREADSHEET_DAYS:
            return None
        return np.datetime64(SPREADSHEET_EPOCH) + np.timedelta64(
            timedelta(seconds=round(serial * 86400))
        )
    try:
        year, month, day = _order_date_parts(*_tokenise_date(text), order, months)
        full_year = int(year)
        if len(year) == 2:
            full_year += 2000 if full_year <= date.today().year % 100 + 1 else 1900
        return (
            date(full_year, int(month), int(day))
            if len(year) in (2, 4) and 1800 < full_year < 2200
            else None
        )
    except ValueError, KeyError:
        return None


def _order_date_parts(
    words: list[str], digits: list[str], order: DateOrder, months: dict[str, int]
) -> list[str]:
    """Return [year, month, day]. A date with no day is the first of its month."""
    match words, digits:
        case [word], [year]:
            return [year, str(months[word]), "1"]
        case [word], [a, b]:
            year, day = (a, b) if len(a) == 4 else (b, a)
            return [year, str(months[word]), day]
        case [], [run] if len(run) == 8:
            return [run[:4], run[4:6], run[6:]]
        case [], [a, b] if 4 in (len(a), len(b)):
            return [a, b, "1"] if len(a) == 4 else [b, a, "1"]
        case [], [a, b, c] if len(a) == 4 or (order == "ymd" and len(c) < 4):
            return [a, b, c]
        case [], [a, b, c] if order != "ymd":
            return [c, b, a] if order == "dmy" else [c, a, b]
    raise ValueError


@lru_cache(maxsize=1 << 15)
def _tokenise_date(text: str) -> tuple[list[str], list[str]]:
    """Return a date's words and numbers. Both are empty if it has no year, as in "3 May"."""
    tokens = _TOKEN.findall(_WEEKDAY.sub(" ", text[:60].casefold()))
    if len(tokens) == 2 and len(tokens[0]) <= 2 and not tokens[1].isdigit():
        return [], []
    return [t for t in tokens if not t.isdigit()], [t for t in tokens if t.isdigit()]


def _detect_month_names(days: list[str]) -> dict[str, int]:
    """Map the words in `days` to month numbers, in the language that matches the most."""
    word_counts = Counter(word for text in days for word in _tokenise_date(text)[0])
    frequent_words = [word for word, _ in word_counts.most_common(50)]
    mappings = [_match_month_names(frequent_words, "en")]
    if sum(word_counts[word] for word in mappings[0]) < 0.98 * word_counts.total():
        mappings += [_match_month_names(frequent_words, language) for language in LANGUAGES.split()]
    max_match_count = max(map(len, mappings))
    first_mapping, *other_mappings = (
        mapping for mapping in mappings if len(mapping) == max_match_count
    )
    if first_mapping is mappings[0]:
        return first_mapping
    return {
        word: n
        for word, n in first_mapping.items()
        if all(o.get(word, n) == n for o in other_mappings)
    }


def _match_month_names(words: list[str], language: str) -> dict[str, int]:
    month_numbers = {}
    for word in words:
        # An accented letter may have been decoded with the wrong code page: "pa?" for "paź".
        prefix_pattern = re.compile(
            re.sub(r"[^a-z]", "[^a-z]", word) if word[:2].isascii() else re.escape(word)
        )
        matching_months = {
            n for name, n in _load_month_names(language) if prefix_pattern.match(name)
        }
        if len(matching_months) == 1 and len(word) >= 3:
            month_numbers[word] = matching_months.pop()
    return month_numbers


@cache
def _load_month_names(language: str) -> list[tuple[str, int]]:
    if language == "en":
        return [(name, n) for n, name in enumerate(ENGLISH_MONTHS.split(), start=1)]
    from babel.dates import get_month_names

    return [
        (name.casefold(), n)
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for n, name in get_month_names(width, context, language).items()
    ]


def _parse_time_seconds(text: str) -> int | None:
    hour, minute, second, *_ = (*map(int, re.findall(r"\d{1,9}", text)), 0, 0, 0)
    if meridiem := re.search("[ap]", text.lower()):
        hour = hour % 12 + (12 if meridiem[0] == "p" else 0)
    return hour * 3600 + minute * 60 + second if hour < 24 and max(minute, second) < 60 else None


def _parse_utc_offset(text: str) -> int | None:
    if text[:1] not in ("+", "-"):
        return {"": None, "BST": 3600}.get(text.upper(), 0)
    seconds = int(text[1:3]) * 3600 + int(text[3:].lstrip(":") or 0) * 60
    return -seconds if text[0] == "-" else seconds


def _convert_timezone(
    timestamps: TimestampArray, source_zone: str, target_zone: str
) -> TimestampArray:
    if not len(timestamps):
        return timestamps
    is_dst = np.ones(len(timestamps), bool)
    localised = pd.DatetimeIndex(timestamps).tz_localize(
        source_zone, is_dst, nonexistent="shift_forward"
    )
    converted: TimestampArray = (
        localised.tz_convert(target_zone).tz_localize(None).to_numpy("datetime64[s]")
    )
    return converted
