"""Measures the disk space that daily deliveries add to the demo, and extrapolates to a year."""

import argparse
import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks.processes import measure_riskwatch
from monitoring.domain.workspace import DATABASE_FILE, Workspace
from monitoring.pipeline.runner import run_pipeline
from monitoring.simulator import simulate
from monitoring.simulator.registry import write_csv
from monitoring.simulator.simulation import NATIONAL_HOSPITALS, compute_default_operation_count
from monitoring.store.database import Store

MONTH_START, MONTH_END = date(2019, 4, 1), date(2019, 4, 30)  # the month after the demo's last
DAILY_RUN_COUNT = 4  # consecutive, before the month's end


def measure_directory(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def measure_megabytes(workspace: Workspace) -> pd.Series:
    byte_counts = {
        "database": sum(path.stat().st_size for path in workspace.root.glob(f"{DATABASE_FILE}*")),
        "reports": measure_directory(workspace.reports_directory),
        "files": measure_directory(workspace.private_directory),
    }
    return pd.Series(byte_counts) / 1e6


def deliver_month(workspace: Workspace) -> pd.DataFrame:
    """Return the megabytes that each run adds. The first has all the month's earlier cases."""
    operation_count = compute_default_operation_count(NATIONAL_HOSPITALS, MONTH_START, MONTH_END)
    registry = simulate(seed=1, operations=operation_count, start=MONTH_START, end=MONTH_END)
    days = [MONTH_END - timedelta(days=offset) for offset in range(DAILY_RUN_COUNT + 1, -1, -1)]
    delivery_days = registry.truth["date"].dt.date.clip(lower=days[0])
    growth = {}
    for day in days:
        initial_megabytes = measure_megabytes(workspace)
        write_csv(registry.export[delivery_days == day], workspace.inbox_directory / f"{day}.csv")
        store = Store(workspace)
        run_pipeline(store, day)
        store.engine.dispose()
        growth[day] = measure_megabytes(workspace) - initial_megabytes
    return pd.DataFrame(growth).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demo", type=Path, help="an existing demo workspace, which is copied")
    demo_directory = parser.parse_args().demo
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, "demo")
        if demo_directory:
            shutil.copytree(demo_directory, root)
        else:
            measure_riskwatch("demo", "-w", root)
        workspace = Workspace.open(root)
        growth = deliver_month(workspace)
    # A month's first edition adds its whole size, and each later one replaces it.
    month = growth.sum()
    month["database"] = (365 / 12 - 1) * growth["database"][1:-1].mean() + growth["database"].iloc[
        -1
    ]
    year = 12 * month
    year["files"] *= workspace.settings.intake.keep_files_days / 365
    rows = {f"The run of {day}": row for day, row in growth.iterrows()} | {"A year": year}
    print("| Simulated, MB added | Database | Reports | Kept files |\n|---|---:|---:|---:|")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(f'{value:,.2f}' for value in row)} |")


if __name__ == "__main__":
    main()
