"""CPU time of the heaviest commands, beside an earlier commit's code on the same libraries."""

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.histories import AUDIT_OPTIONS, write_history
from benchmarks.peers import CASE_COUNT, HOSPITAL_COUNT
from benchmarks.processes import ProcessUsage, measure_process, measure_riskwatch

ROOT = Path(__file__).parents[1]
RELEASED_COMMIT = "86d0504"
LARGE_CASE_COUNT = 2_300_000


@dataclass(frozen=True)
class Version:
    code_directory: Path
    working_directory: Path

    def measure_command(self, *arguments: object, workspace: str = "demo") -> ProcessUsage:
        return measure_process(
            *(sys.executable, "-P", "-m", "monitoring", *arguments),
            *("-w", self.working_directory / workspace),
            environment={"PYTHONPATH": str(self.code_directory)},
        )


def measure_versions(
    versions: list[Version], arguments: tuple[object, ...], workspace: str
) -> list[ProcessUsage]:
    return [version.measure_command(*arguments, workspace=workspace) for version in versions]


def extract_commit(commit: str, directory: Path) -> Path:
    archive_path = directory / "code.tar"
    subprocess.run(["git", "archive", "--output", archive_path, commit], cwd=ROOT, check=True)
    shutil.unpack_archive(archive_path, directory / "code")
    return directory / "code"


def measure_national_commands(
    versions: list[Version], directory: Path
) -> Iterator[tuple[str, list[ProcessUsage]]]:
    history, registry, april = (directory / name for name in ("history.csv", "all.csv", "april"))
    write_history(history, CASE_COUNT, HOSPITAL_COUNT, seed=11)
    measure_riskwatch("simulate", registry)
    april_options = ("--start", "2019-04-01", "--end", "2019-04-30", "--seed", 1)
    measure_riskwatch("simulate", april, "--split", *april_options)
    for version in versions:  # this also compiles numba's kernels
        version.measure_command("demo", "--no-reports")
    for label, arguments, workspace in (
        ("The replay of `peers`", ("audit", history, *AUDIT_OPTIONS, "--no-reports"), "replay"),
        ("`ingest` of a month's 42 files", ("ingest", april), "demo"),
        ("A live `run`, with reports", ("run", "--as-of", "2019-04-30"), "demo"),
        ("`export cases`", ("export", "cases"), "demo"),
        ("`score` on the whole registry", ("score", registry, "--model", "xgboost"), "demo"),
        ("`drill`", ("drill",), "demo"),
    ):
        yield label, measure_versions(versions, arguments, workspace)


def measure_large_registry(
    versions: list[Version], directory: Path
) -> Iterator[tuple[str, list[ProcessUsage]]]:
    registry = directory / "large.csv"
    measure_riskwatch("simulate", registry, "--operations", LARGE_CASE_COUNT)
    for version in versions:
        version.measure_command("init", "--profile", "nacsa", workspace="large")
    for label, arguments in (
        (f"`ingest` of {LARGE_CASE_COUNT:,} cases", ("ingest", registry)),
        ("`export cases` of those", ("export", "cases")),
    ):
        yield label, measure_versions(versions, arguments, "large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASED_COMMIT)
    parser.add_argument("--large", action="store_true", help=f"use {LARGE_CASE_COUNT:,} cases")
    options = parser.parse_args()
    measure_commands = measure_large_registry if options.large else measure_national_commands
    print(f"| Simulated | CPU s | GB | CPU s at {options.commit} | GB | Ratio of CPU |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        versions = [
            Version(ROOT, directory / "current"),
            Version(extract_commit(options.commit, directory), directory / "earlier"),
        ]
        for version in versions:
            compileall.compile_dir(version.code_directory / "monitoring", quiet=1)
        for label, (current, earlier) in measure_commands(versions, directory):
            cells = " | ".join(
                f"{usage.cpu_seconds:.1f} | {usage.peak_gigabytes:.2f}"
                for usage in (current, earlier)
            )
            ratio = current.cpu_seconds / earlier.cpu_seconds
            print(f"| {label} | {cells} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
