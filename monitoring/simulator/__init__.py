"""Seeded cardiac-surgery registries whose true risks and faults are known."""

from monitoring.simulator.demo import build_demo_faults
from monitoring.simulator.faults import (
    AbsentMonth,
    Fault,
    GradualDrift,
    HospitalOdds,
    MissingValues,
    NationalOdds,
    OverCoding,
    SickerPatients,
    SubgroupOdds,
    SurgeonOdds,
    ThinMonth,
    UnitChange,
    UnreportedDeaths,
)
from monitoring.simulator.registry import Registry
from monitoring.simulator.reporting_faults import CaseSelection, LateDeaths
from monitoring.simulator.simulation import simulate
from monitoring.simulator.slope_faults import FlatRisk
from monitoring.simulator.untidy_faults import MissingOutcomes, Specialist

__all__ = [
    "AbsentMonth",
    "CaseSelection",
    "Fault",
    "FlatRisk",
    "GradualDrift",
    "HospitalOdds",
    "LateDeaths",
    "MissingOutcomes",
    "MissingValues",
    "NationalOdds",
    "OverCoding",
    "Registry",
    "SickerPatients",
    "Specialist",
    "SubgroupOdds",
    "SurgeonOdds",
    "ThinMonth",
    "UnitChange",
    "UnreportedDeaths",
    "build_demo_faults",
    "simulate",
]
