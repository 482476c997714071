"""### Publish

Writes Evidently's national drift page, then the latest run's edition: the national report,
the public one, and one for each hospital. An edition appears whole or not at all.
"""

from airflow.sdk import chain, dag

from monitoring.orchestration import tasks
from monitoring.orchestration.dag_defaults import DAG_DEFAULTS, RESULTS_ASSET
from monitoring.pipeline.steps import PUBLISH_STEPS


@dag(schedule=[RESULTS_ASSET], max_active_runs=1, doc_md=__doc__, **DAG_DEFAULTS)
def riskwatch_publish() -> None:
    chain(*map(tasks.build_publish_task, PUBLISH_STEPS))


riskwatch_publish()
