"""Plans the next monitoring runs, and deploys the models that they need."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from importlib.metadata import version
from typing import Any

import pandas as pd

from monitoring.alerts import mergers
from monitoring.domain.batch_results import BatchResult
from monitoring.domain.cohort import DATE, WINDOW_MONTHS
from monitoring.domain.config_files import StrictModel
from monitoring.domain.months import get_first_day, get_month
from monitoring.intake import restatement
from monitoring.pipeline import backlog, history, ingest, model_failures, preconditions, run_dates
from monitoring.pipeline.history import CaseHistory
from monitoring.registry import deployment
from monitoring.store import batches, changes, metrics, models, runs
from monitoring.store.database import Store
from monitoring.store.runs import Run
from monitoring.store.tables import Db

# While a model lacks training cases, a catch-up retries its deployment at this interval.
DEPLOY_RETRY_MONTHS = 12
RUN_INPUTS = ("last_batch", "monitor_from", "settings")  # a change in any requires a new run
RESULT_AFFECTING_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["seed", "hospitals", "models", "surveillance"], True),
    "intake": {"grace_days"},
}


class WorkUnit(StrictModel):
    """Runs that share one data cut-off and one set of models. It contains no patient data."""

    runs: tuple[Run, ...]
    since: date  # the earliest operation date that the runs need

    @property
    def last_run(self) -> Run:
        return self.runs[-1]

    @property
    def model_names(self) -> list[str]:
        return list(self.last_run.settings["deployed"])


@dataclass(frozen=True)
class RunPlan:
    work: WorkUnit | None = None
    notices: list[str] = field(default_factory=list)
    revisions: pd.DataFrame | None = None  # the revisions for `work`, if planning loaded them


def plan_runs(store: Store, as_of: date | None = None, *, live: bool = True) -> RunPlan:
    """Plan the next runs, resuming interrupted ones first.

    If `live` is false, even the last run sends no notifications.
    """
    preconditions.check_as_of_date(store, as_of)
    preconditions.check_settings(store)
    apply_configuration_edits(store, as_of)
    # A partly ingested inbox would look like missing submissions from some hospitals.
    with ingest.get_ingest_lock(store.workspace), store.begin_read() as db:
        latest_run = runs.get_latest_run(db)
        span = changes.get_trimmed_date_range(db)
        last_batch = batches.get_last_batch_id(db)
        if latest_run and (unmeasured_models := backlog.get_unmeasured_models(db, latest_run)):
            measured_run_count = min(
                _get_last_measured_run_id(db, name) for name in unmeasured_models
            )
            return RunPlan(_build_work_unit(store, db, runs.list_runs(db, measured_run_count)))
        if span is None or backlog.is_promotion_pending(store, db):
            return RunPlan()
        dormant_end_date = None if as_of else _get_dormant_end_date(db, span, latest_run)
    preconditions.check_monitor_from(store, as_of or date.today(), span.last_date, latest_run)
    run_plan = _RunPlanner(
        store, as_of or dormant_end_date, live, latest_run, span, last_batch
    ).build_plan()
    if span.outlier_count:
        run_plan.notices.append(
            f"Cases dated over six months from all the others: {span.outlier_count}. "
            "They do not set the monitored period. Check their dates."
        )
    if dormant_end_date:
        run_plan.notices.append(
            "Nothing here is under a year old, "
            f"so monitoring stops at {dormant_end_date} and later "
            "history can still be replayed. To go further, use --as-of."
        )
    return run_plan


def apply_configuration_edits(store: Store, as_of: date | None) -> BatchResult | None:
    """Apply edits of the dictionary and of former codes; return the restatement, if any."""
    result = None
    if not restatement.is_configuration_applied(store):
        with store.begin_read() as db:
            span = changes.get_trimmed_date_range(db)
            # Dated today, it would make a dormant history run to today.
            end_date = _get_dormant_end_date(db, span, runs.get_latest_run(db)) if span else None
        result = restatement.apply_configuration(store, as_of or end_date or date.today())
    mergers.clear_duplicate_incidents(store)
    return result


def _get_dormant_end_date(
    db: Db, span: changes.OperationDateRange, latest_run: Run | None
) -> date | None:
    """Return the history's end date if it is older than `DORMANT_AFTER` and not since corrected.

    A run as of today would mark every later month as monitored.
    """
    end_date = max(
        run_dates.get_history_end(span.last_date), latest_run.as_of if latest_run else date.min
    )
    is_dormant = date.today() - end_date > run_dates.DORMANT_AFTER
    return end_date if is_dormant and not changes.has_corrections_after(db, end_date) else None


def _get_last_measured_run_id(db: Db, model: str) -> int:
    """Return the id of the last run measured for `model`, counting runs before its deployment."""
    undeployed_run_ids = (
        run.id for run in runs.list_runs(db) if model not in run.settings["deployed"]
    )
    return max(metrics.get_last_measured_run_id(db, model), *undeployed_run_ids, 0)


def _build_work_unit(store: Store, db: Db, planned_runs: list[Run]) -> WorkUnit:
    first_run, previous_run = planned_runs[0], runs.get_run(db, planned_runs[0].id - 1)
    newest_case_date = changes.get_latest_operation_date(db, first_run.as_of, first_run.last_batch)
    since = run_dates.get_window_start(store.workspace.dictionary, newest_case_date, WINDOW_MONTHS)
    if previous_run:  # monitored months that have changed are restated, however old
        has_same_models = previous_run.settings["deployed"] == first_run.settings["deployed"]
        earliest_change_date = (
            changes.get_earliest_changed_date(db, previous_run) if has_same_models else date.min
        )
        since = min(
            since, get_first_day(get_month(max(earliest_change_date, first_run.monitor_from)))
        )
    return WorkUnit(runs=tuple(planned_runs), since=since)


@dataclass(frozen=True)
class _RunPlanner:
    store: Store
    as_of: date | None
    live: bool
    latest_run: Run | None
    span: changes.OperationDateRange
    last_batch: int

    @cached_property
    def target_date(self) -> date:
        return self.as_of or date.today()

    @cached_property
    def revisions(self) -> pd.DataFrame:
        return history.load_revisions(self.store, None, self.target_date, self.last_batch)

    def build_plan(self) -> RunPlan:
        if self.span.first_date > self.target_date or self.monitor_from > self.target_date:
            return RunPlan()
        deployment_notices = [
            f"The model {name} is not deployed yet: {reason}."
            for name, reason in self._deploy_models().items()
        ]
        failed_names = model_failures.clear_retired_models(self.store, self.target_date)
        has_recovered_model = bool(failed_names) and model_failures.has_any_recovered(
            self.store, failed_names, self.revisions
        )
        with self.store.begin_read() as db:
            final_run = Run(
                id=0,
                as_of=self.target_date,
                monitor_from=self.monitor_from,
                last_batch=self.last_batch,
                last_model_event=models.get_last_event_id(db),
                live=False,
                settings=self._snapshot_settings(db),
                release=version("riskwatch"),
            )
            dates = self._get_run_dates(db, final_run, has_recovered_model)
            previous_run_id = self.latest_run.id if self.latest_run else 0
            planned_runs = [
                replace(final_run, id=run_id, as_of=day, live=self.live and day == dates[-1])
                for run_id, day in enumerate(dates, previous_run_id + 1)
            ]
            if not planned_runs:
                return RunPlan(notices=deployment_notices)
            work = _build_work_unit(
                self.store,
                db,
                planned_runs[:DEPLOY_RETRY_MONTHS] if deployment_notices else planned_runs,
            )
        loaded_revisions = vars(self).get("revisions")
        if loaded_revisions is not None:
            loaded_revisions = history.slice_revisions(
                loaded_revisions, work.since, work.last_run.as_of
            )
        return RunPlan(work, deployment_notices, loaded_revisions)

    @cached_property
    def monitor_from(self) -> date:
        settings = self.store.workspace.settings
        if existing_date := settings.monitor_from or (
            self.latest_run and self.latest_run.monitor_from
        ):
            return existing_date
        median_case_date = self.revisions[DATE].iloc[len(self.revisions) // 2].date()
        needs_training = any(model.kind != "column" for model in settings.models.values())
        return run_dates.get_default_monitor_from(
            self.span.first_date, median_case_date, needs_training=needs_training
        )

    def _deploy_models(self) -> dict[str, str]:
        """Deploy the declared models; return the reason for each that cannot be deployed yet.

        Training uses the reference cases or, if those are too few, all cases monitored so far.
        """
        reference_end = self.monitor_from - timedelta(days=1)
        available_on = self.latest_run.as_of if self.latest_run else reference_end
        deployment.sync_benchmarks(self.store)
        deployment.record_input_definitions(self.store)
        undeployed_reasons: dict[str, str] = {}
        for until in dict.fromkeys([min(reference_end, available_on), available_on]):
            if deployment.list_undeployed_models(self.store):
                revisions = history.slice_revisions(self.revisions, None, until)
                training_history = CaseHistory(
                    self.store.workspace.dictionary, self.monitor_from, revisions
                )
                undeployed_reasons = deployment.deploy_declared_models(
                    self.store, training_history.build_cohort(available_on, None)
                )
        return undeployed_reasons

    def _get_run_dates(self, db: Db, final_run: Run, has_recovered_model: bool) -> list[date]:
        """Return the due month ends, plus `target_date` if requested or an input changed."""
        latest_run = self.latest_run
        start = latest_run.as_of + timedelta(days=1) if latest_run else self.span.first_date
        dates = run_dates.get_month_ends(
            max(start, self.monitor_from),
            self.target_date,
            self.span.last_date,
            self.store.workspace.dictionary,
        )
        if latest_run is None or (self.live and not latest_run.live):
            return sorted({*dates, self.target_date})
        has_changed_inputs = has_recovered_model or any(
            getattr(latest_run, name) != getattr(final_run, name) for name in RUN_INPUTS
        )
        needs_later_run = self.target_date > latest_run.as_of and (
            self.as_of or changes.has_corrections_after(db, latest_run.as_of)
        )
        return (
            sorted({*dates, self.target_date}) if has_changed_inputs or needs_later_run else dates
        )

    def _snapshot_settings(self, db: Db) -> dict[str, Any]:
        """Return the settings that affect a run's results. Secret alert routes are omitted."""
        workspace = self.store.workspace
        return workspace.settings.model_dump(mode="json", include=RESULT_AFFECTING_SETTINGS) | {
            "deployed": models.list_live_model_names(db),
            "dictionary": hashlib.sha256(
                workspace.dictionary.model_dump_json().encode()
            ).hexdigest(),
        }
