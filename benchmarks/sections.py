"""The command line of a seeded benchmark that is run section by section."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def print_sections(
    create_benchmark: Callable[[int, float], Any],
    sections: Sequence[str],
    description: str | None,
    seed: int,
) -> None:
    """Parse the command line and print a Markdown table of the selected sections.

    `create_benchmark(seed, scale)` returns an object with an `rng` attribute and, for each section
    NAME, a method `run_NAME_section` that yields (label, value) rows.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}")
    parser.add_argument("--seed", type=int, default=seed)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of runs")
    options = parser.parse_args()
    if unknown_sections := set(options.sections) - set(sections):
        parser.error(f"there is no section {min(unknown_sections)}")
    benchmark = create_benchmark(options.seed, options.scale)
    print("| Simulated, unless said to be real | Rate or median (95% interval) |\n|---|---|")
    for section in options.sections or sections:
        benchmark.rng = np.random.default_rng([options.seed, sections.index(section)])
        for label, value in getattr(benchmark, f"run_{section}_section")():
            print(f"| {label} | {value} |", flush=True)
