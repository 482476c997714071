"""### Housekeeping

Rotates the logs in the workspace's `airflow/logs`, and deletes Airflow's logs and history after 45
days. History is deleted only under `riskwatch up` and Compose, where Airflow is Riskwatch's own.
"""

from airflow.sdk import CronTriggerTimetable, dag

from monitoring.orchestration import tasks
from monitoring.orchestration.dag_defaults import DAG_DEFAULTS

DAILY_TIMETABLE = CronTriggerTimetable("0 3 * * *", timezone="UTC")


@dag(schedule=DAILY_TIMETABLE, max_active_runs=1, doc_md=__doc__, **DAG_DEFAULTS)
def riskwatch_housekeeping() -> None:
    tasks.rotate_logs()
    tasks.clean_metadata()


riskwatch_housekeeping()
