"""The cases of one hospital's incident, as of the run that detected it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from monitoring.alerts.user_actions import require_incident
from monitoring.domain.cohort import (
    CASE,
    DATE,
    HOSPITAL,
    QUARANTINED,
    REVISION,
    BoolArray,
    Cohort,
    FloatArray,
    IntArray,
)
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings.evidence import OutcomeEvidence
from monitoring.domain.findings.spec import CaseListType
from monitoring.domain.months import get_month
from monitoring.domain.rows import HELD_AGAINST, STATE, Rows, select_rows
from monitoring.domain.surgeons import get_surgeon_column
from monitoring.intake.correction_files import build_correction_table
from monitoring.intake.validation.case_references import NOTE_COLUMN_PREFIX
from monitoring.pipeline.batch_outlook import list_outcome_fields
from monitoring.pipeline.history import CaseHistory
from monitoring.store import alerts, batches, case_history, provenance, results, runs
from monitoring.store.alerts import Incident
from monitoring.store.cases import INCLUDED_STATES, get_tombstones, load_revisions
from monitoring.store.database import Store
from monitoring.store.tables import Db
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.recalibration import build_benchmarked_cases
from monitoring.web.run_cohorts import load_cached_cohort

MAX_DETAIL_COLUMNS = 6


@dataclass(frozen=True)
class CaseList:
    as_of: date
    description: str  # which cases these are, and their order
    table: pd.DataFrame
    is_flagged: BoolArray  # the rows to review first


class _CaseSelection(NamedTuple):
    rows: IntArray  # row indices in the cohort
    is_flagged: BoolArray
    description: str
    fields: list[str]
    risks: Mapping[str, FloatArray] = MappingProxyType({})  # by column name


def has_cases(incident: Incident) -> bool:
    return (
        bool(incident.hospital)
        and incident.is_monitored
        and incident.finding.spec.case_list is not None
    )


def build_case_list(store: Store, incident: Incident) -> CaseList:
    with store.begin_read() as db:
        erased_count = len(get_tombstones(db))
    return _build_cached_case_list(store, incident.id, incident.finding_run_id, erased_count)


@lru_cache(maxsize=16)
def _build_cached_case_list(
    store: Store, incident_id: str, run_id: int, erased_count: int
) -> CaseList:
    """`run_id` and `erased_count` invalidate the cache after a new finding or an erasure."""
    with store.begin_read() as db:
        incident = require_incident(db, incident_id)
    cohort, selection = _select_cases(store, incident)
    dictionary, detail_fields = cohort.dictionary, _select_detail_fields(cohort.dictionary)
    requested_columns = list({CASE, DATE, QUARANTINED, REVISION, *selection.fields, *detail_fields})
    cases = cohort.cases[requested_columns].iloc[selection.rows].reset_index(drop=True)
    columns = {"Operation": cases[CASE]} if dictionary.operation_id else {}
    columns["Operated"] = _format_column(cases[DATE], "date")
    for name in selection.fields:
        columns[dictionary.get_label(name)] = _format_column(
            cases[name], dictionary.fields[name].type
        )
    columns |= _format_risks(selection)
    for name in detail_fields:  # labels need not be unique
        columns.setdefault(
            dictionary.get_label(name), _format_column(cases[name], dictionary.fields[name].type)
        )
    if cases[QUARANTINED].any():
        columns["Quarantined"] = _format_column(cases[QUARANTINED], "boolean")
    columns["Sent in"] = _describe_source_rows(store, cases[REVISION], incident.hospital)
    return CaseList(
        cohort.as_of, selection.description, pd.DataFrame(columns), selection.is_flagged
    )


def build_case_file(store: Store, incident: Incident) -> pd.DataFrame:
    """Return the listed cases as a file to edit and send back, with notes that ingestion ignores.

    Values are the current ones, so that sending it undoes no correction made since the run.
    """
    cohort, selection = _select_cases(store, incident)
    dictionary = cohort.dictionary
    listed_cases = cohort.cases[[CASE, REVISION]].iloc[selection.rows]
    with store.begin_read() as db:
        rows, is_current = _load_current_rows(db, dictionary, listed_cases)
    notes = {"Review first": pd.Series(selection.is_flagged), **_format_risks(selection)}
    notes = {name: column[is_current].reset_index(drop=True) for name, column in notes.items()}
    notes["Review first"] = _format_column(notes["Review first"], "boolean")
    notes["Quarantined"] = _format_column(pd.Series(rows[STATE] == "quarantined"), "boolean")
    notes["Sent in"] = _describe_source_rows(store, pd.Series(rows[REVISION]), incident.hospital)
    table = build_correction_table(rows, incident.hospital, dictionary)
    key_count = len(dictionary.key_fields)
    note_table = pd.DataFrame(notes).add_prefix(NOTE_COLUMN_PREFIX)
    return pd.concat([table.iloc[:, :key_count], note_table, table.iloc[:, key_count:]], axis=1)


def _select_cases(store: Store, incident: Incident) -> tuple[Cohort, _CaseSelection]:
    with store.begin_read() as db:
        run, erased_count = runs.get_run(db, incident.finding_run_id), len(get_tombstones(db))
        incident = alerts.get_incident_at_finding(db, incident)
    assert run is not None
    comparison = None
    if incident.finding.spec.case_list == CaseListType.COUNTED:
        comparison = _load_cached_comparison(store, run.id, incident.outcome, erased_count)
    cohort = comparison.cohort if comparison else _load_hospital_cohort(store, run, incident)
    if incident.hospital not in cohort.hospitals:
        return cohort, _CaseSelection(np.zeros(0, np.int64), np.zeros(0, bool), "", [])
    if comparison:
        return cohort, _select_outcome_cases(comparison, incident)
    return cohort, _select_data_fault_cases(cohort, incident)


def _load_hospital_cohort(store: Store, run: runs.Run, incident: Incident) -> Cohort:
    """Load only the incident's hospital, since a data fault's list needs no other."""
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        revisions = load_revisions(
            db,
            dictionary,
            since=incident.since or run.monitor_from,
            until=run.as_of,
            last_batch=run.last_batch,
            columns=[
                *incident.finding.variables,
                *_select_detail_fields(dictionary),
                *list_outcome_fields(store),
            ],
            hospital=incident.hospital,
        )
    return CaseHistory(dictionary, run.monitor_from, revisions).build_cohort(run.as_of, None)


@lru_cache(maxsize=1)
def _load_cached_comparison(
    store: Store, run_id: int, outcome: str, erased_count: int
) -> HospitalComparison:
    """Rebuild run `run_id`'s comparison. `erased_count` invalidates the cache after an erasure."""
    with store.begin_read() as db:
        run, restarts = runs.get_run(db, run_id), alerts.get_restart_dates(db, run_id)
        faulty_hospitals = results.get_non_reference_hospitals(db, run_id, outcome)
    assert run is not None
    cohort = load_cached_cohort(store, run_id, erased_count)
    return HospitalComparison(
        cohort,
        outcome,
        run.restore_settings(store.workspace.settings),
        restarts,
        build_benchmarked_cases(cohort, outcome, faulty_hospitals),
    )


