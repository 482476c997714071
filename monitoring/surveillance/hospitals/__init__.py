"""Comparison of each hospital's outcomes with its peers'."""
