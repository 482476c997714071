"""Detects changes in case mix. They are shown in reports, and never raise an alarm."""

from monitoring.surveillance.case_mix.profile import against_country
from monitoring.surveillance.case_mix.shift import detect_shift

__all__ = ["against_country", "detect_shift"]
