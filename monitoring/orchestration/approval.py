"""Requests approval of a candidate model through Airflow's human-in-the-loop input."""

from datetime import timedelta
from typing import TYPE_CHECKING

from airflow.providers.standard.operators.hitl import request_input
from airflow.sdk.exceptions import AirflowSkipException

from monitoring.domain.errors import DatabaseError, Refusal
from monitoring.domain.files import make_slug, write_atomically
from monitoring.domain.locks import hold_lock
from monitoring.orchestration import context

if TYPE_CHECKING:
    from monitoring.domain.workspace import Workspace

APPROVE_OPTION, REJECT_OPTION, DEFER_OPTION = "Approve", "Reject", "Decide elsewhere"
APPROVAL_TIMEOUT = timedelta(days=35)  # by then the next monthly run has refreshed the candidate


def claim_request(workspace: Workspace, model: str, version: int, dag_run_id: str) -> bool:
    """Return whether `dag_run_id` is the DAG run that requests approval of this version.

    Overlapping runs get the same retraining decision. The first to claim it keeps it on a retry.
    """
    path = workspace.private_directory / "approvals" / f"{make_slug(model)}-{version}"
    with hold_lock(workspace.private_directory / "approvals.lock"):
        if not path.exists():
            write_atomically(path, dag_run_id.encode())
        return path.read_text() == dag_run_id


def request_and_apply_decision(model: str, version: int) -> None:
    """Request a decision on `version` of `model`, and approve or reject it accordingly.

    Airflow suspends the task at `request_input`, and reruns it from the start with the response.
    """
    from monitoring.registry import promotion

    store = context.open_task_store()
    candidates_by_key = {
        (candidate.name, candidate.version): candidate
        for candidate in promotion.list_candidates(store)
    }
    candidate = candidates_by_key.get((model, version))
    response = request_input(
        subject=f"Make {model} version {version} live?",
        body=candidate.markdown if candidate else "This version is no longer the candidate.",
        options=[APPROVE_OPTION, REJECT_OPTION, DEFER_OPTION],
        defaults=DEFER_OPTION,
        timeout=APPROVAL_TIMEOUT,
    )
    choice, responder = response["chosen_options"][0], response["responded_by_user"]
    if choice == DEFER_OPTION or responder is None:
        raise AirflowSkipException("The candidate stays in shadow.")
    apply_decision = (
        promotion.approve_candidate if choice == APPROVE_OPTION else promotion.reject_candidate
    )
    try:
        apply_decision(store, model, version, responder["name"])
    except DatabaseError:  # fail, so that Airflow retries and the decision is not lost
        raise
    except Refusal as error:  # it was decided in the portal, or superseded, meanwhile
        raise AirflowSkipException(str(error)) from None
