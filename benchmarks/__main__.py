"""Run the named benchmarks, or all. Each prints its tables for docs/figures.md."""

import argparse
import os
import subprocess
import sys

from benchmarks.peers import ensure_peers_python

SPEED_BENCHMARKS = (
    "peers",
    "release",
    "bootstrap",
    "growth",
    "disk",
    "commands",
    "intake",
    "reports",
    "portal",
    "simulator",
)
ACCURACY_BENCHMARKS = (
    "analysis",
    "alarms",
    "untidy",
    "early_evidence",
    "data_faults",
    "retraining",
    "studies",
    "soak",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "names", nargs="*", help=f"any of {', '.join(SPEED_BENCHMARKS + ACCURACY_BENCHMARKS)}"
)
names = parser.parse_args().names or SPEED_BENCHMARKS + ACCURACY_BENCHMARKS
if "bootstrap" in names:
    os.environ["RISKWATCH_PEERS_PYTHON"] = str(ensure_peers_python())
for name in names:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
