"""Incident tracking, and deduplicated notification of each incident's audiences."""
