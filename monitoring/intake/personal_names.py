"""Recognises a column of personal names by its values, however few and often repeated."""

import importlib
import pkgutil
import re
from collections.abc import Sequence
from functools import cache

MIN_NAME_SHARE = 0.5  # of the distinct values

_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
# "Dr Okafor", "J. Okafor" and "Okafor, J".
_TITLE_OR_INITIAL_PATTERN = re.compile(
    r"(?i:dr|prof)\.? \w+.*|([A-Z]\. ?)+[A-Z][a-z][\w'-]+|[A-Z][\w'-]+, [A-Z]\.?"
)
# Devices, techniques and scales are often named after people.
_CLINICAL_HEADER_PATTERN = re.compile(
    r"valve|implant|device|prosthes|manufactur|brand|model|graft|conduit|plegia|drug|agent"
    r"|technique|method|approach|incision|repair|procedure|operation|diagnos|patholog|indication"
    r"|\b(type|kind|class|category|group|status|grade|stage|score|region|area|county|country)\b"
)
_ROLE_HEADER_PATTERN = re.compile(
    r"surgeon|consultant|ana?esthetist|perfusionist|doctor|operator|nurse|\bby\b"
)
# Common levels of a registry's fields, many of which are also names.
COMMON_WORDS = frozenset(
    """
    monday tuesday wednesday thursday friday saturday sunday day night spring summer autumn winter
    january february march april may june july august september october november december
    north south east west urban rural home ward left right high medium low long short large small
    man woman male female young old white black asian mixed red amber green blue
    good fair poor mild moderate severe major minor normal trace block oral tia
    never former current more none other unknown yes
    """.split()  # noqa: SIM905
)


def are_personal_names(header_words: str, texts: Sequence[str]) -> bool:
    """Return whether `MIN_NAME_SHARE` of the distinct values `texts` look like people's names."""
    if _CLINICAL_HEADER_PATTERN.search(header_words) and not _ROLE_HEADER_PATTERN.search(
        header_words
    ):
        return False
    return bool(texts) and sum(map(_is_personal_name, texts)) >= MIN_NAME_SHARE * len(texts)


def _is_personal_name(text: str) -> bool:
    if _TITLE_OR_INITIAL_PATTERN.fullmatch(text):
        return True
    words = _WORD_PATTERN.findall(text.casefold())
    if not words or re.search(r"\d", text):
        return False
    return (
        sum(word not in COMMON_WORDS and word in _load_names() for word in words) >= len(words) / 2
    )


@cache
def _load_names() -> frozenset[str]:
    """Return the forenames and surnames of every locale that Faker has."""
    from faker.providers import person

    names: set[str] = set()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{locale.name}").Provider
        for locale_names in (provider.first_names, provider.last_names):
            if not isinstance(locale_names, property):
                names.update(name.casefold() for name in locale_names)
    return frozenset(names)
