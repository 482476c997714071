"""Measurements that clinicians give in more than one unit, and their possible values in adults."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from monitoring.domain.dictionary import Field
from monitoring.scores.euroscore import UMOL_L_PER_MG_DL


@dataclass(frozen=True)
class Measurement:
    keyword: str  # part of the field's name or label
    unit_sizes: Mapping[str, float]  # each unit, as a multiple of the first
    possible_range: tuple[float, float]  # in the first unit

    def get_unit_size(self, unit: str) -> float | None:
        sizes = {_normalise_unit(name): size for name, size in self.unit_sizes.items()}
        return sizes.get(_normalise_unit(unit))


# A registry's own range may be wider, so that the data monitor sees a change of unit.
MEASUREMENTS = (
    Measurement("creat", {"µmol/L": 1, "mg/dL": UMOL_L_PER_MG_DL}, (20, 2652)),
    Measurement("height", {"cm": 1, "inches": 2.54}, (100, 260)),
    Measurement("weight", {"kg": 1, "lb": 0.45359237}, (20, 500)),
    Measurement("moglobin", {"g/dL": 1, "g/L": 0.1}, (1.5, 26)),
    Measurement("gluc", {"mg/dL": 1, "mmol/L": 18.016}, (10, 3000)),
)


@dataclass(frozen=True)
class InputUnit:
    name: str
    factor: float  # converts a value to the field's own unit
    low: float | None  # the accepted range, in this unit
    high: float | None

    def is_in_range(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)

    def describe_range(self) -> str:
        low = "" if self.low is None else f" from {self.low:g}"
        high = "" if self.high is None else f" up to {self.high:g}"
        return f"{low}{high} {self.name}".rstrip()


def list_input_units(name: str, field: Field) -> list[InputUnit]:
    """Return the units in which the field `name` can be entered, with its own unit first."""
    description = f"{name} {field.label}".casefold()
    for measurement in MEASUREMENTS:
        field_unit_size = measurement.get_unit_size(field.unit)
        if field_unit_size and measurement.keyword in description:
            low, high = measurement.possible_range
            low = max(low, (field.min or 0) * field_unit_size)
            high = high if field.max is None else min(high, field.max * field_unit_size)
            units = [
                InputUnit(unit, size / field_unit_size, round(low / size, 2), round(high / size, 2))
                for unit, size in measurement.unit_sizes.items()
            ]
            return sorted(units, key=lambda unit: unit.factor != 1)
    return [InputUnit(field.unit, 1, field.min, field.max)]


def _normalise_unit(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u").replace(" ", "")
