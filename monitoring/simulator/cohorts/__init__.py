"""Simulated cohorts with the sizes and event rates of five published studies.

Each function takes `seed` and, for a smaller run, `rows`: the row count after exclusions.
"""

from monitoring.simulator.cohorts.atrial import atrial_fibrillation
from monitoring.simulator.cohorts.graph import network
from monitoring.simulator.cohorts.registries import hospital_effects, intraoperative, risk_groups
from monitoring.simulator.cohorts.resources import resource_use

__all__ = [
    "atrial_fibrillation",
    "hospital_effects",
    "intraoperative",
    "network",
    "resource_use",
    "risk_groups",
]
