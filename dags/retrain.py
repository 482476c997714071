"""### Retrain

Looks at each model that has an alarm or a candidate. An update that proves itself runs in shadow,
and `approve` then waits under **Required Actions** with the comparison. The decision may be made
in the portal or with `riskwatch models approve` instead. The reports do not wait for it.
"""

from typing import Any

from airflow.sdk import dag

from monitoring.orchestration import tasks
from monitoring.orchestration.approval import APPROVAL_TIMEOUT
from monitoring.orchestration.dag_defaults import BREACHES_ASSET, DAG_DEFAULTS, DAG_RUN_TIMEOUT

DAG_OPTIONS: dict[str, Any] = DAG_DEFAULTS | {"dagrun_timeout": DAG_RUN_TIMEOUT + APPROVAL_TIMEOUT}


@dag(schedule=[BREACHES_ASSET], doc_md=__doc__, **DAG_OPTIONS)
def riskwatch_retrain() -> None:
    decisions = tasks.retrain.expand(model=tasks.models_due())
    tasks.approve.expand_kwargs(decisions)
    decisions >> tasks.request_reports.override(trigger_rule="all_done")(after_retraining=True)
    decisions >> tasks.continue_catching_up()


riskwatch_retrain()
