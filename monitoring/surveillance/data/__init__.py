"""Detects data faults: unit and coding changes, and missing values, outcomes or months."""

from monitoring.surveillance.data.tables import completeness, missing_by_variable

__all__ = ["completeness", "missing_by_variable"]
