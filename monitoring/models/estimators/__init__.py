"""Model types that only studies fit. Importing them registers them for deserialisation."""

from monitoring.models.estimators import classifier, gpboost, prepared  # noqa: F401
