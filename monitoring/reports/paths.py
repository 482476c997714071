"""The path of each report within an edition."""

from pathlib import Path

from monitoring.domain.files import make_slug

NATIONAL_STEM, PUBLIC_STEM = Path("national"), Path("public", "public")


def get_hospital_stem(code: str) -> Path:
    """Return the path of hospital `code`'s files within an edition, without a suffix."""
    return Path("hospitals", make_slug(code), make_slug(code))
