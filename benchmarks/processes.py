"""Measures the CPU time, wall time and peak memory of a complete process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from typing import NamedTuple

RSS_PER_GIGABYTE = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # bytes, or else KiB


class ProcessUsage(NamedTuple):
    cpu_seconds: float  # user and system seconds, of all its threads and children
    wall_seconds: float
    peak_gigabytes: float  # peak memory
    output: str


def measure_process(*command: object, environment: Mapping[str, str] | None = None) -> ProcessUsage:
    # A child inherits its parent's peak RSS, so start the command from a small intermediate
    # process.
    with tempfile.TemporaryFile("w+") as output_file:
        timer_process = subprocess.run(
            [sys.executable, __file__, *map(str, command)],
            stdout=subprocess.PIPE,
            stderr=output_file,
            env=os.environ | dict(environment or {}),
            check=False,
        )
        output_file.seek(0)
        output_text = output_file.read()
    if timer_process.returncode:
        raise RuntimeError(f"{command} failed:\n{output_text[-3000:]}")
    cpu_seconds, wall_seconds, peak_gigabytes = map(float, timer_process.stdout.split())
    return ProcessUsage(cpu_seconds, wall_seconds, peak_gigabytes, output_text)


def measure_riskwatch(
    *arguments: object, environment: Mapping[str, str] | None = None
) -> ProcessUsage:
    return measure_process(sys.executable, "-m", "monitoring", *arguments, environment=environment)


if __name__ == "__main__":
    start_time = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    cpu_seconds, wall_seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - start_time
    print(cpu_seconds, wall_seconds, usage.ru_maxrss / RSS_PER_GIGABYTE)
    sys.exit(bool(status))
