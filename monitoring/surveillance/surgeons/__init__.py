"""Surveillance of surgeons: the level below the hospital."""
