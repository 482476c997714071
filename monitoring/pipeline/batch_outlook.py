"""What a stored batch means for monitoring: when its cases count, and which faults it repeats."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.cohort import REVISION, Cohort, IntArray, get_cutoff_month
from monitoring.domain.dictionary import Outcome
from monitoring.domain.findings import Cause
from monitoring.domain.findings.evidence import FaultSignature
from monitoring.domain.findings.fault_cases import get_scope_mask
from monitoring.domain.months import get_month
from monitoring.store import alerts, case_frames, submissions
from monitoring.store.alerts import Incident
from monitoring.store.configurations import get_current_codes
from monitoring.store.database import Store
from monitoring.store.sent_rows import get_sent_rows
from monitoring.surveillance.data.change_points import DECISIVE_LOG_RATIO
from monitoring.surveillance.data.open_faults import compute_log_ratio, is_testable
from monitoring.surveillance.data.scales import SampleTotals
from monitoring.surveillance.data.signatures import apply_case_test, describe_case_test


@dataclass(frozen=True)
class PendingCases:
    outcome: str
    follow_up_days: int
    case_count: int
    first_date: date  # on which the first of them can count
    last_date: date


@dataclass(frozen=True)
class RepeatedFault:
    incident: Incident
    description: str


def list_pending_cases(store: Store, batch: int, today: date) -> list[PendingCases]:
    """Return, for each event outcome, the cases of `batch` that a run `today` cannot count."""
    with store.begin_read() as db:
        case_counts = submissions.count_batch_cases(db, batch)
    pending_cases = []
    for name, outcome in store.workspace.dictionary.outcomes.items():
        dates = {day: _get_counting_date(day, outcome) for day in case_counts}
        pending = {day: counted_on for day, counted_on in dates.items() if counted_on > today}
        if pending and outcome.family.is_event:
            case_count = sum(case_counts[day] for day in pending)
            pending_cases.append(
                PendingCases(
                    name,
                    outcome.follow_up_days,
                    case_count,
                    min(pending.values()),
                    max(pending.values()),
                )
            )
    return pending_cases


def find_repeated_faults(store: Store, batch_result: BatchResult) -> list[RepeatedFault]:
    """Return the open data alarms whose signature the rows of the batch's file match."""
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        incidents = [
            incident
            for incident in alerts.list_incidents(db, open_only=True)
            if incident.cause == Cause.DATA
            and incident.finding.evidence.signatures
            and incident.hospital in ("", *batch_result.hospitals)
            and incident.opened <= batch_result.received
        ]
        if not incidents:
            return []
        variables = {
            signature.test.variable
            for incident in incidents
            for signature in incident.finding.evidence.signatures
        }
        sent_rows = get_sent_rows(db, batch_result.batch)
        resent_ids = sent_rows.revisions[~sent_rows.is_new].tolist() if sent_rows else []
        cases = case_frames.load_case_frame(
            db,
            dictionary,
            submissions.build_batch_filters(batch_result.batch, resent_ids),
            get_current_codes(db),
            columns={*variables, *list_outcome_fields(store)},
        )
    cohort = Cohort(batch_result.received, date.min, dictionary, cases)
    is_new = ~np.isin(cases[REVISION], resent_ids)
    faults = []
    for incident in incidents:
        is_in_scope = get_scope_mask(cohort, incident.finding)
        for signature in incident.finding.evidence.signatures:
            if not is_testable(cohort, signature.test):
                continue
            source_fields = dictionary.get_source_fields([signature.test.variable])
            # A stored case inherits the columns that the file lacks, so they say nothing about it.
            has_column = bool(sent_rows and source_fields & sent_rows.columns)
            rows = np.flatnonzero(is_in_scope & (is_new | has_column))
            if description := _describe_repetition(cohort, signature, rows):
                faults.append(RepeatedFault(incident, description))
    return faults


def list_outcome_fields(store: Store) -> list[str]:
    """Return the fields that `Cohort.get_observed_outcome` reads."""
    outcomes = store.workspace.dictionary.outcomes.values()
    return [name for outcome in outcomes for name in (outcome.field, outcome.eligible) if name]


def _describe_repetition(cohort: Cohort, signature: FaultSignature, rows: IntArray) -> str:
    """Return the counts that show the fault of `signature` in `rows`, or "" if it is absent."""
    is_met = pd.Series(apply_case_test(cohort, signature.test, rows)).dropna()
    totals = SampleTotals(*np.array([is_met.sum(), len(is_met)], float))
    if is_met.empty or compute_log_ratio(signature, totals) < DECISIVE_LOG_RATIO:
        return ""
    met_count, baseline_count = signature.baseline_counts
    return (
        f"{describe_case_test(cohort.dictionary, signature.test)} in {is_met.sum():,.0f} of "
        f"{len(is_met):,} cases, where {met_count / baseline_count:.1%} is usual."
    )


def _get_counting_date(operated_on: date, outcome: Outcome) -> date:
    """Return the first as-of date on which an operation is neither pending nor deferred."""
    dates = (operated_on + timedelta(days=days) for days in count(outcome.follow_up_days))
    return next(day for day in dates if get_cutoff_month(day, outcome) >= get_month(operated_on))
