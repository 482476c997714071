"""### Ingest

Watches the workspace's inbox and polls its sources, validates and stores what is new, and wakes
`riskwatch_monitor` when there are new batches. Each minute it also retries undelivered messages,
and records the scheduler's heartbeat. A skipped run found nothing new.
"""

from airflow.sdk import dag

from monitoring.orchestration import tasks
from monitoring.orchestration.dag_defaults import DAG_DEFAULTS


@dag(schedule="@continuous", max_active_runs=1, doc_md=__doc__, **DAG_DEFAULTS)
def riskwatch_ingest() -> None:
    tasks.take_files()


riskwatch_ingest()
