"""Runs the sections. Each is a function of `Trials` that yields (label, value) rows."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import untidy
from benchmarks.sections import print_sections
from benchmarks.untidy import data_incidents, hospitals, late_deaths, steady_differences
from benchmarks.untidy.trials import TableRow, Trials

# A section's seed depends on its index, so add new ones at the end.
SECTIONS: dict[str, Callable[[Trials], Iterator[TableRow]]] = {
    "baseline": hospitals.run_baseline_section,
    "specialists": hospitals.run_specialists_section,
    "hidden": hospitals.run_hidden_section,
    "blanks": hospitals.run_blanks_section,
    "pairs": hospitals.run_pairs_section,
    "late_history": late_deaths.run_history_section,
    "late_live": late_deaths.run_live_section,
    "recovery": late_deaths.run_recovery_section,
    "steady": steady_differences.run_section,
    "selection": data_incidents.run_selection_section,
    "still_blank": data_incidents.run_blank_section,
    "quiet_data": data_incidents.run_quiet_section,
}


def create_benchmark(seed: int, scale: float) -> Trials:
    trials = Trials(seed, scale)
    for name, run_section in SECTIONS.items():
        setattr(trials, f"run_{name}_section", partial(run_section, trials))
    return trials


print_sections(create_benchmark, list(SECTIONS), untidy.__doc__, seed=14_000)
