"""Parses the fault specifications given on the command line."""

import dataclasses
import shlex

import pydantic

from monitoring.domain.errors import InputError
from monitoring.simulator import faults
from monitoring.simulator.faults import Fault, validate_choice
from monitoring.simulator.reporting_faults import CaseSelection, LateDeaths
from monitoring.simulator.slope_faults import FlatRisk
from monitoring.simulator.untidy_faults import MissingOutcomes, Specialist

FAULT_TYPES: dict[str, type[Fault]] = {
    "hospital-odds": faults.HospitalOdds,
    "surgeon-odds": faults.SurgeonOdds,
    "national-odds": faults.NationalOdds,
    "gradual-drift": faults.GradualDrift,
    "subgroup-odds": faults.SubgroupOdds,
    "flat-risk": FlatRisk,
    "sicker-patients": faults.SickerPatients,
    "specialist": Specialist,
    "case-selection": CaseSelection,
    "unit-change": faults.UnitChange,
    "over-coding": faults.OverCoding,
    "missing-values": faults.MissingValues,
    "unreported-deaths": faults.UnreportedDeaths,
    "missing-outcomes": MissingOutcomes,
    "late-deaths": LateDeaths,
    "thin-month": faults.ThinMonth,
    "absent-month": faults.AbsentMonth,
}


def parse_fault(text: str) -> Fault:
    """Parse `text` such as `hospital-odds hospital=H07 start=2018-01-01 ratio=2`."""
    try:
        name, *tokens = shlex.split(text) or [""]
    except ValueError:
        raise InputError(f"the fault {text!r} has an unmatched quote: close it") from None
    validate_choice(name, FAULT_TYPES, "fault")
    settings: dict[str, str] = {}
    for token in tokens:
        key, _, value = token.partition("=")
        validate_choice(
            key, (field.name for field in dataclasses.fields(FAULT_TYPES[name])), f"{name} setting"
        )
        if key in settings or not value:
            raise InputError(f"{name}: give {key} once, as {key}=VALUE")
        settings[key] = value
    try:
        return pydantic.TypeAdapter(FAULT_TYPES[name]).validate_python(settings)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        setting = first_error["loc"][0]
        if setting in ("start", "end"):
            raise InputError(f"{name}: give the date as {setting}=YYYY-MM-DD") from None
        raise InputError(f"{name}: {setting}: {first_error['msg']}") from None
