"""Runs a workspace on a small tmpfs until it succeeds.

Each attempt has the next given number of free bytes. The state after each attempt is copied beside
the workspace. Requires permission to mount.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.deployment import fault_injection
from tests.simulated_audit import END_DATE


def main(source_workspace, free_byte_counts):
    mount_point = source_workspace.with_name("disk")
    output_path = source_workspace.with_name("output")
    mount_point.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "tmpfs", mount_point], check=True)
    workspace = shutil.copytree(source_workspace, mount_point / "audit")
    filler_file = mount_point / "filler"
    for attempt_index, free_bytes in enumerate(free_byte_counts):
        filler_file.unlink(missing_ok=True)
        filler_file.write_bytes(bytes(shutil.disk_usage(mount_point).free - free_bytes))
        exit_status = fault_injection.run_cli(
            ["run", "--workspace", workspace, "--as-of", END_DATE], output_path
        )
        shutil.copy(
            output_path,
            shutil.copytree(workspace, source_workspace.with_name(f"attempt-{attempt_index:02}")),
        )
        if exit_status == 0:
            return
    sys.exit(output_path.read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), map(int, sys.argv[2:]))
