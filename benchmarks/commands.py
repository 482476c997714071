"""Wall seconds for the everyday commands, on a small and a national demo, on both databases."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.databases import use_postgres_database
from benchmarks.processes import measure_riskwatch

HOSPITAL_COUNTS = (5, 42)
# Ordered so that no command is a no-op. MONTH is a placeholder for the next month's files.
COMMANDS = (
    *("status", "alerts list", "batches list", "models list", "models history"),
    *("export alerts", "export metrics", "export cases"),
    "score HISTORY --model xgboost",
    "backup SCRATCH",
    "ingest MONTH",
    "run --as-of 2019-04-30 --no-reports",
    "report",
    "models retrain xgboost",
    "drill",
)


def time_commands(workspace: Path, files: dict[str, Path]) -> dict[str, float]:
    environment, wall_seconds = {"RISKWATCH_WORKSPACE": str(workspace)}, {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = files | {"SCRATCH": Path(temporary_directory)}
        for command in COMMANDS:
            arguments = [paths.get(token, token) for token in command.split()]
            wall_seconds[command] = measure_riskwatch(
                *arguments, environment=environment
            ).wall_seconds
    return wall_seconds


def time_both_databases(directory: Path, hospital_count: int) -> dict[str, dict[str, float]]:
    workspace, size_options = directory / "demo", ("--hospitals", hospital_count)
    files = {"HISTORY": directory / "history.csv", "MONTH": directory / "april"}
    measure_riskwatch("demo", "-w", workspace, *size_options, "--no-reports")
    measure_riskwatch("simulate", files["HISTORY"], *size_options)
    april_options = ("--start", "2019-04-01", "--end", "2019-04-30", "--seed", 1)
    measure_riskwatch("simulate", files["MONTH"], *size_options, "--split", *april_options)
    workspace_copy = shutil.copytree(workspace, directory / "copy")
    columns = {f"{hospital_count} hospitals, SQLite": time_commands(workspace, files)}
    with use_postgres_database(workspace_copy):
        return columns | {
            f"{hospital_count} hospitals, PostgreSQL": time_commands(workspace_copy, files)
        }


def main() -> None:
    columns: dict[str, dict[str, float]] = {}
    for hospital_count in HOSPITAL_COUNTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            columns |= time_both_databases(Path(temporary_directory), hospital_count)
    print(f"| Wall seconds | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for command, row in pd.DataFrame(columns).iterrows():
        print(f"| `{command}` | {' | '.join(f'{seconds:.1f}' for seconds in row)} |")


if __name__ == "__main__":
    main()
