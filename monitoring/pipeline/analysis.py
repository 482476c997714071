"""Loads a period's cases for analysis. Nothing here writes to the database."""

from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, get_cutoff_month
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError
from monitoring.domain.months import Month, get_first_day, get_last_day, get_month
from monitoring.domain.surgeons import find_surgeon_code
from monitoring.pipeline import history
from monitoring.pipeline.history import CaseHistory
from monitoring.registry import model_versions, scoring
from monitoring.registry.model_versions import ModelLineage
from monitoring.store import batches, changes, models, results, runs, surgeons
from monitoring.store.database import Store
from monitoring.store.runs import Run
from monitoring.store.tables import Db
from monitoring.surveillance.analysis.explanation import Explanation, explain_excess
from monitoring.surveillance.analysis.periods import (
    PeriodCases,
    get_first_window_month,
    select_period_cases,
)


class _Snapshot(NamedTuple):
    """The data and the models that are known on `as_of`."""

    as_of: date
    last_batch: int
    last_model_event: int


def load_period_cases(
    store: Store,
    start: date,
    end: date,
    *,
    outcome: str | None = None,
    model: str | None = None,
    run: Run | None = None,
) -> PeriodCases:
    """Return the cases from `start` to `end` as known today, or as known to `run`.

    `outcome` defaults to `model`'s or else the first, and `model` to the outcome's benchmark.
    """
    if start > end:
        raise InputError(f"the period starts on {start}, after its end, {end}: swap the dates")
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        report_run, last_batch = run or require_latest_run(db), batches.get_last_batch_id(db)
        snapshot = _Snapshot(
            run.as_of if run else max(date.today(), report_run.as_of),
            run.last_batch if run else last_batch,
            run.last_model_event if run else models.get_last_event_id(db),
        )
        outcome, model = _resolve_model(db, dictionary, snapshot, outcome, model)
        report_month = _get_report_month(db, dictionary, report_run, outcome)
    first_month = get_first_window_month(get_month(max(start, dictionary.earliest)), report_month)
    cases = _load_cached_cases(store, snapshot, report_run.id, model, first_month, last_batch)
    return cases.select_dates(start, end)


def load_report_cases(store: Store, outcome: str, run: Run | None) -> PeriodCases:
    """Return the cases that `run`'s standings count for `outcome`. None is the latest run."""
    with store.begin_read() as db:
        run = run or require_latest_run(db)
        start, end = _get_report_dates(db, store.workspace.dictionary, run, outcome)
    return load_period_cases(store, start, end, outcome=outcome, run=run).trim_dates()


def load_explanation(
    store: Store,
    hospital: str,
    surgeon: str | None = None,
    start: date | None = None,
    end: date | None = None,
    outcome: str | None = None,
) -> Explanation:
    """Explain `hospital`'s results on today's data.

    The period defaults to the reports', shortened to the current signal if there is one.
    """
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        run = require_latest_run(db)
        snapshot = _Snapshot(run.as_of, run.last_batch, run.last_model_event)
        outcome, _ = _resolve_model(db, dictionary, snapshot, outcome, None)
        _, report_end = _get_report_dates(db, dictionary, run, outcome)
        signal_start = _get_signal_start(db, run, outcome, hospital, surgeon)
    end = end or (report_end if not start or start <= report_end else date.today())
    since = signal_start if not start and signal_start and signal_start <= end else None
    start = start or get_first_day(get_month(end) - WINDOW_MONTHS + 1)
    cases = load_period_cases(store, start, end, outcome=outcome)
    return explain_excess(cases.trim_dates(), hospital, surgeon, since)


def calibrate_cohort(store: Store, run: Run, cohort: Cohort, outcome: str) -> PeriodCases:
    """Return all of `cohort`'s counted cases, calibrated as in `run`'s reports."""
    with store.begin_read() as db:
        report_month = _get_report_month(db, cohort.dictionary, run, outcome)
        excluded = results.get_non_reference_hospitals(db, run.id, outcome)
    return select_period_cases(cohort, outcome, date.min, date.max, report_month, excluded)


def require_latest_run(db: Db, as_of: date | None = None) -> Run:
    if (run := runs.get_latest_run(db, as_of)) is None:
        raise InputError("there are no results yet: run `riskwatch run` first")
    return run


