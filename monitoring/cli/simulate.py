"""`riskwatch simulate`."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from monitoring.cli.common import format_examples, make_date_option, print_notice, show_progress

app = typer.Typer()

_FAULT_HELP = (
    "A fault to plant: its kind, then settings such as start=DATE, hospital=H07, ratio=2 or "
    "share=0.3. The kinds are hospital-odds, surgeon-odds, national-odds, gradual-drift, "
    "subgroup-odds, flat-risk, sicker-patients, specialist, case-selection, unit-change, "
    "over-coding, missing-values, unreported-deaths, missing-outcomes, late-deaths, thin-month "
    "and absent-month. May be repeated."
)


@app.command(
    "simulate",
    epilog=format_examples(
        "simulate registry.csv",
        "simulate registry.csv.gz --demo-faults --truth truth.csv",
        "simulate sts.csv --profile sts --operations 20000 --hospitals 8",
        "simulate inbox --split --start 2019-04-01 --end 2019-04-30 --seed 1",
        'simulate worse.csv --fault "hospital-odds hospital=H07 start=2018-01-01 ratio=2"',
    ),
)
def simulate_registry(
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="A .csv or .csv.gz file; with --split, a directory."),
    ],
    profile: Annotated[str, typer.Option(metavar="nacsa|sts", help="The format.")] = "nacsa",
    seed: Annotated[int, typer.Option(help="The same seed gives the same registry.")] = 0,
    operations: Annotated[
        int | None,
        typer.Option(help="How many, in all.", show_default="about 750 a year for each hospital"),
    ] = None,
    hospitals: Annotated[int, typer.Option(help="How many. Their codes are H01, H02...")] = 42,
    start: Annotated[
        date | None, make_date_option("The first day; 2012-01-01 if not given.")
    ] = None,
    end: Annotated[date | None, make_date_option("The last day; 2019-03-31 if not given.")] = None,
    event_rate: Annotated[
        float | None,
        typer.Option(help="The mean risk of death.", show_default="0.0276, or 0.0188 for sts"),
    ] = None,
    hospital_sd: Annotated[
        float, typer.Option(help="The spread of hospitals' steady effects, in log-odds.")
    ] = 0.0,
    complication_sd: Annotated[
        float, typer.Option(help="The same spread for their rates of complications.")
    ] = 0.0,
    excluded: Annotated[int, typer.Option(help="Extra rows that the profile excludes.")] = 0,
    fault: Annotated[list[str] | None, typer.Option(metavar="TEXT", help=_FAULT_HELP)] = None,
    demo_faults: Annotated[
        bool, typer.Option("--demo-faults", help="Plant the faults of `riskwatch demo`.")
    ] = False,
    split: Annotated[
        bool, typer.Option("--split", help="Write one file for each hospital and month.")
    ] = False,
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the true risks and outcomes.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that are already there.")
    ] = False,
) -> None:
    """Write a simulated registry, optionally with injected faults."""
    from monitoring import simulator
    from monitoring.domain.errors import InputError
    from monitoring.simulator.fault_parser import parse_fault
    from monitoring.simulator.simulation import FIRST_DAY, LAST_DAY, compute_default_operation_count

    start, end = start or FIRST_DAY, end or LAST_DAY
    faults = [parse_fault(text) for text in fault or ()]
    if demo_faults:
        if profile != "nacsa":
            raise InputError("the demonstration's faults are for nacsa: plant others with --fault")
        faults += simulator.build_demo_faults(hospitals)
    try:
        existing_files = _find_existing_submissions(out, start, end) if split else []
        _check_output_paths(
            [*([] if split else [out]), *([truth] if truth else []), *existing_files], overwrite
        )
        registry = simulator.simulate(
            profile,
            seed=seed,
            operations=compute_default_operation_count(hospitals, start, end)
            if operations is None
            else operations,
            hospitals=hospitals,
            start=start,
            end=end,
            faults=faults,
            event_rate=event_rate,
            hospital_sd=hospital_sd,
            complication_sd=complication_sd,
            excluded=excluded,
        )
        if split:
            # A file left by an earlier run would supply a month that should be absent.
            for stale_path in set(existing_files) - set(
                registry.write_submissions(out, show_progress)
            ):
                stale_path.unlink()
        else:
            registry.write_export(out)
        if truth:
            registry.write_truth(truth)
    except OSError as error:
        raise InputError(f"cannot write there ({error}): choose another place") from None
    print_notice(f"Wrote {len(registry.export):,} simulated operations to {out}.")
    for injected_fault in registry.faults:
        print_notice(f"Planted ({injected_fault.cause}): {injected_fault.format_description()}")


def _find_existing_submissions(output_directory: Path, start: date, end: date) -> list[Path]:
    submission_paths = output_directory.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]_H[0-9]*[0-9].csv")
    return sorted(
        path for path in submission_paths if f"{start:%Y-%m}" <= path.name[:7] <= f"{end:%Y-%m}"
    )


def _check_output_paths(paths: list[Path], overwrite: bool) -> None:
    from monitoring.domain.errors import InputError

    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the truth would replace the registry: give --truth another name")
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a directory: name a file, or add --split")
        if not path.name.endswith((".csv", ".csv.gz")):
            raise InputError(f"{path} would hold CSV: end its name with .csv or .csv.gz")
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists: choose another name, or add --overwrite")
