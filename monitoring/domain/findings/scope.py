"""The unit that a finding is about: the country, a hospital or a surgeon."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple


class ScopeLevel(StrEnum):
    COUNTRY = "country"
    HOSPITAL = "hospital"
    SURGEON = "surgeon"


class Scope(NamedTuple):
    """A surgeon's scope has no hospital, because one surgeon may work at several."""

    level: ScopeLevel
    code: str

    @classmethod
    def for_hospital(cls, code: str) -> Scope:
        return cls(ScopeLevel.HOSPITAL, code)

    @classmethod
    def for_surgeon(cls, code: str) -> Scope:
        return cls(ScopeLevel.SURGEON, code)

    def rename_hospital(self, current_codes: Mapping[str, str]) -> Scope:
        """Return this scope under its hospital's current code, if it has a former one."""
        is_renamed = self.level == ScopeLevel.HOSPITAL and self.code in current_codes
        return self.for_hospital(current_codes[self.code]) if is_renamed else self

    @property
    def is_national(self) -> bool:
        return self.level == ScopeLevel.COUNTRY


NATIONAL_SCOPE = Scope(ScopeLevel.COUNTRY, "")
