"""How a registry writes its dates, numbers and booleans."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import pydantic

from monitoring.domain.config_files import StrictModel

DateOrder = Literal["dmy", "mdy", "ymd"]


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone; write one like Europe/London") from None
    return name


def _validate_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; write one like cp1250") from None
    return name


TimezoneName = Annotated[str, pydantic.AfterValidator(_validate_timezone)]


class Conventions(StrictModel):
    """A registry's file format conventions, which resolve ambiguities in parsing."""

    timezone: TimezoneName | None = None
    """The registry's zone, such as `Europe/London`. Without it, times are taken as written."""
    file_timezone: TimezoneName | None = None
    """The zone of times with no offset, if different."""
    date_order: DateOrder | None = None
    """Without it, each file must show its own order."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: Annotated[str, pydantic.AfterValidator(_validate_encoding)] | None = None
    """The files' encoding, such as `cp1250`."""
    missing: tuple[str, ...] = ()
    """Further spellings of a missing value."""
    yes: tuple[str, ...] = ()
    """Further spellings of true, for fields with none of their own."""
    no: tuple[str, ...] = ()
    """The same for false."""
    leading_codes: bool = False
    """Reads `2. Fair`, `2. Moderate` and `2` as one level."""
