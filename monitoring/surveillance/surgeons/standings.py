"""Each surgeon's statistics, verdict and alarm for one outcome.

The statistics are the hospitals', computed on a cohort in which the surgeon is the unit. They pool
a surgeon's hospitals. A finding is read by one hospital's lead, so it counts only that hospital's
cases.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, BoolArray, Cohort
from monitoring.domain.findings import (
    Cause,
    Finding,
    FindingKind,
    IncidentKey,
    Scope,
    ScopeLevel,
    Severity,
    Verdict,
)
from monitoring.domain.findings.evidence import OutcomeEvidence
from monitoring.domain.findings.fault_cases import get_fault_mask
from monitoring.domain.findings.finding import get_complications_topic
from monitoring.domain.months import format_month, get_first_day
from monitoring.domain.outcome_series import OutcomeSeries
from monitoring.domain.settings import Settings
from monitoring.domain.surgeons import NO_SURGEON, get_surgeon_column
from monitoring.surveillance.analysis.comparison import list_surgeon_hospitals
from monitoring.surveillance.analysis.explanation import compute_contrast_z
from monitoring.surveillance.event_counts import compute_deviance_z
from monitoring.surveillance.hospitals import data_checks
from monitoring.surveillance.hospitals.attribution import find_explaining_fault
from monitoring.surveillance.hospitals.comparison import HospitalComparison
from monitoring.surveillance.hospitals.recalibration import build_benchmarked_cases
from monitoring.surveillance.hospitals.related_outcomes import get_primary_outcome
from monitoring.surveillance.hospitals.series import build_outcome_series
from monitoring.surveillance.hospitals.standings import Standings, VerdictResult
from monitoring.surveillance.local_fit.findings import LINKAGE
from monitoring.surveillance.local_fit.qualification import add_fit_caveat

# An excess is the hospital's if the colleagues' own z-score reaches COLLEAGUE_EXCESS_Z, unless
# the surgeon exceeds them by DISTINCT_Z. That is high because the CUSUM selected the period.
COLLEAGUE_EXCESS_Z, DISTINCT_Z = 1.5, 3.0
# An open incident stays with its hospital while that has this share of the largest local excess.
MIN_RETAINED_EXCESS_SHARE = 0.5
# Of a hospital's events. Above it, events with no surgeon could hide any surgeon's excess.
MAX_UNATTRIBUTED_SHARE = 0.1
# Of a signal's cases. A linkage fault in this many may have moved events between surgeons.
MIN_MISLINKED_SHARE = 0.5


def build_surgeon_cohort(cohort: Cohort) -> Cohort:
    """Return `cohort` with each case's surgeon in place of its hospital."""
    return replace(cohort, cases=cohort.cases.assign(**{HOSPITAL: get_surgeon_column(cohort)}))


