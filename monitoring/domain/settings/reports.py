"""Settings for reports."""

from pydantic import Field

from monitoring.domain.config_files import StrictModel


class ReportSettings(StrictModel):
    smallest_public_count: int = Field(default=10, ge=5, le=1000)
    """The public edition withholds results based on a smaller count."""
    pdf: bool = True
    """Also writes PDF files."""
