"""Compares a national replay with NannyML and Evidently, run in a separate virtualenv."""

import sys
import tempfile
from pathlib import Path

from benchmarks.histories import AUDIT_OPTIONS, MONITOR_FROM, write_history
from benchmarks.processes import measure_process, measure_riskwatch

BENCHMARKS_DIRECTORY = Path(__file__).parent
PEERS_VENV = BENCHMARKS_DIRECTORY.parent / ".venv-peers"
NO_TELEMETRY = {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1", "PYTHONWARNINGS": "ignore"}
CASE_COUNT, HOSPITAL_COUNT, MONTH_COUNT = 147_000, 42, 36
EVIDENTLY_SAMPLE_SIZE = 12


def ensure_peers_python() -> Path:
    """Return the peers' Python interpreter, creating its virtual environment on first use."""
    python, installed_marker = PEERS_VENV / "bin" / "python", PEERS_VENV / "installed"
    if not installed_marker.exists():
        measure_process(sys.executable, "-m", "venv", PEERS_VENV)
        measure_process(python, "-m", "pip", "install", "uv")
        # pip would refuse NannyML, which declares an upper bound of Python 3.12.
        requirements = ("--requirements", BENCHMARKS_DIRECTORY / "peers.txt")
        measure_process(python, "-m", "uv", "pip", "install", "--compile-bytecode", *requirements)
        installed_marker.touch()
    return python


def main() -> None:
    python = ensure_peers_python()
    with tempfile.TemporaryDirectory() as temporary_directory:
        history_path = Path(temporary_directory, "history.csv")
        write_history(history_path, CASE_COUNT, HOSPITAL_COUNT, seed=11)
        # The first of these may compile numba's kernels, which happens once for an installation.
        audits = [
            measure_riskwatch(
                "audit",
                history_path,
                "-w",
                Path(temporary_directory, name),
                *AUDIT_OPTIONS,
                "--no-reports",
            )
            for name in "abc"
        ]
        riskwatch_seconds = sorted(audits)[1].cpu_seconds
        alerts = measure_riskwatch("export", "alerts", "-w", Path(temporary_directory, "a")).output
        script_directory = BENCHMARKS_DIRECTORY / "peer_scripts"
        arguments = (history_path, MONITOR_FROM)
        nannyml = measure_process(
            python, script_directory / "nannyml_replay.py", *arguments, environment=NO_TELEMETRY
        )
        evidently = measure_process(
            python,
            script_directory / "evidently_replay.py",
            *arguments,
            EVIDENTLY_SAMPLE_SIZE,
            environment=NO_TELEMETRY,
        )
    hospital_month_count, seconds_per_month = map(float, evidently.output.split()[-2:])
    alert_count = int(nannyml.output.split()[-1])
    print(
        f"| {CASE_COUNT:,} simulated cases, {MONTH_COUNT} months, "
        "no fault | CPU seconds | Ratio | Alarms |"
    )
    print("|---|---:|---:|---:|")
    print(
        f"| `riskwatch audit --no-reports` | {riskwatch_seconds:.1f} | 1 | "
        f"{alerts.count(',alarm,')} |"
    )
    print(
        f"| NannyML | {nannyml.cpu_seconds:.0f} | {nannyml.cpu_seconds / riskwatch_seconds:.1f} | "
        f"{alert_count:,} |"
    )
    extrapolation_note = (
        f"{seconds_per_month:.2f} s × {hospital_month_count:,.0f} hospital-months, "
        f"from {EVIDENTLY_SAMPLE_SIZE} of them"
    )
    print(
        f"| Evidently ({extrapolation_note}) | {hospital_month_count * seconds_per_month:,.0f} | "
        f"{hospital_month_count * seconds_per_month / riskwatch_seconds:.0f} | |"
    )


if __name__ == "__main__":
    main()
