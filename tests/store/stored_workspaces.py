"""Adds this release's backup to stored/: `python -m tests.store.stored_workspaces`.

This release's exports of that workspace are stored beside the backup.
"""

import tempfile
import zipfile
from datetime import date
from importlib.metadata import version
from pathlib import Path

from monitoring.alerts.user_actions import apply_incident_action
from monitoring.cli.common import open_store
from monitoring.store.alerts import IncidentAction
from monitoring.store.users import Role, User
from monitoring.web import accounts
from tests import simulated_audit
from tests.commands import RESULT_TABLES, run_cli
from tests.incident_factories import list_incidents

STORED_DIRECTORY = Path(__file__).with_name("stored")
END_DATE = date(2017, 11, 30)
USER, PASSWORD = "operator", "a stored password"


def main():
    backup_path, exports_path = (
        STORED_DIRECTORY / version("riskwatch") / name for name in ("backup.zip", "exports.zip")
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = simulated_audit.create_workspace(Path(temporary_directory))
        settings_path = directory / "riskwatch.toml"
        settings_path.write_text(f"{settings_path.read_text()}intake.keep_files_days = 0\n")
        simulated_audit.submit_cases(directory, END_DATE)
        for _ in range(2):  # the second run deletes the received file
            run_cli("run", "-w", directory, "--as-of", END_DATE, "--no-reports")
        run_cli("models", "approve", "xgboost", "--by", USER, "-w", directory)
        store = open_store(directory)
        accounts.add_user(store, User(USER, Role.OPERATOR, ""), PASSWORD, USER)
        apply_incident_action(
            store,
            list_incidents(store)[0].id,
            IncidentAction.ACKNOWLEDGED,
            USER,
            "Looking into it.",
        )

        backup_path.parent.mkdir(parents=True, exist_ok=True)
        run_cli("backup", backup_path, "-w", directory)
        with zipfile.ZipFile(exports_path, "x", zipfile.ZIP_LZMA) as archive:
            for table in RESULT_TABLES:
                archive.writestr(f"{table}.csv", run_cli("export", table, "-w", directory).stdout)


if __name__ == "__main__":
    main()
