"""Analyses of a chosen period. They raise no findings and store nothing."""