def _load_current_rows(
    db: Db, dictionary: Dictionary, listed_cases: pd.DataFrame
) -> tuple[Rows, BoolArray]:
    """Return the latest revisions of the `listed_cases` that are still included, and their mask."""
    rows = case_history.load_revisions_by_key(db, dictionary, listed_cases[CASE].tolist())
    rows = select_rows(rows, rows[HELD_AGAINST] == 0)
    rows = select_rows(rows, np.argsort(rows[REVISION]))
    # The stored code is part of the key, because merged hospitals may have used the same ids.
    keys = pd.MultiIndex.from_arrays([rows[HOSPITAL], rows[CASE]])
    listed_indices = pd.Index(rows[REVISION]).get_indexer(listed_cases[REVISION])
    is_stored = listed_indices >= 0  # false if erased since the list was built
    is_included = ~keys.duplicated("last") & np.isin(rows[STATE], INCLUDED_STATES)
    indices = np.full(len(listed_cases), -1)
    indices[is_stored] = keys[is_included].get_indexer(keys[listed_indices[is_stored]])
    return select_rows(rows, np.flatnonzero(is_included)[indices[indices >= 0]]), indices >= 0


def _format_risks(selection: _CaseSelection) -> dict[str, pd.Series]:
    return {label: pd.Series(100 * risks).round(2) for label, risks in selection.risks.items()}


