"""Tests whether a data fault is large enough to explain a hospital's signal."""

from collections.abc import Iterable
from datetime import date

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, DeployedModel, FloatArray
from monitoring.domain.findings import Finding, FindingKind, Impact, Scope, Severity
from monitoring.domain.findings.evidence import MissingOutcomeEvidence
from monitoring.domain.months import format_month, get_first_day
from monitoring.surveillance.attribution import (
    affects_model,
    affects_outcome,
    predict_before_and_after,
)
from monitoring.surveillance.event_counts import EPSILON, apply_odds_ratio, estimate_odds_ratio
from monitoring.surveillance.hospitals import cusum
from monitoring.surveillance.hospitals.comparison import HospitalComparison

MIN_CASES_PER_PERIOD = 20  # before and after a fault starts, to estimate its effect on risk
MIN_RISK_DECREASE_Z = 3.0  # standard errors
MAX_IGNORED_INFLATION = 1.05  # of the event rate, by leaving out blank outcomes


class _Signal:
    """Recomputes one hospital's CUSUM from the start of its signal, with corrected data."""

    def __init__(self, comparison: HospitalComparison, hospital_index: int) -> None:
        cases, cohort = comparison.cases, comparison.cohort
        start_index = comparison.get_signal_indices(hospital_index)[0]
        self._odds_ratio = comparison.settings.odds_ratio
        # These two masks cover the cohort. The other arrays cover `rows`, at all hospitals.
        self.hospital_mask = cohort.hospital_index == hospital_index
        self.peer_mask = cases.is_reference[cohort.hospital_index] & ~self.hospital_mask
        self.rows = cases.rows[start_index:]
        self.outcome, self._risk = cases.outcome[start_index:], cases.peer_risk[start_index:]
        self._is_missing = cohort.get_observed_outcome(comparison.outcome).is_missing[self.rows]

    def compute_peak(
        self, outcome: FloatArray, odds_correction: float, is_affected: BoolArray
    ) -> float:
        """Return the CUSUM's maximum, with `odds_correction` on the risks in `is_affected`."""
        mask = self.hospital_mask[self.rows]
        risk = apply_odds_ratio(self._risk[mask], np.where(is_affected[mask], odds_correction, 1))
        weight = np.nan_to_num(cusum.compute_weights(outcome[mask], risk, self._odds_ratio))
        return float(cusum.compute_path(weight).max())

    def count_blanks_as_non_events(self, is_affected: BoolArray) -> tuple[float, float]:
        """Return the CUSUM's maximum if no blank in `is_affected` is an event, at any hospital.

        The second value is the factor by which those blanks then inflate O/E against the peers'.
        """
        is_blank = is_affected & self._is_missing
        peer_known_share, known_share = (
            1 - _compute_share(self._risk, is_blank, mask)
            for mask in (is_affected & self.peer_mask[self.rows], self.hospital_mask[self.rows])
        )
        peak = self.compute_peak(np.where(is_blank, 0, self.outcome), peer_known_share, is_affected)
        return peak, peer_known_share / max(known_share, EPSILON)


def find_explaining_fault(
    comparison: HospitalComparison, hospital_index: int, faults: Iterable[Finding]
) -> Finding | None:
    """Return the first data alarm in `faults` whose correction would remove the signal.

    A fault that the hospital's peers share has also shifted their calibration, so only the
    difference is corrected.
    """
    cohort, model = comparison.cohort, comparison.cohort.get_benchmark(comparison.outcome)
    if model is None or not len(comparison.get_signal_indices(hospital_index)):
        return None
    signal = _Signal(comparison, hospital_index)
    for fault in faults:
        if fault.since is None or not affects_model(fault, cohort.dictionary, model):
            continue
        start_date = np.datetime64(fault.since)
        is_before_end = cohort.day <= np.datetime64(fault.until or cohort.as_of)
        is_affected = (cohort.day[signal.rows] >= start_date) & is_before_end[signal.rows]
        # The corrected CUSUM must stay below the watch limit, not only the alarm limit.
        limit = comparison.deterioration_cusum.watch_limit[hospital_index]
        if affects_outcome(fault, cohort.dictionary, model.outcome):
            peak, inflation = signal.count_blanks_as_non_events(is_affected)
            limit *= _compute_blank_leniency(inflation, comparison.settings.odds_ratio)
        elif fault.spec.impact == Impact.INPUTS:
            odds_correction = _estimate_odds_correction(
                cohort, model, signal.hospital_mask & is_before_end, start_date
            )
            if fault.scope.is_national:
                odds_correction /= _estimate_odds_correction(
                    cohort, model, signal.peer_mask & is_before_end, start_date
                )
            peak = signal.compute_peak(signal.outcome, odds_correction, is_affected)
        else:
            continue
        if peak < limit:
            return fault
    return None


