"""Identifies the unit conversion that matches a ratio."""

import math
import re

# Multiplying by the factor converts the first unit to the second. The pattern must match the
# variable's name, because almost any ratio is close to some conversion.
CONVERSIONS = (
    (88.4, "mg/dL", "µmol/L", "creat|s_?cr"),
    (38.67, "mmol/L", "mg/dL", "chol|[hl]dl"),
    (18.0, "mmol/L", "mg/dL", "gluc"),
    (17.1, "mg/dL", "µmol/L", "bili"),
    (60, "hours", "minutes", "time|duration|delay|min|hour"),
    (24, "days", "hours", "time|duration|delay|stay|hour|day"),
    (12, "years", "months", r"(\b|_)age"),
    (7.5, "kPa", "mmHg", "pressure|bp|o2"),
    (6.35, "stones", "kilograms", "weight|wt"),
    (2.205, "kilograms", "pounds", "weight|wt"),
    (2.54, "inches", "centimetres", "height|ht"),
    (10, "", "", ""),
    (100, "", "", ""),
    (1000, "", "", ""),
)
LOG_RATIO_TOLERANCE = math.log(1.25)


def describe_unit_conversion(ratio: float, variable: str) -> str:
    """Return text such as "a factor of 88.4 (µmol/L to mg/dL)", or "" if none matches."""
    for factor, source, target, pattern in CONVERSIONS:
        is_match = abs(abs(math.log(ratio)) - math.log(factor)) <= LOG_RATIO_TOLERANCE
        if is_match and re.search(pattern, variable, re.IGNORECASE):
            units_text = f" ({source} to {target})" if ratio > 1 else f" ({target} to {source})"
            return f"a factor of {factor:g}{units_text if source else ''}"
    return ""
