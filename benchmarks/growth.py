"""Resource usage as a function of workspace history length and registry size."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from statistics import median

from benchmarks.histories import AUDIT_OPTIONS, write_history
from benchmarks.processes import ProcessUsage, measure_riskwatch
from monitoring.domain.workspace import Workspace
from monitoring.reports import editions
from monitoring.simulator import Registry, simulate
from monitoring.simulator.registry import write_csv
from monitoring.simulator.simulation import compute_default_operation_count
from tests.airflow_support import start_services

END = date(2019, 3, 31)
TableRow = tuple[str, ProcessUsage]


def create_monitored_workspace(directory: Path, years: int) -> Registry:
    """Create a NACSA workspace, monitored from its fourth year to 31 January 2019."""
    start = date(2019 - years, 2, 1)
    registry = simulate(
        seed=5, operations=compute_default_operation_count(42, start, END), start=start, end=END
    )
    measure_riskwatch("init", "--profile", "nacsa", "-w", directory)
    settings_path = directory / "riskwatch.toml"
    settings_path.write_text(f"monitor_from = {start.year + 3}-02-01\n{settings_path.read_text()}")
    write_csv(registry.export[registry.truth["date"] < "2019-02"], directory / "inbox" / "past.csv")
    measure_riskwatch("run", "-w", directory, "--as-of", "2019-01-31", "--no-reports")
    return registry


def write_month_to_inbox(registry: Registry, month: str, directory: Path) -> None:
    for name, rows in registry.iter_submissions():
        if name.startswith(month):
            write_csv(rows, directory / "inbox" / name)


def measure_monthly_run(temporary_directory: Path) -> Iterator[TableRow]:
    for years in (14, 7):
        directory = temporary_directory / f"years-{years}"
        registry = create_monitored_workspace(directory, years)
        write_month_to_inbox(registry, "2019-02", directory)
        time.sleep(Workspace.open(directory).settings.intake.settle_seconds)
        usage = measure_riskwatch("run", "-w", directory, "--as-of", "2019-02-28", "--no-reports")
        yield f"`run --no-reports`: 42 files onto {years} years", usage
    for command in ("--help", "status", "alerts list"):
        environment = {"RISKWATCH_WORKSPACE": str(directory)}
        usages = [measure_riskwatch(*command.split(), environment=environment) for _ in range(5)]
        yield (
            f"`{command}`",
            next(
                run_usage
                for run_usage in usages
                if run_usage.wall_seconds == median(run_usage.wall_seconds for run_usage in usages)
            ),
        )
    yield "`export metrics`", measure_riskwatch("export", "metrics", "-w", directory)
    yield "`report`", measure_riskwatch("report", "-w", directory)
    yield "42 files from inbox to reports, under `up`", measure_airflow_latency(registry, directory)


def measure_airflow_latency(registry: Registry, directory: Path) -> ProcessUsage:
    workspace = Workspace.open(directory)

    def has_edition_after(run: int) -> bool:
        return editions.list_editions(workspace)[0].run > run

    with start_services(directory, "--as-of", "2019-03-31") as airflow:
        # Wait for the run that is due at start-up, so that it is excluded from the timing.
        airflow.wait_until(
            "the first reports", lambda: editions.list_editions(workspace)[0].as_of == END
        )
        initial_run, start_time = editions.list_editions(workspace)[0].run, time.perf_counter()
        write_month_to_inbox(registry, "2019-03", directory)
        while not has_edition_after(initial_run):
            time.sleep(0.5)
        return ProcessUsage(float("nan"), time.perf_counter() - start_time, float("nan"), "")


def measure_registry_sizes(temporary_directory: Path) -> Iterator[TableRow]:
    for case_count, hospital_count in ((230_000, 100), (2_300_000, 1000)):
        history_path = temporary_directory / f"{case_count}.csv"
        write_history(history_path, case_count, hospital_count, seed=7)
        usage = measure_riskwatch(
            "audit",
            history_path,
            "-w",
            temporary_directory / str(case_count),
            *AUDIT_OPTIONS,
            "--no-reports",
        )
        yield f"`audit --no-reports`: {case_count:,} cases, {hospital_count:,} hospitals", usage


def measure_demo(temporary_directory: Path) -> Iterator[TableRow]:
    yield "`demo`", measure_riskwatch("demo", "-w", temporary_directory / "demo")


def main() -> None:
    sections = {
        "demo": measure_demo,
        "monthly": measure_monthly_run,
        "size": measure_registry_sizes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections)
    selected_section = parser.parse_args().only
    print(
        "| Simulated, whole process | Wall seconds | CPU seconds | Peak GB |\n|---|---:|---:|---:|"
    )
    for name in [selected_section] if selected_section else sections:
        with tempfile.TemporaryDirectory() as temporary_directory:
            for label, usage in sections[name](Path(temporary_directory)):
                formatted_usage = (
                    f"{usage.wall_seconds:.2f} | {usage.cpu_seconds:.2f} | "
                    f"{usage.peak_gigabytes:.2f}"
                )
                print(f"| {label} | {formatted_usage.replace('nan', '')} |", flush=True)


if __name__ == "__main__":
    main()
