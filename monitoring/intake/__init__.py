"""Reads hospital files, validates their rows and matches them to stored cases."""
