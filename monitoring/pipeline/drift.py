"""Loads the reference cases, stores variable importance, and writes Evidently's pages.

The drift distances themselves are stored with each run, by `RunExecutor`.
"""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from monitoring.alerts import incidents
from monitoring.domain.cohort import DATE, Cohort
from monitoring.domain.errors import InputError
from monitoring.domain.files import make_slug
from monitoring.domain.findings import NATIONAL_SCOPE, Cause, Finding, IncidentKey
from monitoring.pipeline import history
from monitoring.pipeline.history import CaseHistory
from monitoring.reports import editions
from monitoring.store import alerts, changes, drift, runs
from monitoring.store.database import Store
from monitoring.store.metrics import COUNTRY
from monitoring.store.runs import Run
from monitoring.store.schema.drift import drift_importance
from monitoring.surveillance.drift.importance import compute_importance, detect_importance_shift

REFERENCE_PERIOD = timedelta(days=365)
IMPORTANCE_INCIDENT_KEY = IncidentKey(Cause.CASE_MIX, NATIONAL_SCOPE, "variable importance")


def load_reference_history(
    store: Store, run: Run, loaded_revisions: pd.DataFrame | None = None
) -> CaseHistory:
    """Return the revisions of the year before `run.monitor_from`, or else of the first year.

    They are sliced from `loaded_revisions`, which must end at `run.as_of`, if those start in time.
    """
    with store.begin_read() as db:
        span = changes.get_trimmed_date_range(db)
    first_case_date = span.first_date if span else date.min
    has_earlier_cases = first_case_date < run.monitor_from
    end_date = run.monitor_from if has_earlier_cases else first_case_date + REFERENCE_PERIOD
    since, until = end_date - REFERENCE_PERIOD, end_date - timedelta(days=1)
    if loaded_revisions is not None and loaded_revisions[DATE].min() < pd.Timestamp(since):
        revisions = history.slice_revisions(loaded_revisions, since, until)
    else:
        revisions = history.load_revisions(store, since, until, run.last_batch)
    return CaseHistory(store.workspace.dictionary, run.monitor_from, revisions)


def list_hospitals_without_importance(store: Store, run: Run) -> list[str]:
    """Return the codes that lack importance for `run`, of the country and alarmed hospitals."""
    with store.begin_read() as db:
        alarmed_codes = {
            incident.hospital
            for incident in alerts.list_incidents(db, open_only=True, run_id=run.id)
            if incident.alarmed and incident.is_monitored
        }
        stored_codes = drift.list_hospitals(db, run.id, drift_importance)
        return sorted(({COUNTRY, *alarmed_codes} & drift.list_hospitals(db, run.id)) - stored_codes)


def store_importance(
    store: Store, run: Run, cohort: Cohort, reference: pd.DataFrame, hospital: str
) -> None:
    importance = compute_importance(cohort, reference, hospital, run.settings["seed"])
    if hospital == COUNTRY:
        _update_importance_incident(store, run, detect_importance_shift(cohort, importance))
    with store.begin_write() as db:
        if hospital not in drift.list_hospitals(db, run.id, drift_importance):
            drift.add_importance(db, run.id, hospital, importance)


def _update_importance_incident(store: Store, run: Run, finding: Finding | None) -> None:
    with store.begin_read() as db:
        if runs.get_latest_run(db) != run:  # a past run's report must not change current incidents
            return
    if finding:
        incidents.report_finding(
            store, replace(finding, subject=IMPORTANCE_INCIDENT_KEY.topic), run.as_of
        )
    else:
        incidents.clear_reported_incident(store, IMPORTANCE_INCIDENT_KEY, run.as_of)


def get_page_path(store: Store, run: Run, hospital: str) -> Path:
    name = make_slug(hospital) if hospital else "national"
    return editions.get_drift_directory(store.workspace, run.id) / f"evidently-{name}.html"


def load_page_distances(store: Store, run: Run, hospital: str) -> pd.DataFrame:
    """Return the stored distances of `hospital`. Raise InputError if `run` has none for it."""
    with store.begin_read() as db:
        codes = drift.list_hospitals(db, run.id)
        if hospital in codes:
            return drift.load_drift(db, run.id, hospital)
    if not codes:
        raise InputError(
            f"the run of {run.as_of} measured no drift: that needs a reference year and later cases"
        )
    raise InputError(
        f"the run of {run.as_of} has no drift for the hospital code {hospital!r}: "
        "`riskwatch export drift` lists the codes"
    )
