"""Formats dates and numbers for display, in the portal and in every document."""

import math
from datetime import date
from typing import SupportsFloat

UNDEFINED = "–"


def format_date(value: date) -> str:
    return f"{value.day} {value:%B %Y}"


def format_count(value: SupportsFloat | None) -> str:
    return format_number(None if value is None else float(value), 0)


def format_number(value: float | None, digits: int = 2) -> str:
    return _format_value(value, f"z,.{digits}f")


def format_signed(value: float | None, digits: int = 2) -> str:
    return _format_value(value, f"+z,.{digits}f")


def format_percent(proportion: float | None, digits: int = 1) -> str:
    return _format_value(proportion, f"z.{digits}%")


def format_p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else format_number(value, 3)


def format_interval(
    value: float | None, low: float | None, high: float | None, digits: int = 2
) -> str:
    """Format as "1.20 (0.95 to 1.51)", or as `value` alone if a bound is undefined."""
    return " ".join(filter(None, format_interval_parts(value, low, high, digits)))


def format_interval_parts(
    value: float | None, low: float | None, high: float | None, digits: int = 2
) -> tuple[str, str]:
    """Return the text of `value` and of its bounds. The latter is empty if any is undefined."""
    value_text, low_text, high_text = (format_number(x, digits) for x in (value, low, high))
    is_defined = UNDEFINED not in (value_text, low_text, high_text)
    return value_text, f"({low_text} to {high_text})" if is_defined else ""


def _format_value(value: float | None, format_spec: str) -> str:
    if value is None or math.isnan(value):
        return UNDEFINED
    return format(value, format_spec).replace("-", "−").replace("inf", "∞")
