"""The data monitors: case selection against recoding, blank outcomes, and false alarms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks import registries
from benchmarks.untidy.trials import TableRow, Trials, describe_share
from monitoring.domain.cohort import REVISION, BoolArray, Cohort
from monitoring.domain.findings import Finding, FindingKind, Severity
from monitoring.surveillance.conditions import decline_riskiest_cases
from monitoring.surveillance.data.aggregates import MonthlyAggregator
from monitoring.surveillance.data.case_selection import CASE_SELECTION_SPEC
from monitoring.surveillance.incident_tracker import IncidentTracker
from monitoring.surveillance.monitor import MonitorContext
from monitoring.surveillance.monitors.data_faults import DataMonitor
from monitoring.surveillance.simulation import (
    count_alarms,
    describe_delays,
    describe_rate,
    get_cohort_at_month_end,
)

HORIZON_MONTHS = 8


def run_selection_section(trials: Trials) -> Iterator[TableRow]:
    runs, delays, coding_count, misnamed_count = trials.get_runs(20), [], 0, 0
    for _ in runs:
        cohort, code, start, fault_mask = _draw_fault(trials)
        months = range(start, start + HORIZON_MONTHS)
        selected_cohort = decline_riskiest_cases(cohort, "death", fault_mask)
        kinds = list(_replay_alarm_kinds(trials, selected_cohort, months, code))
        is_named = [CASE_SELECTION_SPEC.name in month_kinds for month_kinds in kinds]
        delays.append(is_named.index(True) + 1 if any(is_named) else np.inf)
        coding_count += any(FindingKind.CODING in month_kinds for month_kinds in kinds)
        kinds = list(
            _replay_alarm_kinds(trials, _recode_as_elective(cohort, fault_mask), months, code)
        )
        misnamed_count += any(CASE_SELECTION_SPEC.name in month_kinds for month_kinds in kinds)
    yield "Riskiest 15% declined: months to be named", describe_delays(delays, HORIZON_MONTHS)
    yield "The same: a coding alarm in 8 months", describe_share(coding_count, len(runs))
    yield "All recoded as elective: named as selection", describe_share(misnamed_count, len(runs))


def run_blank_section(trials: Trials) -> Iterator[TableRow]:
    """A quarter of one hospital's outcomes are blank for six months, and are never completed."""
    runs, cleared_count = trials.get_runs(12), 0
    for _ in runs:
        cohort, code, start, fault_mask = _draw_fault(trials)
        field = cohort.dictionary.outcomes["death"].field
        is_blank = fault_mask & (cohort.month < start + 6)
        is_blank &= trials.rng.random(len(is_blank)) < 0.25
        cases = cohort.cases.assign(**{field: cohort.cases[field].mask(is_blank)})
        months = range(start + 2, start + 30, 2)
        replay = _replay_alarm_kinds(trials, replace(cohort, cases=cases), months, code)
        cleared_count += not all(FindingKind.MISSING_OUTCOMES in kinds for kinds in replay)
    yield "Blank outcomes: not open throughout 30 months", describe_share(cleared_count, len(runs))


def run_quiet_section(trials: Trials) -> Iterator[TableRow]:
    trial, runs, alarm_count = trials.national, trials.get_runs(8), 0
    for _ in runs:
        cohort = registries.shuffle_trial(trial, trials.rng).draw_outcomes(trials.rng)
        alarm_count += count_alarms(
            _replay_findings(trials, cohort, trial.monitored_months)
        ).total()
    yield "Nothing wrong: data monitors' alarms a year", describe_rate(alarm_count, 5 * len(runs))


def _draw_fault(trials: Trials) -> tuple[Cohort, str, int, BoolArray]:
    """Return a cohort, a hospital with about 750 cases a year, a start month and their cases."""
    trial = trials.national
    cohort = trial.draw_outcomes(trials.rng)
    annual_volumes = np.bincount(cohort.hospital_index) / 6
    index = trials.rng.choice(np.abs(annual_volumes - 750).argsort()[:8])
    start = trial.monitored_months.start + 6 + int(trials.rng.integers(18))
    fault_mask = (cohort.hospital_index == index) & (cohort.month >= start)
    return cohort, cohort.hospitals[index], start, fault_mask


def _recode_as_elective(cohort: Cohort, fault_mask: BoolArray) -> Cohort:
    """Recode the non-elective cases in `fault_mask` as elective, at half their predicted risk."""
    urgency, model = cohort.cases["OPERATIVE_URGENCY"], cohort.models["risk"]
    is_recoded = fault_mask & (urgency != "Elective").to_numpy()
    cases = cohort.cases.assign(
        OPERATIVE_URGENCY=urgency.mask(is_recoded, "Elective"),
        **{REVISION: cohort.cases[REVISION] + is_recoded},
    )
    risk = np.where(is_recoded, model.risk / 2, model.risk)
    return replace(cohort, cases=cases, models={"risk": replace(model, risk=risk)})


def _replay_findings(trials: Trials, cohort: Cohort, months: range) -> Iterator[list[Finding]]:
    settings, monitor = trials.national.settings, DataMonitor()
    aggregator, tracker = MonthlyAggregator(), IncidentTracker()
    for month in months:
        month_end_cohort = get_cohort_at_month_end(cohort, month)
        context = MonitorContext(month_end_cohort, settings, {}, tracker.open_findings, aggregator)
        allowance = monitor.budget_share.compute_allowance(month_end_cohort, settings.surveillance)
        findings = monitor.detect_findings(context, allowance)
        tracker.record_findings(month, findings, context.incident_notes)
        yield findings


def _replay_alarm_kinds(
    trials: Trials, cohort: Cohort, months: range, code: str
) -> Iterator[set[str]]:
    for findings in _replay_findings(trials, cohort, months):
        yield {
            finding.kind
            for finding in findings
            if finding.severity == Severity.ALARM and finding.hospital == code
        }
