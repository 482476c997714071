"""The assets that connect the DAGs, and their shared default arguments."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import Asset, Context

from monitoring.orchestration.context import open_task_store
from monitoring.orchestration.notifier import (
    DagTimeoutNotifier,
    FailureNotifier,
    RecoveryNotifier,
    TaskTimeoutNotifier,
)

CASES_ASSET = Asset("riskwatch_cases")  # some batches are not yet in any run
BACKLOG_ASSET = Asset("riskwatch_backlog")  # a paused catch-up can resume
BREACHES_ASSET = Asset("riskwatch_breaches")  # a model is due for retraining
RESULTS_ASSET = Asset("riskwatch_results")  # a run has no published edition

# Ends a DAG run whose tasks never start, which no task's timeout covers.
DAG_RUN_TIMEOUT = timedelta(days=2)


def set_task_timeout(context: Context) -> None:
    """Set the task's timeout from the size of the data, which is unknown when DAGs are parsed."""
    from monitoring.pipeline.timeouts import estimate_step_timeout

    context["ti"].task.execution_timeout = estimate_step_timeout(open_task_store())


DAG_DEFAULTS: dict[str, Any] = {
    "start_date": datetime(2024, 1, 1, tzinfo=UTC),
    "catchup": False,
    "is_paused_upon_creation": False,
    "tags": ["riskwatch"],
    "dagrun_timeout": DAG_RUN_TIMEOUT,
    "on_failure_callback": DagTimeoutNotifier(),
    "default_args": {
        "owner": "riskwatch",
        # Every step is idempotent, so retrying is always safe.
        "retries": 3,
        "retry_delay": timedelta(seconds=10),
        "retry_exponential_backoff": 4,
        "execution_timeout": timedelta(hours=1),
        "pre_execute": set_task_timeout,
        "on_retry_callback": TaskTimeoutNotifier(),
        "on_failure_callback": FailureNotifier(),
        "on_success_callback": RecoveryNotifier(),
        "on_skipped_callback": RecoveryNotifier(),
    },
}
