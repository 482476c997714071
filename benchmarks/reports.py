"""Report generation time and page size, as a function of the number of hospitals.

Pass workspace directories to time their latest editions instead. They are not modified.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import histories
from benchmarks.processes import measure_riskwatch

HOSPITAL_COUNTS, OPERATIONS_PER_HOSPITAL = (50, 100, 200), 150


def measure_report(label: str, workspace: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory, "edition")
        usage = measure_riskwatch("report", "--workspace", workspace, "--out", output_directory)
        page_sizes_kb = [
            page.stat().st_size / 1000 for page in output_directory.glob("hospitals/*/*.html")
        ]
        national_size_kb = (output_directory / "national.html").stat().st_size / 1000
        pdf_count = len(list(output_directory.rglob("*.pdf")))
    print(
        f"| {label} | {len(page_sizes_kb)} | {pdf_count} | {usage.cpu_seconds:.1f} | "
        f"{usage.wall_seconds:.1f} "
        f"| {usage.peak_gigabytes:.2f} | {national_size_kb:.0f} | {max(page_sizes_kb):.0f} |",
        flush=True,
    )


def measure_demo_report(directory: Path) -> None:
    measure_riskwatch("demo", "--workspace", directory / "demo", "--no-reports")
    measure_report("Simulated national demo", directory / "demo")


def measure_report_scaling(directory: Path) -> None:
    for hospital_count in HOSPITAL_COUNTS:
        history_path = directory / f"{hospital_count}.csv"
        workspace = directory / str(hospital_count)
        histories.write_history(
            history_path, hospital_count * OPERATIONS_PER_HOSPITAL, hospital_count, seed=0
        )
        measure_riskwatch(
            "audit",
            history_path,
            "--workspace",
            workspace,
            *histories.AUDIT_OPTIONS,
            "--no-reports",
        )
        measure_report(f"Simulated, {hospital_count * OPERATIONS_PER_HOSPITAL:,} cases", workspace)


def main() -> None:
    print(
        "| Workspace | Hospitals | PDFs | CPU s | Wall s | Memory, GB "
        "| National page, kB | Largest hospital page, kB |"
    )
    print("|---|" + "---:|" * 7)
    for workspace in map(Path, sys.argv[1:]):
        measure_report(workspace.name, workspace)
    if not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_demo_report(Path(temporary_directory))
            measure_report_scaling(Path(temporary_directory))


if __name__ == "__main__":
    main()
