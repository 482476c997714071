"""The declaration of an indicator: a crude measure that needs no risk model."""

from typing import Literal, Self

import pydantic

from monitoring.domain.config_files import StrictModel

Direction = Literal["lower", "higher"]


class Indicator(StrictModel):
    field: str
    """The field measured."""
    statistic: Literal["rate", "median", "within-target"]
    """`rate` needs a boolean field, and the others a number."""
    better: Direction | None
    """The favourable direction of the field."""
    target: float | None = pydantic.Field(default=None, allow_inf_nan=False)
    """The limit for `within-target`; an equal value meets it."""
    where: str | None = None
    """An expression or group that selects cases."""
    label: str = ""
    """Its name in reports."""
    follow_up_days: int = pydantic.Field(default=30, ge=0, le=3650)
    """As for an outcome."""

    @property
    def field_type(self) -> str:
        return "boolean" if self.statistic == "rate" else "number"

    @property
    def better_result(self) -> Direction | None:
        """The favourable direction of the statistic."""
        return "higher" if self.statistic == "within-target" else self.better

    @pydantic.model_validator(mode="after")
    def _validate_target(self) -> Self:
        if (self.statistic == "within-target") != (self.target is not None):
            raise ValueError('`target` goes with statistic = "within-target": give both or neither')
        return self
