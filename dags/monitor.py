"""### Monitor

Catches up every month end that is due: scores the cases, runs the monitors, records and sends
alerts, and computes the metrics. Scoring and metrics are spread over workers by model, and so by
outcome. Runs when there are new cases, and daily so that no month end is missed.
"""

from airflow.sdk import AssetOrTimeSchedule, CronTriggerTimetable, chain, dag

from monitoring.orchestration import tasks
from monitoring.orchestration.dag_defaults import BACKLOG_ASSET, CASES_ASSET, DAG_DEFAULTS
from monitoring.pipeline.steps import RUN_STEPS

DAILY_TIMETABLE = CronTriggerTimetable("0 5 * * *", timezone="UTC")


@dag(
    schedule=AssetOrTimeSchedule(timetable=DAILY_TIMETABLE, assets=CASES_ASSET | BACKLOG_ASSET),
    max_active_runs=1,
    doc_md=__doc__,
    **DAG_DEFAULTS,
)
def riskwatch_monitor() -> None:
    models = tasks.plan()
    run_tasks = [tasks.build_run_task(step, models) for step in RUN_STEPS]
    chain(*run_tasks)
    for request_task in (
        tasks.continue_catching_up,
        tasks.request_retraining,
        tasks.request_reports,
    ):
        run_tasks >> request_task()


riskwatch_monitor()