class SurgeonStandings:
    """`surgeon_cohort` comes from `build_surgeon_cohort`. `alarms_per_year` covers all outcomes."""

    def __init__(
        self,
        hospital_standings: Standings,
        surgeon_cohort: Cohort,
        settings: Settings,
        restarts: Mapping[IncidentKey, date],
        open_findings: Sequence[Finding],
        alarms_per_year: float,
    ) -> None:
        hospitals = self._hospitals = hospital_standings.comparison
        self.outcome = outcome = hospitals.outcome
        self._primary_outcome = get_primary_outcome(surgeon_cohort.dictionary, outcome)
        self._hospital_standings = hospital_standings
        # An incident keeps its subject when its hospital's code changes.
        self._open_subjects = {
            (finding.scope.code, finding.hospital): finding.subject
            for finding in open_findings
            if finding.scope.level == ScopeLevel.SURGEON
            and finding.subject.startswith(self._make_subject(""))
        }
        self._hospital_results = dict(
            zip(
                hospital_standings.hospital_indices, hospital_standings.verdict_results, strict=True
            )
        )
        surgeon_indices = surgeon_cohort.hospital_index[hospitals.cases.rows]
        self._has_cases = np.zeros(  # by surgeon and hospital
            (len(surgeon_cohort.hospitals), len(hospitals.hospital_codes)), bool
        )
        self._has_cases[surgeon_indices, hospitals.cases.hospital] = True
        is_faulty = self._has_cases[:, ~hospitals.cases.is_reference].any(axis=1)
        faulty_surgeons = {surgeon_cohort.hospitals[index] for index in np.flatnonzero(is_faulty)}
        cases = build_benchmarked_cases(surgeon_cohort, outcome, faulty_surgeons)
        # Both levels share one expected risk per case, so surgeons add up to their hospitals.
        cases = replace(cases, risk=hospitals.cases.risk)
        self.comparison = HospitalComparison(
            surgeon_cohort,
            outcome,
            settings,
            self._translate_restarts(restarts) | self._translate_checks(surgeon_cohort.hospitals),
            cases,
            alarms_per_year,
        )
        self._standings = Standings(self.comparison, [])
        self._has_unreliable_cases = (
            self.comparison.sum_by_hospital(self._mask_unreliable_cases()) > 0
        )
        self.results = {
            index: self._revise_verdict(index, result)
            for index, result in zip(
                self._standings.hospital_indices, self._standings.verdict_results, strict=True
            )
            if self.comparison.hospital_codes[index] != NO_SURGEON
        }

    @property
    def alarms(self) -> list[Finding]:
        """A watch is usually chance, so it opens no incident about a person."""
        return [result.finding for result in self.results.values() if result.finding]

    def build_table(self) -> pd.DataFrame:
        """Return the columns of the hospitals' standings, and `surgeon`.

        `hospital` lists each hospital at which the surgeon has a case in the window.
        """
        table = pd.DataFrame(self._standings.get_columns(), index=self._standings.hospital_indices)
        table, first_month = table.loc[list(self.results)], self.comparison.cases.first_month
        start = np.searchsorted(self._hospitals.cohort.month, first_month)
        hospital_lists = list_surgeon_hospitals(
            self.comparison.cohort.cases[HOSPITAL].array[start:],
            self._hospitals.cohort.cases[HOSPITAL].array[start:],
        )
        return table.assign(
            surgeon=table["hospital"],
            hospital=[hospital_lists[index] for index in self.results],
            verdict=[result.verdict.value for result in self.results.values()],
            reason=[result.reason for result in self.results.values()],
            is_reliable=table["is_reliable"].to_numpy()
            & ~self._has_unreliable_cases[list(self.results)],
        )

    def _make_subject(self, hospital: str) -> str:
        """Return the incident's topic. An outcome and its complications share one incident."""
        return f"{self._primary_outcome} at {hospital}"

    def _translate_restarts(self, restarts: Mapping[IncidentKey, date]) -> dict[IncidentKey, date]:
        """Key each surgeon's latest resolution, at any hospital, as `HospitalComparison` does."""
        prefixes = [self._make_subject("")]  # also matches a hospital's former codes
        if self.outcome != self._primary_outcome:
            prefixes.append(get_complications_topic(prefixes[0]))
        return {
            IncidentKey(Cause.HOSPITAL, Scope.for_hospital(key.scope.code), self.outcome): day
            for key, day in sorted(restarts.items(), key=lambda item: item[1])
            if key.scope.level == ScopeLevel.SURGEON and key.topic.startswith(tuple(prefixes))
        }

    def _translate_checks(self, surgeon_codes: Sequence[str]) -> dict[IncidentKey, date]:
        """Date each surgeon's data check by the oldest among their hospitals', if all have one."""
        hospitals = self._hospitals
        check_dates = [
            data_checks.get_valid_check_date(hospitals, code) or date.min
            for code in hospitals.hospital_codes
        ]
        oldest_dates = np.where(
            self._has_cases, np.array(check_dates, "M8[D]"), np.datetime64(hospitals.cohort.as_of)
        ).min(axis=1)
        return {
            data_checks.get_check_key(code, self.outcome): day
            for code, day in zip(surgeon_codes, oldest_dates.tolist(), strict=True)
            if day > date.min
        }

    def build_check_findings(self) -> list[Finding]:
        """Return a data check for each hospital on which a surgeon's "better" verdict waits."""
        waiting_codes = {finding.scope.code for finding in self._standings.data_check_findings}
        is_waiting = np.isin(self.comparison.hospital_codes, list(waiting_codes - {NO_SURGEON}))
        hospital_indices = np.flatnonzero(
            self._has_cases[is_waiting & ~self._has_unreliable_cases].any(0)
        )
        requested_codes = {item.hospital for item in self._hospital_standings.data_check_findings}
        summary = (
            "Some of this hospital's results look better than expected. Unreported "
            f"{self._standings.event_label} would look the same, so a surgeon's verdict waits for "
            "an operator to record a data check."
        )
        return [
            data_checks.build_check_finding(code, self.outcome, summary)
            for code in (self._hospitals.hospital_codes[index] for index in hospital_indices)
            if code not in requested_codes
            and not data_checks.get_valid_check_date(self._hospitals, code)
        ]

    def _mask_unreliable_cases(self) -> BoolArray:
        """Mask the cases of hospitals whose data cannot support a favourable verdict."""
        hospitals, cases = self._hospitals, self.comparison.cases
        is_unattributed = (np.array(self.comparison.hospital_codes) == NO_SURGEON)[cases.hospital]
        is_event = cases.outcome == 1
        is_unreliable = hospitals.sum_by_hospital(is_event & is_unattributed) > np.maximum(
            MAX_UNATTRIBUTED_SHARE * hospitals.sum_by_hospital(is_event), 1
        )
        for index, result in self._hospital_results.items():
            is_unreliable[index] |= (
                result.verdict == Verdict.INCOMPLETE or result.has_doubtful_signal
            )
        return is_unreliable[hospitals.cases.hospital]

    def _revise_verdict(self, index: int, result: VerdictResult) -> VerdictResult:
        if result.finding and self.comparison.deterioration_cusum.has_signal(index):
            return self._get_signal_verdict(index, result)
        if (
            result.verdict in (Verdict.AS_EXPECTED, Verdict.BETTER)
            and self._has_unreliable_cases[index]
        ):
            return VerdictResult(
                Verdict.INCOMPLETE,
                "The hospital's data are incomplete, or too many of its cases name no surgeon.",
            )
        return VerdictResult(result.verdict, result.reason)

    def _get_signal_verdict(self, index: int, result: VerdictResult) -> VerdictResult:
        cases, signal_indices = self.comparison.cases, self.comparison.get_signal_indices(index)
        is_recent = cases.is_observed & (cases.month >= cases.month[signal_indices[0]])
        surgeon_mask = is_recent & (cases.hospital == index)
        counts_text = self._describe_counts(surgeon_mask)
        if result.has_doubtful_signal:
            return VerdictResult(Verdict.WATCH, f"{counts_text} Blank outcomes may explain this.")
        if result.verdict != Verdict.ALARM:
            return VerdictResult(Verdict.WATCH, f"{counts_text} This may yet be chance.")
        hospital_index = self._select_hospital(index, surgeon_mask)
        is_local = is_recent & (self._hospitals.cases.hospital == hospital_index)
        if self._is_explained_by_fault(index, hospital_index, surgeon_mask & is_local):
            caveat = "A fault in the hospital's data may account for this."
        elif self._is_shared_with_colleagues(is_local, surgeon_mask):
            caveat = "Colleagues have a similar excess, so it is not attributed to this surgeon."
        else:
            finding = self._build_finding(index, hospital_index, surgeon_mask & is_local)
            reason = f"{counts_text} Chance is unlikely to explain this."
            alarm = VerdictResult(Verdict.ALARM, reason, finding)
            has_poor_fit = self._hospital_results[hospital_index].has_poor_fit
            return add_fit_caveat(alarm) if has_poor_fit else alarm
        return VerdictResult(Verdict.WATCH, f"{counts_text} {caveat}")

    def _is_explained_by_fault(self, index: int, hospital_index: int, mask: BoolArray) -> bool:
        """Return whether a data alarm at the hospital accounts for the signal's cases in `mask`."""
        cohort, rows = self._hospitals.cohort, self._hospitals.cases.rows[mask]
        faults = self._hospital_standings.data_quality.get_faults(hospital_index)
        return bool(
            self._hospital_results[hospital_index].explained_by
            or find_explaining_fault(self.comparison, index, faults)
            or any(
                get_fault_mask(cohort, fault)[rows].mean() >= MIN_MISLINKED_SHARE
                for fault in faults
                if fault.kind == LINKAGE.name
            )
        )

    def _select_hospital(self, index: int, surgeon_mask: BoolArray) -> int:
        """Return the index of the hospital whose lead is responsible for the surgeon's excess."""
        cases, codes = self._hospitals.cases, self._hospitals.hospital_codes
        excess = self._hospitals.sum_by_hospital(
            np.where(surgeon_mask, cases.outcome - cases.risk, 0)
        )
        surgeon = self.comparison.hospital_codes[index]

        def get_priority(hospital_index: int) -> tuple[bool, float]:
            is_open = (surgeon, codes[hospital_index]) in self._open_subjects
            is_large = excess[hospital_index] >= MIN_RETAINED_EXCESS_SHARE * excess.max()
            return bool(is_open and is_large), excess[hospital_index]

        return max(np.unique(cases.hospital[surgeon_mask]).tolist(), key=get_priority)

    def _is_shared_with_colleagues(self, is_local: BoolArray, surgeon_mask: BoolArray) -> bool:
        outcome, risk = self._hospitals.cases.outcome, self._hospitals.cases.peer_risk
        terms = np.array([outcome - risk, risk, risk * (1 - risk)])
        colleague_z = compute_deviance_z(*terms[:, is_local & ~surgeon_mask].sum(axis=1))
        contrast_z = compute_contrast_z(
            outcome[is_local], risk[is_local], surgeon_mask[None, is_local]
        )
        return bool(colleague_z >= COLLEAGUE_EXCESS_Z and contrast_z[0] < DISTINCT_Z)

    def _describe_counts(self, mask: BoolArray) -> str:
        cases = self.comparison.cases
        return (
            f"Since {format_month(cases.month[mask][0])}: {cases.outcome[mask].sum():,.0f} "
            f"{self._standings.event_label} in {mask.sum():,} cases, "
            f"where {cases.risk[mask].sum():,.1f} were expected."
        )

    def _build_finding(self, index: int, hospital_index: int, mask: BoolArray) -> Finding:
        cases, hospital = self.comparison.cases, self._hospitals.hospital_codes[hospital_index]
        model = self.comparison.cohort.get_benchmark(self.outcome)
        surgeon = self.comparison.hospital_codes[index]
        return Finding(
            FindingKind.SURGEON_OUTCOMES,
            Severity.ALARM,
            f"{self._describe_counts(mask)} These are the surgeon's cases at this hospital.",
            scope=Scope.for_surgeon(surgeon),
            outcome=self.outcome,
            model=model.name if model else "",
            subject=self._open_subjects.get((surgeon, hospital), self._make_subject(hospital)),
            since=get_first_day(cases.month[mask][0]),
            evidence=OutcomeEvidence(
                case_count=int(mask.sum()),
                observed=int(cases.outcome[mask].sum()),
                expected=round(float(cases.risk[mask].sum()), 1),
            ),
            surgeon_hospital=hospital,
        )


def collect_surgeon_results(
    standings_by_outcome: Sequence[SurgeonStandings],
) -> tuple[pd.DataFrame, dict[str, OutcomeSeries]]:
    """Return the table and the chart series that a run stores."""
    standings_by_outcome = [standings for standings in standings_by_outcome if standings.results]
    tables = [standings.build_table() for standings in standings_by_outcome]
    return pd.concat(tables) if tables else pd.DataFrame(), {
        standings.outcome: build_outcome_series(standings.comparison)
        for standings in standings_by_outcome
    }
