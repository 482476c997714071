"""Executes the steps that `steps` declares, in one process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from monitoring.alerts import delivery, health
from monitoring.domain.batch_results import BatchResult
from monitoring.domain.locks import LockTimeoutError, hold_lock
from monitoring.domain.progress import ProgressCallback, ignore_progress
from monitoring.outliers.reminders import send_reminders
from monitoring.pipeline import backlog, ingest, planning, preconditions
from monitoring.pipeline.execution import RunExecutor
from monitoring.pipeline.post_run import PostRunSteps
from monitoring.pipeline.step_logging import log_step
from monitoring.pipeline.steps import PUBLISH_STEPS, RUN_STEPS
from monitoring.pipeline.timeouts import estimate_step_timeout
from monitoring.store import runs
from monitoring.store.database import Store
from monitoring.store.models import RetrainingDecision
from monitoring.store.runs import Run

RUN_TASK_NAME = "riskwatch run"


@dataclass
class PipelineSummary:
    batch_results: list[BatchResult] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # the runs that this call added
    notices: list[str] = field(default_factory=list)
    decisions: list[RetrainingDecision] = field(default_factory=list)
    edition_directory: Path | None = None
    messages: delivery.DeliverySummary | None = None


def run_pipeline(
    store: Store,
    as_of: date | None = None,
    *,
    live: bool = True,
    reports: bool = True,
    progress: ProgressCallback = ignore_progress,
) -> PipelineSummary:
    """Ingest from the inbox and the sources, and run all pending steps.

    If `live` is false, the runs are a replay and send no notifications.
    """
    with _hold_run_lock(store):
        preconditions.check_as_of_date(store, as_of)
        restatement = planning.apply_configuration_edits(store, as_of)
        summary = PipelineSummary([restatement] if restatement else [])
        summary.batch_results += ingest.ingest_inbox(
            store, as_of, progress, source_names=store.workspace.settings.sources
        )
        with store.begin_read() as db:
            previous_run = runs.get_latest_run(db)
        post_run_steps = _execute_pending_runs(store, as_of, live, summary, progress)
        with store.begin_read() as db:
            summary.runs = runs.list_runs(db, previous_run.id if previous_run else 0)
        if live:  # deliver first, so that later steps cannot delay an alarm
            health.update_disk_incident(store)
            summary.messages = delivery.deliver_messages(store, skip_backoff=True)
            send_reminders(store)
        if post_run_steps:
            _retrain_due_models(post_run_steps, summary, progress)
            post_run_steps.publishes_drift_page = not live  # `riskwatch drift` writes it on demand
            summary.edition_directory = publish_run(
                post_run_steps, write_pages=reports, progress=progress
            )
    return summary


def publish_run(
    post_run_steps: PostRunSteps,
    *,
    write_pages: bool = True,
    progress: ProgressCallback = ignore_progress,
) -> Path | None:
    """Execute the publishing steps. Return the edition's directory if `write_pages` is true."""
    for step in PUBLISH_STEPS:
        step.execute(post_run_steps, write_pages=write_pages, progress=progress)
    return post_run_steps.publish_edition() if write_pages else None


@contextmanager
def _hold_run_lock(store: Store) -> Iterator[None]:
    """Hold the run lock. A lock timeout raises an alarm, since another process has hung."""
    timeout_seconds = estimate_step_timeout(store).total_seconds()
    try:
        with hold_lock(store.workspace.private_directory / "run.lock", timeout_seconds):
            yield
    except LockTimeoutError:
        health.report_task_failure(store, RUN_TASK_NAME)
        raise
    health.clear_task_failure(store, RUN_TASK_NAME)


def _execute_pending_runs(
    store: Store,
    as_of: date | None,
    live: bool,
    summary: PipelineSummary,
    progress: ProgressCallback,
) -> PostRunSteps | None:
    executor = None
    while True:
        with store.begin_read() as db:
            run = backlog.get_finished_run(db)
        run_executor = executor if executor and run in executor.work.runs else None
        post_run_steps = PostRunSteps(store, run, run_executor) if run else None
        if post_run_steps and store.workspace.settings.retraining.automatic_promotion:
            _retrain_due_models(post_run_steps, summary, progress)
        with log_step("plan"):
            plan = planning.plan_runs(store, as_of, live=live)
        summary.notices = plan.notices
        if plan.work is None:
            return post_run_steps
        executor = RunExecutor(store, plan.work, plan.revisions)
        for step in RUN_STEPS:
            step.execute(executor, plan.work.model_names, progress)


def _retrain_due_models(
    post_run_steps: PostRunSteps, summary: PipelineSummary, progress: ProgressCallback
) -> None:
    with post_run_steps.store.begin_read() as db:
        due_models = backlog.get_undecided_models(db)
    summary.decisions += map(post_run_steps.retrain_model, progress(due_models, "Retraining"))
