"""`riskwatch study`: compare models by a recipe."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.common import format_examples, print_notice, show_progress
from monitoring.cli.input_files import make_input_argument
from monitoring.cli.worker_count import WorkersOption, get_default_worker_count
from monitoring.study import catalogue

app = typer.Typer()


@app.command(
    "study",
    epilog=format_examples(
        "study risk-groups --out groups",
        "study hospital-effects registry.csv --out effects --quick",
        "study resource-use --copy-to mine.toml",
        "study mine.toml cases.xlsx --out mine",
    ),
)
def run_study_command(
    recipe: Annotated[
        str,
        typer.Argument(help=f"A recipe file, or one of {', '.join(catalogue.BUILTIN_RECIPES)}."),
    ],
    file: Annotated[
        Path | None, make_input_argument("The cases.", show_default="a simulated cohort")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the report. A study that was cut short carries on."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Try the recipe with fewer cases, splits and settings.")
    ] = False,
    workers: WorkersOption = None,
    copy_to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Copy the recipe to edit, and stop.")
    ] = None,
) -> None:
    """Compare models by a recipe, and write report.html. Needs no workspace."""
    if copy_to:
        catalogue.copy_recipe(recipe, copy_to)
        print(copy_to)
        return
    recipe_path = catalogue.find_recipe(recipe)
    if not out:
        raise typer.BadParameter("name a directory for the report", param_hint="--out")
    from monitoring.study.cohort import build_study
    from monitoring.study.recipe import Recipe
    from monitoring.study.runner import run_study

    parsed_recipe = Recipe.from_file(recipe_path)
    print_notice(f"Reading {file}" if file else "No file was given, so the cases are simulated")
    cases = build_study(parsed_recipe, recipe_path.parent, file, quick)
    run_study(cases, out, workers or get_default_worker_count(), _log_progress)
    print(out / "report.html")


def _log_progress[T](items: Sequence[T], description: str, /) -> Iterator[T]:
    """Yield `items` with a progress bar or, without a terminal, a log line at every 10%.

    A study can run for an hour, so a redirected log also needs progress output.
    """
    for completed_count, item in enumerate(show_progress(items, description)):
        if not sys.stderr.isatty() and completed_count % max(len(items) // 10, 1) == 0:
            print_notice(f"{description}: {completed_count:,} of {len(items):,} done")
        yield item
