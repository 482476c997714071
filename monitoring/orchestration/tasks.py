"""The DAGs' tasks: each opens its workspace and calls a step of the pipeline.

The DAG processor imports this module, so the steps' code is imported only inside a task. A task
with an outlet skips when nothing has changed, and then emits no asset event. A task's id is its
function's name, or the name of its step in `pipeline.steps`.
"""

import logging
import os
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from monitoring.orchestration import approval, context, housekeeping
from monitoring.orchestration.dag_defaults import (
    BACKLOG_ASSET,
    BREACHES_ASSET,
    CASES_ASSET,
    RESULTS_ASSET,
)
from monitoring.orchestration.error_redaction import redact_exceptions
from monitoring.pipeline.steps import PublishStep, RunStep

if TYPE_CHECKING:
    from monitoring.pipeline.post_run import PostRunSteps

logger = logging.getLogger(__name__)

INBOX_POLL_MINUTES = 10  # how long one ingest run polls an empty inbox

SerializedWork = dict[str, Any]


@task(outlets=[CASES_ASSET])
@redact_exceptions
def take_files() -> None:
    from monitoring.alerts import health
    from monitoring.outliers.reminders import send_reminders
    from monitoring.pipeline import ingest
    from monitoring.pipeline.source_polling import list_due_sources

    # Reopen the workspace on each iteration, so that edits to its settings take effect.
    for _ in range(INBOX_POLL_MINUTES):
        store = context.open_task_store()
        health.record_heartbeat(store)
        if list_due_sources(store.workspace) or ingest.wait_for_new_data(store, timeout_seconds=60):
            break
    store = context.open_task_store()
    send_reminders(store)
    ingest.ingest_inbox(
        store,
        context.get_as_of_date(),
        source_names=list_due_sources(store.workspace),
        get_connection=context.get_source_credentials,
    )
    _skip_task_unless(ingest.needs_monitoring(store), "Nothing new.")


@task
@redact_exceptions
def plan() -> list[str]:
    """Return the model names, and push the planned work as the XCom `work`.

    Airflow can map only over a task's return value.
    """
    from monitoring.pipeline import planning

    run_plan = planning.plan_runs(context.open_task_store(), context.get_as_of_date())
    for notice in run_plan.notices:
        logger.info("%s", notice)
    if run_plan.work is None:
        raise AirflowSkipException("Up to date.")
    get_current_context()["ti"].xcom_push("work", run_plan.work.model_dump(mode="json"))
    return run_plan.work.model_names


def build_run_task(step: RunStep, models: XComArg) -> XComArg:
    """Add the task for `step` to the current DAG. `models` is the output of `plan`."""

    @task(task_id=step.name)
    @redact_exceptions
    def execute_step(work: SerializedWork, model: str | None = None) -> None:
        from monitoring.alerts import delivery
        from monitoring.pipeline.execution import RunExecutor
        from monitoring.pipeline.planning import WorkUnit

        executor = RunExecutor(context.open_task_store(), WorkUnit.model_validate(work))
        step.execute(executor, executor.work.model_names if model is None else [model])
        if step.queues_messages:
            delivery.deliver_messages(executor.store)

    work = models["work"]  # type: ignore[index]
    if step.is_per_model:
        return execute_step.partial(work=work).expand(model=models)
    # With no model yet, the upstream per-model tasks are skipped.
    return execute_step.override(trigger_rule="none_failed_min_one_success")(work)


@task(outlets=[BACKLOG_ASSET], trigger_rule="none_failed_min_one_success")
@redact_exceptions
def continue_catching_up() -> None:
    from monitoring.pipeline import backlog

    _skip_task_unless(backlog.can_continue(context.open_task_store()), "Caught up.")


@task(outlets=[BREACHES_ASSET], trigger_rule="none_failed")
@redact_exceptions
def request_retraining() -> None:
    from monitoring.pipeline import backlog

    _skip_task_unless(
        backlog.get_models_to_retrain(context.open_task_store()), "No model needs a look."
    )


@task(outlets=[RESULTS_ASSET], trigger_rule="none_failed")
@redact_exceptions
def request_reports(*, after_retraining: bool = False) -> None:
    from monitoring.pipeline import backlog

    store = context.open_task_store()
    _skip_task_unless(
        after_retraining or not backlog.get_models_to_retrain(store), "Retraining comes first."
    )
    _skip_task_unless(backlog.needs_publishing(store), "The reports are up to date.")


def build_publish_task(step: PublishStep) -> XComArg:
    """Add the task for `step` to the current DAG."""

    @task(task_id=step.name, trigger_rule="all_done")  # the reports do not depend on drift
    @redact_exceptions
    def execute_step() -> None:
        step.execute(_build_post_run())

    return execute_step()


@task
@redact_exceptions
def models_due() -> list[str]:
    from monitoring.pipeline import backlog

    return backlog.get_models_to_retrain(context.open_task_store())


@task
@redact_exceptions
def retrain(model: str) -> dict[str, Any]:
    from monitoring.pipeline import backlog

    post_run = _build_post_run()
    decision = post_run.retrain_model(model)
    is_new = backlog.is_new_candidate(post_run.store, decision)
    return {"model": model, "version": decision.candidate if is_new else None}


@task
@redact_exceptions
def approve(model: str, version: int | None) -> None:
    if version is None:
        raise AirflowSkipException("There is no new candidate.")
    dag_run_id = get_current_context()["run_id"]
    if not approval.claim_request(context.open_task_workspace(), model, version, dag_run_id):
        raise AirflowSkipException("Another DAG run has requested this approval.")
    approval.request_and_apply_decision(model, version)


@task
@redact_exceptions
def rotate_logs() -> None:
    housekeeping.rotate_logs(context.open_task_workspace().root / "airflow" / "logs")


@task
@redact_exceptions
def clean_metadata() -> None:
    database_url = os.environ.get(housekeeping.DATABASE_URL_VARIABLE, "")
    _skip_task_unless(database_url, f"{housekeeping.DATABASE_URL_VARIABLE} is not set.")
    housekeeping.clean_metadata(database_url)


def _build_post_run() -> PostRunSteps:
    from monitoring.pipeline import backlog
    from monitoring.pipeline.post_run import PostRunSteps

    store = context.open_task_store()
    with store.begin_read() as db:
        run = backlog.get_finished_run(db)
    if run is None:
        raise AirflowSkipException("A later run is under way, and will ask again.")
    return PostRunSteps(store, run)


def _skip_task_unless(condition: object, reason: str) -> None:
    if not condition:
        raise AirflowSkipException(reason)