@lru_cache(maxsize=2)
def _load_cached_cases(
    store: Store,
    snapshot: _Snapshot,
    report_run_id: int,
    model: str,
    first_month: Month,
    last_batch: int,
) -> PeriodCases:
    """Load the cases from `first_month` on. `last_batch` invalidates the cache after an erasure."""
    as_of = snapshot.as_of
    with store.begin_read() as db:
        run = runs.get_run(db, report_run_id)
    assert run is not None
    revisions = history.load_revisions(
        store, get_first_day(first_month), as_of, snapshot.last_batch
    )
    deployed_model = scoring.load_deployed_models(
        store, revisions, as_of, snapshot.last_model_event, names=[model], predict_unscored=True
    )[model]
    benchmarks = {model: replace(deployed_model, benchmark=True)}
    case_history = CaseHistory(store.workspace.dictionary, run.monitor_from, revisions, benchmarks)
    return calibrate_cohort(
        store, run, case_history.build_cohort(as_of, months=None), deployed_model.outcome
    )


def _get_signal_start(
    db: Db, run: Run, outcome: str, hospital: str, surgeon: str | None
) -> date | None:
    """Return the start of the surgeon's current signal, or else of the hospital's, if any."""
    signals = [results.load_standings(db, run.id).query("hospital == @hospital")]
    if surgeon:
        table = surgeons.load_standings(db, run.id)
        signals.insert(0, table[table["surgeon"] == find_surgeon_code(surgeon, table["surgeon"])])
    start_dates = (
        pd.Timestamp(since).date()
        for table in signals
        for since in table.loc[table["outcome"] == outcome, "since"].dropna()
    )
    return next(start_dates, None)


def _get_report_dates(db: Db, dictionary: Dictionary, run: Run, outcome: str) -> tuple[date, date]:
    last_month = _get_report_month(db, dictionary, run, outcome)
    return get_first_day(last_month - WINDOW_MONTHS + 1), get_last_day(last_month)


def _get_report_month(db: Db, dictionary: Dictionary, run: Run, outcome: str) -> Month:
    """Return the month on which `run`'s reports end for `outcome`."""
    if outcome not in dictionary.outcomes:
        raise InputError(f"the dictionary no longer has the outcome {outcome}")
    cutoff_day = get_last_day(get_cutoff_month(run.as_of, dictionary.outcomes[outcome]))
    return get_month(
        changes.get_latest_operation_date(db, run.as_of, run.last_batch, until=cutoff_day)
    )


def _resolve_model(
    db: Db, dictionary: Dictionary, snapshot: _Snapshot, outcome: str | None, model: str | None
) -> tuple[str, str]:
    """Return the (outcome, model) names, with the defaults applied."""
    versions = [
        ModelLineage.from_database(db, name, snapshot.last_model_event).get_live_version_on(
            snapshot.as_of
        )
        for name in models.list_live_model_names(db, snapshot.last_model_event)
    ]
    outcome_by_model = {version.name: version.outcome for version in versions}
    if model and model not in outcome_by_model:
        raise InputError(f"there is no live model {model!r}: see `riskwatch models list`")
    if outcome and outcome not in dictionary.outcomes:
        raise InputError(
            f"there is no outcome {outcome!r}: choose from {', '.join(dictionary.outcomes)}"
        )
    if model:
        if outcome not in (None, outcome_by_model[model]):
            raise InputError(f"{model} predicts {outcome_by_model[model]}, not {outcome}")
        return outcome_by_model[model], model
    events = models.list_model_events(db, last_event=snapshot.last_model_event)
    benchmarks = model_versions.resolve_benchmarks(events, versions)
    outcome = outcome or min(dictionary.outcomes, key=lambda name: name not in benchmarks)
    candidates = [name for name in outcome_by_model if outcome_by_model[name] == outcome]
    if outcome not in benchmarks and len(candidates) != 1:
        remedy = f"name a model from {', '.join(candidates)}" if candidates else "declare a model"
        raise InputError(f"{outcome} has no benchmark: {remedy}")
    return outcome, benchmarks.get(outcome) or candidates[0]