def _select_outcome_cases(comparison: HospitalComparison, incident: Incident) -> _CaseSelection:
    """Select exactly the cases that `incident` counts, so that the totals match."""
    cases, hospital_index = comparison.cases, comparison.hospital_codes.index(incident.hospital)
    # As in the reports, the expected risk is at the national level.
    risks = {"Expected risk (%)": cases.risk}
    if incident.finding.get_evidence(OutcomeEvidence).cusum is not None:
        risks["Risk at other hospitals (%)"] = cases.peer_risk
        expectation = "other hospitals’ results would give {:,.1f}"
        case_indices, risk = comparison.get_signal_indices(hospital_index), cases.peer_risk
    else:
        expectation = "{:,.1f} were expected"
        is_counted = cases.is_observed & (cases.hospital == hospital_index)
        if incident.surgeon and incident.since:
            is_counted &= get_surgeon_column(comparison.cohort)[cases.rows] == incident.surgeon
            is_counted &= cases.month >= get_month(incident.since)
        case_indices, risk = np.flatnonzero(is_counted), cases.risk
    is_event = cases.outcome == 1
    case_indices = case_indices[
        np.argsort(np.where(is_event, risk, 2)[case_indices], kind="stable")
    ]
    outcome = comparison.cohort.dictionary.outcomes[incident.outcome]
    description = (
        f"{len(case_indices):,} cases, "
        f"with {is_event[case_indices].sum():,} {outcome.events} where "
        f"{expectation.format(risk[case_indices].sum())}. The {outcome.events} come first, "
        "from the least expected."
    )
    return _CaseSelection(
        cases.rows[case_indices],
        is_event[case_indices],
        description,
        [outcome.field],
        {label: values[case_indices] for label, values in risks.items()},
    )


def _select_data_fault_cases(cohort: Cohort, incident: Incident) -> _CaseSelection:
    """Select the hospital's cases since the start of the data fault in `incident`."""
    dictionary, since = cohort.dictionary, incident.since or cohort.monitor_from
    hospital_mask = cohort.hospital_index == cohort.hospitals.index(incident.hospital)
    rows = np.flatnonzero(hospital_mask & (cohort.day >= np.datetime64(since)))
    fields = [name for name in incident.finding.variables if name in dictionary.stored_fields]
    description = f"{len(rows):,} cases since {since:%B %Y}."
    is_flagged = np.zeros(len(rows), bool)
    if incident.finding.spec.case_list == CaseListType.MISSING_OUTCOMES_FIRST:
        is_flagged = cohort.get_observed_outcome(incident.outcome).is_missing[rows]
        description += f" The {is_flagged.sum():,} whose outcome is overdue come first."
    elif incident.finding.spec.case_list == CaseListType.MISSING_VALUES_FIRST:
        is_flagged = cohort.cases[fields].iloc[rows].isna().any(axis=1).to_numpy()
        description += f" The {is_flagged.sum():,} with a value missing come first."
    order = np.argsort(~is_flagged, kind="stable")
    return _CaseSelection(rows[order], is_flagged[order], description, fields)


def _describe_source_rows(store: Store, revisions: pd.Series, hospital: str) -> pd.Series:
    """Return the source file and row of each of `revisions`.

    Patient ids are never stored, so a hospital identifies a patient by the submitted row.
    """
    with store.begin_read() as db:
        provenance_by_revision = provenance.get_source_lines(db, hospital, revisions.tolist())
        # A hospital may not see the name of a file that covers several hospitals.
        file_names = {
            batch_result.batch: batch_result.name
            for batch_result in batches.list_batches(db)
            if batch_result.hospitals == [hospital]
        }
    sources = [
        f"{file_names.get(batch, f'Batch {batch}')}, row {line}"
        for batch, line in map(provenance_by_revision.__getitem__, revisions)
    ]
    return pd.Series(sources, dtype=str)


def _select_detail_fields(dictionary: Dictionary) -> list[str]:
    variables = dictionary.variables
    subgroup_fields = [name for name, field in variables.items() if field.subgroup]
    return (subgroup_fields or list(variables))[:MAX_DETAIL_COLUMNS]


def _format_column(values: pd.Series, field_type: str) -> pd.Series:
    if field_type == "boolean":
        return values.astype(float).map({0: "No", 1: "Yes"})
    if field_type == "date":
        text = pd.Series(np.datetime_as_string(values.to_numpy(), "m")).mask(values.isna())
        return text.str.removesuffix("T00:00").str.replace("T", " ")
    return values
