"""The steps after a finished run: drift, reports and retraining. They share its cohort."""

import logging
from functools import cached_property
from pathlib import Path

import pandas as pd

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort
from monitoring.domain.files import write_atomically
from monitoring.domain.locks import hold_lock
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.pipeline import backlog, drift, history
from monitoring.pipeline.execution import RunExecutor
from monitoring.pipeline.reporting_delay import ReceiptHistory
from monitoring.pipeline.step_logging import log_step
from monitoring.reports import editions
from monitoring.retraining import executor
from monitoring.store.database import Store
from monitoring.store.drift import list_hospitals
from monitoring.store.models import RetrainingDecision
from monitoring.store.runs import Run
from monitoring.surveillance.drift.page import render_drift_page

logger = logging.getLogger(__name__)


class PostRunSteps:
    def __init__(self, store: Store, run: Run, run_executor: RunExecutor | None = None) -> None:
        """If `run_executor` executed `run`, the cases that it loaded are reused."""
        self.store, self.run, self.run_executor = store, run, run_executor
        self.publishes_drift_page = True  # the national page, whose library takes seconds to import

    @cached_property
    def cohort(self) -> Cohort:
        if self.run_executor:
            with self.store.begin_read() as db:
                receipts = ReceiptHistory.from_database(db, self.run)
            return self.run_executor.history.build_cohort(self.run.as_of, receipts=receipts)
        return history.load_run_cohort(self.store, self.run)

    @cached_property
    def reference_cases(self) -> pd.DataFrame:
        reference_history = (
            self.run_executor.reference_history
            if self.run_executor
            else drift.load_reference_history(self.store, self.run)
        )
        return reference_history.build_cohort(self.run.as_of, None).cases

    def measure_importance(self, progress: ProgressCallback = ignore_progress) -> None:
        hospitals = drift.list_hospitals_without_importance(self.store, self.run)
        for hospital in progress(hospitals, "Measuring importance"):
            drift.store_importance(
                self.store, self.run, self.cohort, self.reference_cases, hospital
            )

    def has_drift(self) -> bool:
        with self.store.begin_read() as db:
            return bool(list_hospitals(db, self.run.id))

    def write_drift_page(self, hospital: str = "") -> Path:
        """Return the path of Evidently's page for `hospital`, writing the page if necessary."""
        path = drift.get_page_path(self.store, self.run, hospital)
        # A page takes seconds and much memory, so concurrent requests take turns.
        with hold_lock(self.store.workspace.private_directory / "drift-page.lock"):
            if not path.exists():
                distances = drift.load_page_distances(self.store, self.run, hospital)
                html = render_drift_page(
                    self.cohort,
                    self.reference_cases,
                    distances,
                    hospital,
                    self.run.settings["seed"],
                )
                write_atomically(path, html.encode())
        return path

    def publish_edition(
        self, progress: ProgressCallback = ignore_progress, output_directory: Path | None = None
    ) -> Path:
        """Return the directory of the run's edition, publishing the edition if necessary.

        If `output_directory` is given, build a new copy there instead.
        """
        if output_directory:
            return editions.rebuild_edition(
                self.store, self.run, self.cohort, output_directory, progress
            )
        if stored_edition := editions.get_edition(self.store.workspace, self.run.id):
            return stored_edition.directory
        directory = editions.publish_edition(self.store, self.run, self.cohort, progress)
        logger.info("The edition of run %d is in %s", self.run.id, directory)
        return directory

    def retrain_model(self, model: str) -> RetrainingDecision:
        months = self.store.workspace.settings.retraining.months
        needs_longer_window = months > WINDOW_MONTHS
        cohort = (
            history.load_run_cohort(self.store, self.run, months)
            if needs_longer_window
            else self.cohort
        )
        with self.store.begin_read() as db:
            findings = backlog.get_open_findings(db)
        with log_step("retrain"):
            decision = executor.retrain_model(self.store, cohort, model, findings)
        logger.info("Retraining %s: %s", model, decision.summary)
        return decision
