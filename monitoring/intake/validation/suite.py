"""Builds the Great Expectations suite of a dictionary, on the fields' own names."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from enum import StrEnum
from typing import Any

from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.expectations import Expectation
from monitoring.domain.expressions.parser import get_field_names
from monitoring.intake.identifier_detection import split_header_words

LATEST_DATE_PARAMETER = "latest_operation_date"
EPOCH = date(1970, 1, 1)

_PARSED_TYPES = {"number": "float", "risk": "float", "date": "Timestamp"}


class Constraint(StrEnum):
    """What an expectation requires of a field."""

    TYPE = "type"  # the cell can be parsed
    RANGE = "range"  # the submitted value is in range, or is a level
    DERIVED_RANGE = "derived range"  # the same, after derivation or back-filling
    PLAUSIBLE = "plausible"  # the `implausible` expression is not true


class Suite:
    """The expectations of `dictionary`, for a file received on `received_on`."""

    def __init__(self, dictionary: Dictionary, received_on: date) -> None:
        # Allow one more day, for senders in later time zones.
        latest_date = max(received_on, date.today()) + timedelta(days=1)
        self.parameters = {LATEST_DATE_PARAMETER: _format_midnight(latest_date)}
        self.fields = _add_implied_ranges(dictionary)
        self._expectations = {
            item.id: item for item in _build_expectations(dictionary, self.fields)
        }
        self.expectations = list(self._expectations.values())

    def find_expectation(self, name: str, constraint: Constraint) -> Expectation | None:
        return self._expectations.get(_format_id(name, constraint))


def _add_implied_ranges(dictionary: Dictionary) -> dict[str, Field]:
    """Return the stored fields, with a minimum of 0 for any age that an exclusion reads.

    A negative age comes from a wrong century, and would exclude the oldest patients as children.
    """
    fields = dictionary.stored_fields
    for expression in dictionary.exclusions.values():
        for name in get_field_names(expression):
            field = fields.get(name)
            is_age = "age" in split_header_words(name).split()
            if is_age and field and field.type == "number" and field.min is None:
                fields[name] = field.model_copy(update={"min": 0.0})
    return fields


def _build_expectations(
    dictionary: Dictionary, fields: Mapping[str, Field]
) -> Iterator[Expectation]:
    yield _make_expectation(dictionary.date, Constraint.TYPE, "not_be_null")
    yield _make_expectation(
        dictionary.date,
        Constraint.RANGE,
        "be_between",
        min_value=_format_midnight(dictionary.earliest),
        max_value={"$PARAMETER": LATEST_DATE_PARAMETER},
    )
    key_fields = dictionary.key_fields
    for name, field in fields.items():
        if name in key_fields:
            continue
        if not field.derive:
            if parsed_type := _PARSED_TYPES.get(field.type):
                yield _make_expectation(name, Constraint.TYPE, "be_of_type", type_=parsed_type)
            yield from _build_range_expectation(name, Constraint.RANGE, field)
        has_range = field.min is not None or field.max is not None or field.type == "risk"
        if field.input_fields and has_range:
            yield from _build_range_expectation(name, Constraint.DERIVED_RANGE, field)
        if field.implausible:
            yield Expectation(
                _format_id(name, Constraint.PLAUSIBLE),
                "expect_column_values_to_be_in_set",
                {"column": f"{name} is implausible", "value_set": [False]},
                f"{name} is implausible where {field.implausible}",
            )


def _build_range_expectation(
    name: str, constraint: Constraint, field: Field
) -> Iterator[Expectation]:
    """Yield the expectation for the range or levels of `field`, if it has either."""
    if field.type in ("category", "text"):
        if not field.levels or field.new_levels:
            return
        if field.multiple:
            yield _make_expectation(name, constraint, "match_regex", regex=_build_regex(field))
        else:
            yield _make_expectation(name, constraint, "be_in_set", value_set=list(field.levels))
    elif field.type == "boolean":
        yield _make_expectation(name, constraint, "be_in_set", value_set=[0, 1])
    else:
        bounds: dict[str, Any] = {"min_value": 0, "max_value": 1} if field.type == "risk" else {}
        for keyword, bound in (("min_value", field.min), ("max_value", field.max)):
            if bound is not None:
                is_date = field.type == "date"
                bounds[keyword] = _format_midnight(EPOCH + timedelta(bound)) if is_date else bound
        if bounds:
            yield _make_expectation(name, constraint, "be_between", **bounds)


def _build_regex(field: Field) -> str:
    """Return a pattern that matches one or more levels of `field`, separated by semicolons."""
    level_pattern = f"(?:{'|'.join(map(re.escape, field.levels))})"
    return f"^{level_pattern}(?:;{level_pattern})*$"


def _make_expectation(
    name: str, constraint: Constraint, predicate: str, **kwargs: Any
) -> Expectation:
    return Expectation(
        _format_id(name, constraint),
        f"expect_column_values_to_{predicate}",
        {"column": name, **kwargs},
    )


def _format_id(name: str, constraint: Constraint) -> str:
    return f"{name}: {constraint}"


def _format_midnight(day: date) -> str:
    return f"{day.isoformat()}T00:00:00"
