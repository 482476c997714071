"""Scheduling, fitting and evaluating model updates against the live version."""
