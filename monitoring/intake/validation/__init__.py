"""Validation, cleaning and derivation of a batch's fields."""
