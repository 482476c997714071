"""Monitors: pure functions of a cohort that return findings, each with its cause."""
