"""Complications as early evidence beside an outcome."""