def depends_on_blanks(comparison: HospitalComparison, hospital_index: int) -> bool:
    """Return whether the hospital's alarm would not hold if no blank outcome were an event.

    That is the worst case for a false alarm, whichever patients' outcomes are left blank.
    """
    if not comparison.event_sums.missing_count[hospital_index]:
        return False
    signal, chart = _Signal(comparison, hospital_index), comparison.deterioration_cusum
    peak, inflation = signal.count_blanks_as_non_events(np.ones(len(signal.rows), bool))
    # The watch limit would confirm about 1 sound hospital in 10 within three years. The alarm
    # limit would withhold most true alarms for a month or more, even with few blanks.
    limit = (chart.watch_limit[hospital_index] + chart.limit[hospital_index]) / 2
    return bool(inflation > MAX_IGNORED_INFLATION and peak < limit)


def find_missing_outcome_fault(
    comparison: HospitalComparison, hospital_index: int
) -> Finding | None:
    """Return a missing-outcomes fault if it explains the signal and is not yet resolved.

    The data monitors detect changes, so they miss a hospital whose outcomes have always been
    incomplete.
    """
    cohort, signal_indices = comparison.cohort, comparison.get_signal_indices(hospital_index)
    outcome = cohort.dictionary.outcomes[comparison.outcome]
    observed = cohort.get_observed_outcome(comparison.outcome)
    month = int(comparison.cases.month[signal_indices[0]])
    row_slice = cohort.get_row_slice(month, comparison.cases.last_month)
    hospital_mask = cohort.hospital_index[row_slice] == hospital_index
    missing_count, due_count = (
        int(mask[row_slice][hospital_mask].sum()) for mask in (observed.is_missing, observed.is_due)
    )
    fault = Finding(
        FindingKind.MISSING_OUTCOMES,
        Severity.ALARM,
        f"{outcome.label or comparison.outcome} is blank after follow-up for {missing_count:,} of "
        f"{due_count:,} "
        f"cases since {format_month(month)} ({missing_count / due_count:.1%}).",
        scope=Scope.for_hospital(comparison.hospital_codes[hospital_index]),
        outcome=comparison.outcome,
        subject=outcome.field,
        since=get_first_day(month),
        evidence=MissingOutcomeEvidence(missing_count=missing_count, cases_since=due_count),
    )
    is_resolved = comparison.restarts.get(fault.incident_key, date.min) >= get_first_day(month)
    return (
        None
        if is_resolved or not missing_count
        else find_explaining_fault(comparison, hospital_index, [fault])
    )


def _compute_share(risk: FloatArray, part_mask: BoolArray, whole_mask: BoolArray) -> float:
    """Return the share of the expected events in `whole_mask` that are also in `part_mask`."""
    return float(risk @ (part_mask & whole_mask) / (risk @ whole_mask + EPSILON))


def _compute_blank_leniency(inflation: float, odds_ratio: float) -> float:
    """Return the factor, from 0 to 1, on the limit below which blanks explain a signal.

    If no blank is an event, the known cases' rate is `inflation` times too high. Below the rate at
    which the CUSUM starts to climb, blanks alone rarely cause a signal, so they excuse less.
    """
    break_even_ratio = (odds_ratio - 1) / np.log(odds_ratio)
    return min(1.0, float(np.log(max(inflation, 1)) / np.log(break_even_ratio)))


def _estimate_odds_correction(
    cohort: Cohort, model: DeployedModel, case_mask: BoolArray, start_date: np.datetime64
) -> float:
    """Return the factor that restores the predicted odds in `case_mask` to their baseline.

    The baseline is the year before `start_date`.
    """
    rows = np.flatnonzero(case_mask & (cohort.day >= start_date - np.timedelta64(365, "D")))
    risk_before, risk_after = predict_before_and_after(
        model, cohort, rows, cohort.day[rows] >= start_date
    )
    if min(len(risk_before), len(risk_after)) < MIN_CASES_PER_PERIOD:
        return 1.0
    log_before, log_after = np.log(risk_before), np.log(risk_after)
    if log_before.mean() - log_after.mean() < MIN_RISK_DECREASE_Z * np.sqrt(
        log_before.var() / len(log_before) + log_after.var() / len(log_after)
    ):
        return 1.0
    baseline_expected = risk_before.mean() * len(risk_after)
    return max(
        1.0,
        float(
            estimate_odds_ratio(
                baseline_expected, risk_after.sum(), (risk_after * (1 - risk_after)).sum()
            )
        ),
    )
