"""Executes planned runs: score, detect, measure. Each step may run in its own process."""

from functools import cached_property

import pandas as pd

from monitoring.alerts import incidents
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.pipeline import backlog, history, metric_updates
from monitoring.pipeline.drift import load_reference_history
from monitoring.pipeline.history import CaseHistory
from monitoring.pipeline.model_failures import score_or_report_failure
from monitoring.pipeline.planning import WorkUnit
from monitoring.pipeline.reporting_delay import ReceiptHistory
from monitoring.registry import scoring
from monitoring.store import alerts, drift, models, outcome_series, results, runs, surgeons
from monitoring.store.database import Store
from monitoring.store.runs import Run
from monitoring.store.tables import Db
from monitoring.surveillance.assessment import Surveillance
from monitoring.surveillance.drift.estimates import estimate_pending_performance
from monitoring.surveillance.drift.tracker import DriftTracker
from monitoring.surveillance.surgeons.standings import collect_surgeon_results


class RunExecutor:
    def __init__(self, store: Store, work: WorkUnit, revisions: pd.DataFrame | None = None) -> None:
        self.store, self.work = store, work
        if revisions is None:
            revisions = history.load_revisions(
                store, work.since, work.last_run.as_of, work.last_run.last_batch
            )
        self.revisions = revisions

    @cached_property
    def history(self) -> CaseHistory:
        """The cases with their stored predictions. Access it only after scoring."""
        last_run = self.work.last_run
        deployed_models = scoring.load_deployed_models(
            self.store, self.revisions, last_run.as_of, last_run.last_model_event
        )
        return CaseHistory(
            self.store.workspace.dictionary, last_run.monitor_from, self.revisions, deployed_models
        )

    @cached_property
    def reference_history(self) -> CaseHistory:
        return load_reference_history(self.store, self.work.last_run, self.revisions)

    def score_model(self, model: str) -> None:
        score_or_report_failure(self.store, model, self.revisions, self.work.last_run.as_of)

    def detect_incidents(self, progress: ProgressCallback = ignore_progress) -> None:
        """Store each run with its results and incidents. Stop early if the plan becomes stale."""
        surveillance = Surveillance(self.store.workspace.settings)
        with self.store.begin_read() as db:
            remaining_runs = self.work.runs[len(self._get_stored_runs(db)) :]
        drift_tracker = DriftTracker()
        for run in progress(remaining_runs, "Monitoring month by month"):
            with self.store.begin_read() as db:
                if not self._is_next_run(db, run):
                    return
                restarts = alerts.get_restart_dates(db)
                open_findings = [
                    incident.finding for incident in alerts.list_incidents(db, open_only=True)
                ]
                receipts = ReceiptHistory.from_database(db, run)
            cohort = self.history.build_cohort(run.as_of, receipts=receipts)
            reference = self.reference_history.build_cohort(run.as_of, None).cases
            drift_result = drift_tracker.measure_drift(cohort, reference)
            estimates = estimate_pending_performance(cohort)
            assessment = surveillance.assess_cohort(cohort, restarts, open_findings, drift_result)
            series_by_outcome = assessment.build_series()
            surgeon_results = collect_surgeon_results(assessment.surgeon_standings)
            with self.store.begin_write() as db:
                if self._is_next_run(db, run):
                    runs.add_run(db, run)
                    results.add_standings(db, run.id, assessment.standings)
                    outcome_series.add_series(db, run.id, series_by_outcome)
                    surgeons.add_results(db, run.id, *surgeon_results)
                    if drift_result:
                        drift.add_drift(db, run.id, drift_result)
                    drift.add_estimates(db, run.id, estimates)
                    incidents.record_findings(
                        db,
                        self.store.workspace,
                        run,
                        assessment.findings,
                        assessment.incident_notes,
                    )

    def measure_model(self, model: str, progress: ProgressCallback = ignore_progress) -> None:
        with self.store.begin_read() as db:
            stored_runs = self._get_stored_runs(db)
        if stored_runs:
            metric_updates.store_run_metrics(
                self.store, self.history, model, stored_runs, self.work.since, progress
            )

    def _get_stored_runs(self, db: Db) -> list[Run]:
        return [run for run in self.work.runs if runs.get_run(db, run.id) == run]

    def _is_next_run(self, db: Db, run: Run) -> bool:
        """Return whether `run` can be stored next.

        It cannot if another process stored it, a model changed since planning, or an automatic
        promotion is pending.
        """
        return (
            incidents.get_next_run_id(db) == run.id
            and models.get_last_event_id(db) == run.last_model_event
            and not backlog.is_promotion_pending(self.store, db)
        )
