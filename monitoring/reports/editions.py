"""Editions: the directory of reports for one run, which is created atomically.

An edition with an expiry marker is deleted when a later one of the same month is published.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.files import write_atomically
from monitoring.domain.locks import hold_lock
from monitoring.domain.months import get_last_day, get_month
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.domain.workspace import Workspace
from monitoring.reports.paths import NATIONAL_STEM, PUBLIC_STEM, get_hospital_stem
from monitoring.store import editions
from monitoring.store.database import Store
from monitoring.store.runs import Run

if TYPE_CHECKING:
    from monitoring.domain.cohort import Cohort

_DIRECTORY_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d)-run-(\d+)")
_TEMPORARY_PREFIX = ".edition-"
_EXPIRY_MARKER = ".expires"
_EXPIRY_NOTICE = b"A later edition of this month replaces this one. To keep it, delete this file.\n"


@dataclass(frozen=True, order=True)
class Edition:
    """The published reports of one run.

    File listings are keyed by path relative to `directory`, in the order HTML, PDF, XLSX, CSV.
    """

    run: int
    as_of: date
    directory: Path

    def is_superseded_by(self, run: Run) -> bool:
        """Return whether this edition expires when `run`'s is published."""
        return (
            self.run < run.id
            and get_month(self.as_of) == get_month(run.as_of)
            and (self.directory / _EXPIRY_MARKER).exists()
        )

    def list_national_files(self) -> dict[str, Path]:
        return self._list_files(NATIONAL_STEM)

    def list_public_files(self) -> dict[str, Path]:
        return self._list_files(PUBLIC_STEM)

    def list_hospital_files(self, code: str) -> dict[str, Path]:
        """Return every file that hospital `code` may access: none if it has no report."""
        return self._list_files(get_hospital_stem(code))

    def _list_files(self, stem: Path) -> dict[str, Path]:
        base_path = self.directory / stem
        report_paths = [base_path.with_suffix(suffix) for suffix in (".html", ".pdf", ".xlsx")]
        paths = [*report_paths, *sorted(base_path.parent.glob(f"{base_path.name}-*.csv"))]
        return {
            path.relative_to(self.directory).as_posix(): path for path in paths if path.is_file()
        }


def list_editions(workspace: Workspace) -> list[Edition]:
    """Return the editions in `workspace`, newest first."""
    matches = (
        (_DIRECTORY_PATTERN.fullmatch(path.name), path)
        for path in workspace.reports_directory.glob("*-run-*")
    )
    all_editions = [
        Edition(int(match[2]), date.fromisoformat(match[1]), path)
        for match, path in matches
        if match
    ]
    return sorted(all_editions, reverse=True)


def get_edition(workspace: Workspace, run_id: int) -> Edition | None:
    return next((edition for edition in list_editions(workspace) if edition.run == run_id), None)


def get_drift_directory(workspace: Workspace, run_id: int) -> Path:
    return workspace.reports_directory / "drift" / f"run-{run_id}"


def keep_edition(workspace: Workspace, run_id: int) -> None:
    """Make the edition of `run_id` permanent."""
    with hold_editions_lock(workspace):
        if (edition := get_edition(workspace, run_id)) is None:
            raise InputError(f"run {run_id} has no edition: publish it with `riskwatch report`")
        (edition.directory / _EXPIRY_MARKER).unlink(missing_ok=True)


def publish_edition(
    store: Store, run: Run, cohort: Cohort, progress: ProgressCallback = ignore_progress
) -> Path:
    """Build the edition of `run` unless it exists, and return its directory."""
    reports_directory = store.workspace.reports_directory
    edition_directory = reports_directory / f"{run.as_of}-run-{run.id}"
    with _translate_os_errors(reports_directory), hold_editions_lock(store.workspace):
        for stale_directory in reports_directory.glob(f"{_TEMPORARY_PREFIX}*"):
            shutil.rmtree(stale_directory)
        if not edition_directory.exists():
            plan = _get_edition_plan(store, run)
            with store.begin_write() as db:
                if editions.get_edition_plan(db, run.id) is None:
                    editions.add_edition(db, plan)
            with stage_directory(edition_directory) as staging_directory:
                _write_edition_files(store, run, cohort, plan, staging_directory, progress)
                if run.as_of != get_last_day(get_month(run.as_of)):
                    write_atomically(staging_directory / _EXPIRY_MARKER, _EXPIRY_NOTICE)
        _delete_superseded_editions(store.workspace, run)
    return edition_directory


def rebuild_edition(
    store: Store,
    run: Run,
    cohort: Cohort,
    output_directory: Path,
    progress: ProgressCallback = ignore_progress,
) -> Path:
    """Build the edition of `run` in `output_directory`, which must be new or empty.

    The published edition is not modified.
    """
    output_directory = output_directory.expanduser().resolve()
    with _translate_os_errors(output_directory):
        if output_directory.exists() and (
            not output_directory.is_dir() or any(output_directory.iterdir())
        ):
            raise InputError(f"{output_directory} is in use: name a new or empty directory")
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        plan = _get_edition_plan(store, run)
        with stage_directory(output_directory) as staging_directory:
            _write_edition_files(store, run, cohort, plan, staging_directory, progress)
    return output_directory


@contextmanager
def hold_editions_lock(workspace: Workspace) -> Iterator[None]:
    workspace.reports_directory.mkdir(mode=0o700, exist_ok=True)
    with hold_lock(workspace.reports_directory / ".editions.lock"):
        yield


def _delete_superseded_editions(workspace: Workspace, run: Run) -> None:
    for next_edition, edition in pairwise(list_editions(workspace)):
        if edition.is_superseded_by(run):
            # A run between two editions can have drift pages, if the next run overtook it.
            for run_id in range(edition.run, next_edition.run):
                shutil.rmtree(get_drift_directory(workspace, run_id), ignore_errors=True)
            # Rename first, so that an interruption leaves no partial edition.
            expired_directory = edition.directory.with_name(f"{_TEMPORARY_PREFIX}{edition.run}")
            shutil.rmtree(edition.directory.rename(expired_directory))


def _get_edition_plan(store: Store, run: Run) -> editions.EditionPlan:
    # Restatements are counted from an edition that is kept, so the kept ones omit none.
    earlier_run_ids = [
        edition.run
        for edition in list_editions(store.workspace)
        if edition.run < run.id and not edition.is_superseded_by(run)
    ]
    min_count = store.workspace.settings.reports.smallest_public_count
    with store.begin_read() as db:
        stored_plan = editions.get_edition_plan(db, run.id)
    return stored_plan or editions.EditionPlan(
        run.id, max(earlier_run_ids, default=None), min_count
    )


def _write_edition_files(
    store: Store,
    run: Run,
    cohort: Cohort,
    plan: editions.EditionPlan,
    output_directory: Path,
    progress: ProgressCallback,
) -> None:
    from monitoring.reports.rendering import render_edition_files
    from monitoring.reports.report_data import ReportData

    for path, content in render_edition_files(ReportData(store, run, cohort, plan), progress):
        write_atomically(output_directory / path, content)


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory, and rename it to `output_directory` on success."""
    with TemporaryDirectory(
        dir=output_directory.parent, prefix=_TEMPORARY_PREFIX
    ) as temporary_directory:
        staging_directory = Path(temporary_directory, "edition")
        staging_directory.mkdir(mode=0o700)
        yield staging_directory
        staging_directory.replace(output_directory)


@contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(
            f"cannot write reports in {directory}: {error.strerror}. Fix that, and run this again"
        ) from None
