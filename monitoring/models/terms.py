"""Parses the names that R, statsmodels and pandas give to a model's terms."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches

import pandas as pd

from monitoring.domain.dictionary import Dictionary, normalize_header
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.expressions.parser import get_compared_levels, get_field_names

_PATSY_TERM_PATTERN = re.compile(r"(?:C\((\w+).*\)|(.+?))\[(?:T\.)?(.+)\]")
_R_FACTOR_PATTERN = re.compile(r"(?:as\.)?factor\((.+?)\)(.+)")
_BOOLEAN_VALUES = {
    "1": 1,
    "1.0": 1,
    "true": 1,
    "yes": 1,
    "y": 1,
    "0": 0,
    "false": 0,
    "no": 0,
    "n": 0,
}


class TermParser:
    def __init__(self, dictionary: Dictionary, cases: pd.DataFrame) -> None:
        self.fields = dictionary.stored_fields
        # A dictionary need not list a category's levels.
        self.levels = {
            name: dict.fromkeys(cases[name].dropna().unique(), ()) | field.levels
            for name, field in self.fields.items()
            if field.type == "category"
        }
        self.fields_by_header = {
            normalize_header(header): name
            for name, field in self.fields.items()
            for header in (*field.headers, name)
        }
        self.indicators = dict(self._iter_indicators())

    def resolve_field(self, column: str) -> str:
        """Return the name of the field that matches the training column `column`."""
        if name := self.fields_by_header.get(normalize_header(column)):
            return name
        raise self._make_unknown_term_error(column)

    def parse_term(self, term: str) -> str:
        """Convert `term` to an expression over the dictionary's fields.

        Accepted forms are `age`, `urgency = urgent`, `urgencyurgent`, `age:female`, `I(age^2)` and
        any expression.
        """
        term = term.strip().replace("`", "")
        if name := self.fields_by_header.get(normalize_header(term)):
            if self.fields[name].type not in ("number", "boolean", "risk"):
                raise InputError(
                    f"{term} is not a number: give a term for each level, `{term} = LEVEL`"
                )
            return format_field_reference(name)
        if indicator := self._find_indicator(term):
            return indicator
        if ":" in term and not re.search("[\"']", term):
            return " * ".join(f"({self.parse_term(part)})" for part in term.split(":"))
        return self._validate_expression(term)

    def _find_indicator(self, term: str) -> str | None:
        factor_match = _PATSY_TERM_PATTERN.fullmatch(term) or _R_FACTOR_PATTERN.fullmatch(term)
        indicator_name = "".join(filter(None, factor_match.groups())) if factor_match else term
        return self.indicators.get(_normalise_term(indicator_name))

    def _iter_indicators(self) -> Iterator[tuple[str, str]]:
        for name, field in self.fields.items():
            conditions = {}
            if field.type == "boolean":
                custom_spellings = dict.fromkeys(field.yes, 1) | dict.fromkeys(field.no, 0)
                conditions = {
                    spelling: f"{format_field_reference(name)} == {value}"
                    for spelling, value in (_BOOLEAN_VALUES | custom_spellings).items()
                }
            for level, spellings in self.levels.get(name, {}).items():
                quoted_level = json.dumps(level, ensure_ascii=False)
                condition = ("has({}, {})" if field.multiple else "{} == {}").format(
                    format_field_reference(name), quoted_level
                )
                conditions |= dict.fromkeys((*spellings, level), condition)
            for header in (*field.headers, name):
                yield from (
                    (_normalise_term(header + spelling), f"coalesce({expression}, 0)")
                    for spelling, expression in conditions.items()
                )

    def _validate_expression(self, term: str) -> str:
        expression = re.sub(r"\b(I(?=\()|np\.)", "", term).replace("^", "**")
        try:
            referenced_fields = get_field_names(expression)
        except Refusal:
            raise self._make_unknown_term_error(term) from None
        if unknown_fields := referenced_fields - set(self.fields):
            raise self._make_unknown_term_error(min(unknown_fields))
        for name, level in get_compared_levels(expression):
            if level not in self.levels.get(name, ()):
                raise InputError(f"{level!r} is not a level of {name}: see dictionary.toml")
        if not referenced_fields:
            raise self._make_unknown_term_error(term)
        return expression

    def _make_unknown_term_error(self, term: str) -> Refusal:
        close_matches = get_close_matches(normalize_header(term), self.fields_by_header, n=1)
        advice = (
            f"did you mean {self.fields_by_header[close_matches[0]]}?"
            if close_matches
            else "add it there, or rename it"
        )
        return InputError(
            f"the model reads {term}, which is no field or level of dictionary.toml: {advice}"
        )


def format_field_reference(name: str) -> str:
    return f"field({json.dumps(name, ensure_ascii=False)})"


def _normalise_term(text: str) -> str:
    return normalize_header(re.sub("[=:\"']", "", text))
