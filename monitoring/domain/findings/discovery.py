"""Finds the monitors' modules, so that adding one needs no edit elsewhere."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType

MONITOR_PACKAGE = "monitoring.surveillance.monitors"


@cache
def import_monitor_modules() -> tuple[ModuleType, ...]:
    """Import the modules of MONITOR_PACKAGE, in order of name.

    Each defines `MONITOR`, its monitor class, and may define `FINDING_KINDS`, its own specs.
    """
    modules = pkgutil.iter_modules(import_module(MONITOR_PACKAGE).__path__, f"{MONITOR_PACKAGE}.")
    return tuple(map(import_module, sorted(module.name for module in modules)))
