"""Settings for file ingestion."""

from pydantic import Field

from monitoring.domain.config_files import StrictModel


class FileLimits(StrictModel):
    """Size limits for one input file.

    Each default exceeds ten times the UK registry of 227,087 operations and 168 columns.
    """

    file_megabytes: int = Field(default=4000, gt=0)
    """The maximum file size."""
    unpacked_megabytes: int = Field(default=4000, gt=0)
    """The maximum decompressed size."""
    rows: int = Field(default=3_000_000, gt=0)
    """The maximum row count."""
    columns: int = Field(default=2000, gt=0)
    """The maximum column count."""
    cells: int = Field(default=500_000_000, gt=0)
    """The maximum cell count; a tenth of it for workbooks."""


class IntakeSettings(StrictModel):
    grace_days: int = Field(default=30, ge=0)
    """A month's cases are due this long after it ends."""
    reject_above: float = Field(default=0.5, gt=0, le=1)
    """A file is rejected if it has at least ten quarantined rows, and they exceed this share."""
    settle_seconds: float = Field(default=5, ge=0)
    """How long an inbox file must be unchanged."""
    keep_files_days: int = Field(default=90, ge=0)
    """How long files from the inbox are archived."""
    limits: FileLimits = FileLimits()
