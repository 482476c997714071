"""The data dictionary: what a registry's columns mean, and which values they may hold."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

import pydantic

from monitoring.domain.dictionary.conventions import Conventions, DateOrder, TimezoneName
from monitoring.domain.dictionary.fields import SURGEON_FIELD, Field, Outcome, Phase, UnitConversion
from monitoring.domain.errors import Refusal
from monitoring.domain.expressions.parser import get_compared_levels, get_field_names
from monitoring.domain.indicators import Indicator

__all__ = [
    "RESERVED_NAME_PATTERN",
    "SURGEON_FIELD",
    "Conventions",
    "DateOrder",
    "Dictionary",
    "Field",
    "Outcome",
    "Phase",
    "TimezoneName",
    "UnitConversion",
    "normalize_header",
]

# The columns that Riskwatch adds to a frame of cases.
RESERVED_NAME_PATTERN = re.compile(
    "_(revision|case|hospital|date|quarantined|known|superseded|faults|line|state|reason|batch"
    "|replaces|replaced_on|held_against|patient|row|sent:.*)"
)


@lru_cache(maxsize=4096)
def normalize_header(name: str) -> str:
    """Return the matching key for a header: no case, spaces, underscores, hyphens or dots."""
    return re.sub(r"[\s_.\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


class Dictionary(Conventions):
    name: str
    """The registry's name."""
    hospital: str
    """The column of hospital codes."""
    date: str
    """The column of operation dates."""
    operation_id: str | None = None
    """The column that identifies an operation within its hospital."""
    patient_id: str | None = None
    """The column of patient ids, used if there is no `operation_id`."""
    surgeon: str | None = None
    """The column of surgeons' codes, ignoring case, spacing and leading zeros. It is never a
    predictor.
    """
    earliest: datetime.date = datetime.date(1950, 1, 1)
    """The earliest valid operation date."""
    fields: dict[str, Field] = {}
    outcomes: dict[str, Outcome]
    indicators: dict[str, Indicator] = {}
    exclusions: dict[str, str] = {}
    """For each reason, an expression that is true for excluded cases."""
    groups: dict[str, str] = {}
    """An expression for each procedure group."""
    scores: dict[str, dict[str, str]] = {}
    """For each published score, an expression for each input."""

    def build_file_content(self) -> dict[str, Any]:
        """Keep a derived field's explicit `phase = "pre"`, which overrides its inputs' phases."""
        content = super().build_file_content()
        for name, field in self.fields.items():
            if field.derive and "phase" in field.model_fields_set:
                content["fields"][name]["phase"] = field.phase
        return content

    def get_label(self, name: str) -> str:
        field = self.fields.get(name)
        return field.label if field and field.label else name

    @property
    def variables(self) -> dict[str, Field]:
        """The fields that describe a patient or an operation.

        The surgeon is not among them, so no model, drift report or data monitor can disclose it.
        """
        excluded_names = {outcome.field for outcome in self.outcomes.values()} | self.surgeon_fields
        return {
            name: field
            for name, field in self.fields.items()
            if field.type in ("number", "boolean", "category") and name not in excluded_names
        }

    @property
    def surgeon_fields(self) -> set[str]:
        """The surgeon field, the fields that supply it, and those derived from any of them."""
        if not self.surgeon:
            return set()
        names = self.get_source_fields([self.surgeon])
        inputs = {name: field.input_fields for name, field in self.fields.items() if field.derive}
        while derived_names := {name for name in inputs.keys() - names if inputs[name] & names}:
            names |= derived_names
        return names

    def get_predictors(self, *phases: Phase) -> list[str]:
        """Return the fields in `phases` that a model may be trained on."""
        return [
            name
            for name, field in self.variables.items()
            if field.predictor and field.phase in phases
        ]

    @property
    def key_fields(self) -> list[str]:
        """The fields that identify a row's case: hospital, date and, if there is one, id."""
        id_field = self.operation_id or self.patient_id
        return [self.hospital, self.date, *([id_field] if id_field else [])]

    @property
    def stored_fields(self) -> dict[str, Field]:
        """The fields of a frame of cases: all except the identifiers."""
        return {
            name: field
            for name, field in self.fields.items()
            if field.type != "identifier" and name != self.patient_id
        }

    @property
    def submitted_fields(self) -> dict[str, Field]:
        """The stored fields that are read from files, excluding the key fields."""
        keys = self.key_fields
        return {
            name: field
            for name, field in self.stored_fields.items()
            if not field.derive and name not in keys
        }

    @property
    def critical_fields(self) -> set[str]:
        """The fields in which an invalid value quarantines the row. Others are set to missing."""
        event_fields = [
            outcome.field for outcome in self.outcomes.values() if outcome.family.is_event
        ]
        default_critical_fields = self.get_source_fields(event_fields) | {
            name for name, field in self.fields.items() if field.type == "risk"
        }
        return {
            name
            for name, field in self.fields.items()
            if field.invalid == "quarantine"
            or (name in default_critical_fields and field.invalid is None)
        }

    def get_source_fields(self, field_names: Iterable[str]) -> set[str]:
        """Return `field_names` and all fields they are transitively derived or back-filled from."""
        source_fields: set[str] = set()
        pending_names = set(field_names)
        while pending_names:
            source_fields.add(name := pending_names.pop())
            if name in self.fields:
                pending_names |= self.fields[name].input_fields - source_fields
        return source_fields

    def get_derivation_order(self) -> list[str]:
        """Return the field names in dependency order. Two fields may back-fill each other."""
        derived_fields = {name for name, field in self.fields.items() if field.derive}
        dependencies = {name: field.input_fields - {name} for name, field in self.fields.items()}
        for name in [name for name in self.fields if name not in derived_fields]:
            dependencies[name] -= {
                dependency
                for dependency in dependencies[name] - derived_fields
                if name in dependencies.get(dependency, ())
            }
        order = TopologicalSorter(
            {name: sorted(inputs) for name, inputs in dependencies.items()}
        ).static_order()
        return [name for name in order if name in self.fields]

    @pydantic.model_validator(mode="before")
    @classmethod
    def _declare_surgeon_field(cls, content: Any) -> Any:
        """Declare the `surgeon` column as a category, unless `fields` has it."""
        match content:
            case {"surgeon": str(name)} if isinstance(fields := content.get("fields", {}), dict):
                return content | {"fields": fields | {name: fields.get(name, SURGEON_FIELD)}}
        return content

    @pydantic.model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        self._check_surgeon()
        self._check_headers()
        self._check_outcomes()
        self._check_indicators()
        for setting_path, expression in self._iter_expressions():
            self.check_expression(setting_path, expression)
        try:
            self.get_derivation_order()
        except CycleError as cycle:
            raise ValueError(f"fields depend on each other: {', '.join(cycle.args[1])}") from None
        return self

    def _check_surgeon(self) -> None:
        if self.surgeon in (*self.key_fields, self.patient_id or ""):
            raise ValueError("surgeon: it must differ from the hospital, the date and the id")
        if self.surgeon and self.fields[self.surgeon].type != "category":
            raise ValueError(f'surgeon: give fields.{self.surgeon} the type "category"')

    def _check_headers(self) -> None:
        if len(set(self.key_fields)) < len(self.key_fields):
            raise ValueError("the hospital, the date and the id must be different columns")
        if (field := self.fields.get(self.operation_id or "")) and field.type == "identifier":
            raise ValueError("the operation id is stored; name an identifier as `patient_id`")
        field_by_header: dict[str, str] = {}
        for name, field in self.fields.items():
            if RESERVED_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"fields.{name}: the name is reserved; put it under `headers`")
            for header in () if field.derive else (name, *field.headers):
                if field_by_header.setdefault(normalize_header(header), name) != name:
                    raise ValueError(
                        f"{field_by_header[normalize_header(header)]} and {name} share a header"
                    )

    def _check_outcomes(self) -> None:
        if not self.outcomes:
            raise ValueError("outcomes: there must be at least one")
        types = {name: field.type for name, field in self.stored_fields.items()}
        for name, outcome in self.outcomes.items():
            expected_type = outcome.family.field_type
            if types.get(outcome.field) != expected_type:
                raise ValueError(
                    f"outcomes.{name}: {outcome.field} must be a {expected_type} field"
                )
            for field_name in filter(None, [outcome.eligible, *outcome.complications]):
                if types.get(field_name) != "boolean":
                    raise ValueError(f"outcomes.{name}: {field_name} must be a boolean field")
            if outcome.complications and not outcome.family.is_event:
                raise ValueError(f"outcomes.{name}: only a binary outcome has complications")
            if outcome.field in outcome.complications:
                raise ValueError(f"outcomes.{name}: {outcome.field} cannot be its own complication")

    def _check_indicators(self) -> None:
        for name, indicator in self.indicators.items():
            path, field = f"indicators.{name}", self.stored_fields.get(indicator.field)
            if name in self.outcomes:
                raise ValueError(f"{path}: an outcome has that name; choose another")
            if not field or field.type != indicator.field_type:
                raise ValueError(
                    f"{path}: {indicator.field} must be a {indicator.field_type} field"
                )
            condition = self.groups.get(indicator.where or "", indicator.where or "1")
            self.check_expression(f"{path}.where", condition)
            if self.surgeon_fields & {indicator.field, *get_field_names(condition)}:
                raise ValueError(f"{path}: reports do not show surgeons; use `riskwatch compare`")

    def check_expression(self, setting_path: str, expression: str) -> None:
        """Raise ValueError if `expression` is malformed, or names an unknown field or level."""
        try:
            unknown_fields = get_field_names(expression) - {
                *self.stored_fields,
                self.hospital,
                self.date,
            }
        except Refusal as refusal:
            raise ValueError(f"{setting_path}: {refusal}") from None
        if unknown_fields:
            raise ValueError(f"{setting_path}: {min(unknown_fields)} is not a stored field")
        for name, level in sorted(get_compared_levels(expression)):
            field = self.fields.get(name)
            if field and field.levels and not field.new_levels and level not in field.levels:
                raise ValueError(f"{setting_path}: {level!r} is not a level of {name}")

    def _iter_expressions(self) -> Iterator[tuple[str, str]]:
        for name, field in self.fields.items():
            for setting in ("derive", "backfill", "implied", "implausible"):
                if expression := getattr(field, setting):
                    yield f"fields.{name}.{setting}", expression
        for reason, expression in self.exclusions.items():
            yield f"exclusions.{reason}", expression
        for group, expression in self.groups.items():
            yield f"groups.{group}", expression
        for score, inputs in self.scores.items():
            for name, expression in inputs.items():
                yield f"scores.{score}.{name}", expression
