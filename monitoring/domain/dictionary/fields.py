"""The definition of one field of a registry, and of one outcome."""

from typing import Literal, Self

import pydantic

from monitoring.domain.config_files import StrictModel
from monitoring.domain.expressions.parser import get_field_names
from monitoring.domain.indicators import Direction
from monitoring.domain.outcome_families import OutcomeFamily, OutcomeKind, get_family

Phase = Literal["pre", "intra", "post"]


class UnitConversion(StrictModel):
    """A unit conversion: values in [`low`, `high`) are in `unit`, and are scaled by `factor`."""

    unit: str
    """The unit of values from `low` to `high`."""
    low: float
    """The inclusive lower bound."""
    high: float
    """The exclusive upper bound."""
    factor: float
    """Their multiplier."""


class Field(StrictModel):
    """One column of the registry, or one derived from others."""

    type: Literal["number", "boolean", "category", "date", "text", "risk", "identifier"]
    """A `risk` lies between 0 and 1, `text` is not monitored, and an `identifier` is never stored.
    """
    label: str = ""
    """Its name in reports."""
    headers: tuple[str, ...] = ()
    """Other names of the column."""
    phase: Phase = "pre"
    """When the value becomes known, relative to surgery."""
    unit: str = ""
    """Its unit."""
    min: float | None = None
    """The minimum, after conversion."""
    max: float | None = None
    """The maximum."""
    conversions: tuple[UnitConversion, ...] = ()
    percent: bool = False
    """A risk of 2.7 means 2.7%."""
    yes: tuple[str, ...] = ()
    """Further spellings of true."""
    no: tuple[str, ...] = ()
    """Further spellings of false."""
    levels: dict[str, tuple[str, ...]] = {}
    """Each level's other spellings. Case and spacing are ignored."""
    new_levels: bool = False
    """Accepts unlisted levels; implied if `levels` is empty."""
    baseline: str | None = None
    """The level that models use for a missing value."""
    multiple: bool = False
    """A cell may hold several levels, separated by `;`."""
    missing: tuple[str, ...] = ()
    """Further spellings of a missing value."""
    implausible: str | None = None
    """An expression that is true where the value is invalid."""
    invalid: Literal["blank", "quarantine"] | None = None
    """The action on an invalid value: by default `quarantine` for a risk, a binary outcome or its
    source, and otherwise `blank`.
    """
    backfill: str | None = None
    """An expression that supplies missing values."""
    # Defaults are not serialised, so that a dictionary without them keeps its stored digest.
    implied: str | None = pydantic.Field(default=None, exclude_if=lambda rule: rule is None)
    """An expression that raises a number or boolean, or replaces a missing or baseline level."""
    ask: bool = pydantic.Field(default=True, exclude_if=bool)
    """If false, the calculator asks for the inputs of `implied` instead."""
    derive: str | None = None
    """An expression that computes the field, which is then not read from files."""
    predictor: bool = False
    """Only predictors are trained on."""
    subgroup: bool = False
    """Monitors calibration, and adjusts hospital comparisons, in each level."""
    protected: bool = False
    """Reports fairness across its levels."""

    @property
    def input_fields(self) -> set[str]:
        """The fields that this one is derived, back-filled or implied from."""
        return {
            name
            for expression in (self.derive, self.backfill, self.implied)
            if expression
            for name in get_field_names(expression)
        }

    @pydantic.model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.levels and self.type != "category":
            raise ValueError("only a category has levels; spell a boolean with `yes` and `no`")
        if self.baseline and self.levels and self.baseline not in self.levels:
            raise ValueError(f"the baseline {self.baseline!r} is not one of the levels")
        if self.derive and self.backfill:
            raise ValueError("a derived field cannot be back-filled; use coalesce() in `derive`")
        if self.implied and (self.derive or self.type not in ("number", "boolean", "category")):
            raise ValueError("`implied` needs a number, boolean or category that is not derived")
        if not self.ask and (not self.implied or self.type == "category"):
            raise ValueError("`ask = false` needs a number or boolean that has `implied`")
        if set(self.yes) & set(self.no):
            raise ValueError("the same spelling is under both `yes` and `no`")
        return self


SURGEON_FIELD = Field(type="category", label="Surgeon")


class Outcome(StrictModel):
    field: str
    """A boolean field, or a number for a duration."""
    kind: OutcomeKind = "binary"
    """`binary` or `duration`."""
    label: str = ""
    """Its name in reports."""
    events: str = "events"
    """Its plural noun, such as `deaths`."""
    follow_up_days: int = pydantic.Field(default=30, ge=0, le=3650)
    """A case is pending for this long after surgery."""
    eligible: str | None = None
    """A boolean field; cases where it is false do not count."""
    complications: tuple[str, ...] = ()
    """Boolean fields that count as early evidence."""
    better: Direction | None = None
    """Only adverse events get verdicts. By default an event is adverse unless it occurs in most
    cases.
    """

    @property
    def family(self) -> OutcomeFamily:
        return get_family(self.kind)
