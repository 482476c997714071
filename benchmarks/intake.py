"""Resource usage of `ingest` and `export cases`, on simulated NACSA files and oversized files."""

import argparse
import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import xlsxwriter

from benchmarks.processes import ProcessUsage, measure_process, measure_riskwatch

NATIONAL_ROW_COUNT = 227_087
MEMORY_CAP_KB = 1_000_000


def print_usage_row(label: str, usage: ProcessUsage) -> None:
    print(
        f"| {label} | {usage.cpu_seconds:.1f} | {usage.wall_seconds:.1f} | "
        f"{usage.peak_gigabytes:.2f} |",
        flush=True,
    )


def measure_ingest(
    label: str, input_path: Path, workspace: Path, expected_output: str
) -> ProcessUsage:
    if not workspace.exists():
        measure_riskwatch("init", "--profile", "nacsa", "-w", workspace)
    usage = measure_riskwatch("ingest", input_path, "-w", workspace)
    assert expected_output in usage.output, usage.output
    print_usage_row(label, usage)
    return usage


def measure_export(label: str, workspace: Path) -> None:
    command = (sys.executable, "-m", "monitoring", "export", "cases", "-w", workspace)
    print_usage_row(label, measure_process("sh", "-c", '"$@" > /dev/null', "sh", *command))


def generate_oversized_files(directory: Path) -> Iterator[tuple[str, str, Path]]:
    path = directory / "too-large"
    with path.open("wb") as file:
        file.truncate(5 * 10**9)
    yield "a file of 5 GB", "file_megabytes", path
    path.write_bytes(gzip.compress(b"a,b,c\n" * 10**6) * 100)
    yield "100 million rows, gzipped", "rows", path
    path.write_bytes(gzip.compress((b"a," + b"b" * 9997 + b"\n") * 1000) * 1000)
    yield "10 GB, gzipped", "unpacked_megabytes", path
    path.write_text((",".join(f"c{n}" for n in range(50_000)) + "\n") * 20)
    yield "50,000 columns", "columns", path
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(1_000_000, 1500, "b")
    yield "a sheet that spans 1.5 billion cells", "cells", path


def measure_rejections(directory: Path, workspace: Path) -> None:
    memory_limited_script = f'ulimit -d {MEMORY_CAP_KB}; "$@"; test $? = 1'
    for description, limit, path in generate_oversized_files(directory):
        command = (sys.executable, "-m", "monitoring", "ingest", path, "-w", workspace)
        usage = measure_process("sh", "-c", memory_limited_script, "sh", *command)
        assert f"intake.limits.{limit}" in usage.output, usage.output
        print_usage_row(f"Refusing {description}", usage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the tenfold registry")
    quick = parser.parse_args().quick
    print("| Work | CPU seconds | Wall seconds | Peak GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        history_path = directory / "all.csv"
        month_directory = directory / "april"
        workspace = directory / "national"
        measure_riskwatch("simulate", history_path)
        baseline_usage = measure_ingest(
            f"{NATIONAL_ROW_COUNT:,} rows", history_path, workspace, f"{NATIONAL_ROW_COUNT:,} new"
        )
        april_options = ("--start", "2019-04-01", "--end", "2019-04-30", "--seed", 1)
        measure_riskwatch("simulate", month_directory, "--split", *april_options)
        measure_ingest("A further month, as 42 files", month_directory, workspace, "Batch 43,")
        with history_path.open("a") as file:
            file.write("\n")
        measure_ingest(
            "The same rows, saved again",
            history_path,
            workspace,
            f"{NATIONAL_ROW_COUNT:,} already stored",
        )
        measure_rejections(directory, workspace)
        if not quick:
            row_count = 10 * NATIONAL_ROW_COUNT
            measure_riskwatch(
                "simulate",
                history_path,
                "--overwrite",
                "--operations",
                row_count,
                "--hospitals",
                420,
            )
            tenfold_usage = measure_ingest(
                f"{row_count:,} rows", history_path, directory / "tenfold", f"{row_count:,} new"
            )
            measure_export(f"`export cases`, {row_count:,} rows", directory / "tenfold")
            print(
                "\nTen times the rows took "
                f"{tenfold_usage.cpu_seconds / baseline_usage.cpu_seconds:.1f} times the CPU time."
            )


if __name__ == "__main__":
    main()
