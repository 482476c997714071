"""Opens a `system` incident on a timeout or a task's final failure, until its next success."""

from airflow.sdk import BaseNotifier, Context
from airflow.sdk.exceptions import AirflowTaskTimeout

from monitoring.orchestration.context import open_task_store


class FailureNotifier(BaseNotifier):
    def notify(self, context: Context) -> None:
        from monitoring.alerts import health

        health.report_task_failure(open_task_store(), _get_task_name(context))


class TaskTimeoutNotifier(FailureNotifier):
    """Reports a task's first timeout, because its retries could take hours more."""

    def notify(self, context: Context) -> None:
        if isinstance(context.get("exception"), AirflowTaskTimeout):
            super().notify(context)


class DagTimeoutNotifier(BaseNotifier):
    """Reports a DAG run's timeout, in which Airflow skips its tasks instead of failing them."""

    def notify(self, context: Context) -> None:
        from monitoring.alerts import health

        if context.get("reason") == "timed_out":
            health.report_task_failure(open_task_store(), context["dag"].dag_id)


class RecoveryNotifier(BaseNotifier):
    def notify(self, context: Context) -> None:
        from monitoring.alerts import health

        store = open_task_store()
        for name in (_get_task_name(context), context["task_instance"].dag_id):
            health.clear_task_failure(store, name)


def _get_task_name(context: Context) -> str:
    """Return the task's name with its map index, so each model's failure clears separately."""
    task_instance = context["task_instance"]
    is_mapped = task_instance.map_index is not None and task_instance.map_index >= 0
    return f"{task_instance.dag_id}.{task_instance.task_id}" + (
        f"[{task_instance.map_index}]" if is_mapped else ""
    )
