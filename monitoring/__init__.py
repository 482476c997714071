"""Riskwatch: a monitor for cardiac-surgery risk models and hospital outcomes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitoring.api import WorkspaceReader

# Disable third-party telemetry. The libraries read these variables on import, so set them first.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["GX_ANALYTICS_ENABLED"] = "false"


def open_workspace(path: Path | str) -> WorkspaceReader:
    """Open the workspace in the directory `path`, to read its results."""
    from monitoring.api import WorkspaceReader

    return WorkspaceReader(path)
