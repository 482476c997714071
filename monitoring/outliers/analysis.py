"""Analyses a review's period: counts, participation, data faults and earlier results."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.clock import get_utc_now
from monitoring.domain.errors import InputError
from monitoring.domain.findings import Cause, Finding, FindingKind, Severity
from monitoring.domain.months import get_month
from monitoring.domain.settings import HospitalSettings, Settings
from monitoring.domain.settings.outliers import ReviewStage
from monitoring.outliers import register
from monitoring.outliers.classification import classify_hospitals
from monitoring.outliers.register import ReviewRecord
from monitoring.reports.labels import capitalise_first
from monitoring.store import alerts, configurations, outliers
from monitoring.store.database import Store
from monitoring.store.outliers import Analysis, AnalysisContext, Review
from monitoring.store.runs import Run
from monitoring.store.schema.outliers import ReviewResult, outlier_results
from monitoring.surveillance import data
from monitoring.surveillance.analysis.comparison import compare_units
from monitoring.surveillance.analysis.periods import PeriodCases
from monitoring.surveillance.attribution import affects_outcome
from monitoring.surveillance.hospitals import data_checks
from monitoring.surveillance.hospitals.reference import find_faulty_hospitals

HIGH_RESULTS = (ReviewResult.ALARM, ReviewResult.REPEAT_ALERT, ReviewResult.ALERT)


def analyse_period(store: Store, review: Review, cases: PeriodCases, run: Run) -> Analysis:
    """Return every hospital's result for `cases`, given the incidents that are open after `run`."""
    settings, outcome = store.workspace.settings, cases.outcome_name
    if len(np.unique(cases.hospitals.codes[cases.is_observed])) < 2:
        raise InputError(
            f"fewer than two hospitals have a known outcome and a predicted risk from "
            f"{cases.start} to {cases.end}: choose a monitored period"
        )
    with store.begin_read() as db:
        records = register.list_records(db)
        events = outliers.list_events(db, review.id)
        incidents = alerts.list_incidents(db, open_only=True)
        restarts = alerts.get_restart_dates(db)
        current_codes = configurations.get_current_codes(db, run.last_batch)
    earlier_records = [
        record
        for record in records
        if record.review.is_signed_off
        and record.review.outcome == outcome
        and record.review.last_day < review.last_day
    ]
    faults = [incident.finding for incident in incidents if _is_fault_in(incident.finding, cases)]
    entry_codes = [current_codes.get(event.hospital, event.hospital) for event, _ in events]
    previous_codes = [
        current_codes.get(code, code)
        for record in earlier_records[:1]
        for code in record.analysis.results.index
    ]
    counts = _count_cases(cases, settings, {*entry_codes, *previous_codes})
    high_outliers = _find_high_outliers(earlier_records[: review.policy.repeat_reviews])
    # A hospital under review keeps its row, even if it has since been closed.
    departed_codes = pd.Index(entry_codes, dtype=str).difference(counts.index)
    counts = counts.reindex(counts.index.union(departed_codes).rename("hospital"))
    count_columns = ["n", "missing", "absent", "observed"]
    counts = counts.fillna(dict.fromkeys([*count_columns, "expected", "missing_expected"], 0))
    codes = counts.index
    counts = counts.astype(dict.fromkeys(count_columns, int)).assign(
        name=codes.map(settings.get_hospital_name),
        is_reference=~codes.isin(cases.hospitals[~cases.is_reference].unique()),
        has_fault=codes.isin(find_faulty_hospitals(cases.cohort, outcome, faults)),
        has_outcome_fault=codes.isin(_find_outcome_faults(cases, faults)),
        is_checked=[
            bool(data_checks.find_check_date(restarts, code, outcome, run.as_of)) for code in codes
        ],
        was_outlier=codes.isin({current_codes.get(code, code) for code in high_outliers}),
    )
    results, tau2 = classify_hospitals(counts, review.policy, settings.surveillance)
    results.loc[departed_codes, "result"] = ReviewResult.TOO_FEW.value
    context = AnalysisContext(
        title=settings.title,
        outcome_label=capitalise_first(cases.definition.label or outcome),
        event_label=cases.definition.events,
        is_simulated=settings.simulated,
        min_public_count=settings.reports.smallest_public_count,
        tau2=float(tau2),
        last_batch=run.last_batch,
        omission_notice=cases.describe_omitted_cases(),
    )
    stored_columns = results.columns.intersection(outlier_results.c.keys())
    return Analysis(run.id, get_utc_now(), context, results[stored_columns])


def _count_cases(cases: PeriodCases, settings: Settings, known_codes: set[str]) -> pd.DataFrame:
    """Return counts for each hospital that submitted cases, or should have. Absent ones are NaN."""
    counts = compare_units(cases).set_index("hospital")
    counts.index = counts.index.astype(str)
    missing_expected = pd.Series(cases.expected * ~cases.is_observed).groupby(
        np.asarray(cases.hospitals)
    )
    months = data.completeness(cases.cohort, settings)
    first_month = int(cases.cohort.month[cases.rows[0]])
    gaps = months[
        months["month"].between(first_month, get_month(cases.end))
        & months["state"].isin(["absent", "thin"])
    ]
    absent_counts = (gaps["expected"] - gaps["cases"]).clip(lower=0).groupby(gaps["hospital"]).sum()

    first_months = months.groupby("hospital")["month"].min()
    new_codes = first_months.index[first_months > get_month(cases.end)]
    expected_codes = {
        *absent_counts.index,
        *known_codes,
        *(
            code
            for code, hospital in settings.hospitals.items()
            if hospital.opened or code not in new_codes
        ),
    }
    open_codes = {
        code
        for code in expected_codes
        if _is_open_during(settings.hospitals.get(code, HospitalSettings()), cases)
    }
    return counts.reindex(sorted({*counts.index, *open_codes})).assign(
        missing_expected=missing_expected.sum(), absent=absent_counts.round()
    )


def _is_open_during(hospital: HospitalSettings, cases: PeriodCases) -> bool:
    first_day = cases.cohort.day[cases.rows[0]].item()
    return (hospital.opened or date.min) <= cases.end and (hospital.closed or date.max) > first_day


def _is_fault_in(finding: Finding, cases: PeriodCases) -> bool:
    return (
        finding.cause == Cause.DATA
        and finding.kind != FindingKind.DATA_CHECK
        and (finding.since or date.min) <= cases.end
        and (finding.until or date.max) >= cases.start
    )


def _find_outcome_faults(cases: PeriodCases, faults: Sequence[Finding]) -> set[str]:
    return {
        code
        for fault in faults
        if fault.severity == Severity.ALARM
        and affects_outcome(fault, cases.cohort.dictionary, cases.outcome_name)
        for code in fault.affected_hospitals
    }


def _find_high_outliers(records: Sequence[ReviewRecord]) -> set[str]:
    return {
        code
        for record in records
        for code, entry in record.entries.items()
        if entry.stage == ReviewStage.CONFIRMED and entry.result in HIGH_RESULTS
    }
