"""Selects the cases on which an update may be trained and evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, BoolArray, Cohort, FloatArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, Impact, ScopeLevel
from monitoring.domain.findings.fault_cases import get_fault_mask, get_scope_mask
from monitoring.domain.outcome_families import (
    MIN_PREDICTION,
    OutcomeFamily,
    OutcomeKind,
    get_family,
)
from monitoring.domain.reporting_delay import MAX_COMPLETENESS_ERROR
from monitoring.models.base import Model
from monitoring.registry.phases import list_fields_in_phase
from monitoring.registry.scoring import predict_cases
from monitoring.surveillance.attribution import affects_outcome

# The probability of excluding some hospital as an outlier when all have the same true O/E.
FALSE_EXCLUSION_RATE = 0.05
MIN_PEER_HOSPITALS = 3


@dataclass(frozen=True)
class RetrainingSample:
    """Cases with a known outcome, in order of operation, and the live model's predictions."""

    cohort: Cohort
    kind: OutcomeKind
    rows: np.ndarray  # row indices into `cohort`
    outcome: FloatArray
    live_predictions: FloatArray
    exclusions: tuple[str, ...] = ()  # a description of each excluded group of cases

    @property
    def family(self) -> OutcomeFamily:
        return get_family(self.kind)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selector: slice | BoolArray) -> Self:
        return replace(
            self,
            rows=self.rows[selector],
            outcome=self.outcome[selector],
            live_predictions=self.live_predictions[selector],
        )

    def select_after(self, day: date | None) -> Self:
        return self[self.days > np.datetime64(day or date.min)]

    @cached_property
    def cases(self) -> pd.DataFrame:
        return self.cohort.cases.take(self.rows)

    @property
    def days(self) -> np.ndarray:
        return self.cohort.day[self.rows]

    @property
    def event_count(self) -> int:
        return self.family.count_effective_events(self.outcome)

    @cached_property
    def dispersion(self) -> float:
        """The Pearson dispersion: durations are overdispersed relative to the Poisson fit."""
        if not self.family.is_overdispersed:
            return 1.0
        expected = np.maximum(
            self.live_predictions * self.outcome.sum() / self.live_predictions.sum(), 0.1
        )
        return self.family.estimate_dispersion(self.outcome, expected) or 1.0

    def prepend_history(self, earlier_sample: Self) -> Self:
        """Return this sample preceded by the same hospitals' cases from `earlier_sample`."""
        hospital_indices = self.cohort.hospital_index
        earlier_sample = earlier_sample[
            np.isin(hospital_indices[earlier_sample.rows], hospital_indices[self.rows])
        ]
        return replace(
            self,
            rows=np.r_[earlier_sample.rows, self.rows],
            outcome=np.r_[earlier_sample.outcome, self.outcome],
            live_predictions=np.r_[earlier_sample.live_predictions, self.live_predictions],
        )

    def predict_with_model(self, model: Model) -> FloatArray:
        return predict_cases(model, self.cases, self.cohort.dictionary)


def select_sample(
    cohort: Cohort,
    outcome: str,
    live_model: Model,
    since: date,
    findings: Sequence[Finding],
    end_date: date = date.max,
) -> RetrainingSample:
    """Return the cases with an observed outcome from `since` until before `end_date`.

    Cases affected by a data or hospital alarm, and those at outlying hospitals, are excluded.
    So are recent cases whose events may still be arriving.
    """
    observed_outcome = cohort.get_observed_outcome(outcome)
    selected_mask = observed_outcome.is_observed & (cohort.day >= np.datetime64(since))
    selected_mask &= cohort.day < np.datetime64(end_date)
    exclusions = []
    for finding in findings:
        if (
            affected_mask := _get_affected_mask(cohort, outcome, live_model, finding)
            & selected_mask
        ).any():
            selected_mask &= ~affected_mask
            scope_text = "nationally" if finding.scope.is_national else f"at {finding.scope.code}"
            exclusions.append(
                f"{affected_mask.sum():,} cases {scope_text}, under a {finding.cause} alarm"
            )
    rows = np.flatnonzero(selected_mask)
    required_columns = [
        name
        for name in cohort.dictionary.get_source_fields(live_model.variables)
        if name in cohort.cases
    ]
    risk = predict_cases(
        live_model, cohort.cases[list({DATE, *required_columns})].take(rows), cohort.dictionary
    )
    risk = np.maximum(risk, MIN_PREDICTION)  # a column of zeros would have no O/E
    sample = RetrainingSample(cohort, live_model.kind, rows, observed_outcome.value[rows], risk)[
        ~np.isnan(risk)
    ]
    if (immature_mask := _get_immature_mask(sample, outcome)).any():
        events = cohort.dictionary.outcomes[outcome].events
        exclusions.append(
            f"{immature_mask.sum():,} recent cases, whose {events} may still be arriving"
        )
        sample = sample[~immature_mask]
    while (hospital_index := _find_outlier_hospital(sample)) is not None:
        hospital_mask = cohort.hospital_index[sample.rows] == hospital_index
        code = cohort.hospitals[hospital_index]
        exclusions.append(
            f"{hospital_mask.sum():,} cases at {code}, whose results are far from its peers'"
        )
        sample = sample[~hospital_mask]
    return replace(sample, exclusions=tuple(exclusions))


def _get_affected_mask(
    cohort: Cohort, outcome: str, live_model: Model, alarm: Finding
) -> BoolArray:
    if not _affects_model(cohort.dictionary, outcome, live_model, alarm):
        return np.zeros(len(cohort.day), bool)
    if alarm.spec.impact == Impact.PERFORMANCE:
        return get_scope_mask(cohort, alarm)
    return get_fault_mask(cohort, alarm)


def _get_immature_mask(sample: RetrainingSample, outcome: str) -> BoolArray:
    """Return the cases whose outcomes are, or may be, still incompletely reported.

    Late reports can only lower the O/E. So provisional cases are kept if their O/E is at least 1,
    and at least that of the earlier cases.
    """
    completeness = sample.cohort.get_completeness(outcome)[sample.rows]
    is_provisional = np.isnan(completeness)
    provisional_oe, settled_oe = (
        (sample.outcome[mask].sum() + 0.5) / (sample.live_predictions[mask].sum() + 0.5)
        for mask in (is_provisional, ~is_provisional)
    )
    is_incomplete = np.abs(completeness - 1) > MAX_COMPLETENESS_ERROR
    return is_incomplete | (is_provisional & (provisional_oe < max(settled_oe, 1)))


def _affects_model(dictionary: Dictionary, outcome: str, live_model: Model, alarm: Finding) -> bool:
    if alarm.spec.impact == Impact.NONE or alarm.scope.level == ScopeLevel.SURGEON:
        return False
    if affects_outcome(alarm, dictionary, outcome):
        return True
    if alarm.spec.impact in (Impact.PERFORMANCE, Impact.OUTCOMES):
        return not alarm.outcome or outcome in alarm.outcomes
    # A fault in intra- or post-operative fields does not affect a model that reads neither.
    used_fields = [*live_model.variables, dictionary.outcomes[outcome].field]
    phases = (
        ("pre", "intra")
        if list_fields_in_phase("intra", live_model.variables, dictionary)
        else ("pre",)
    )
    later_phase_fields = {
        name for name, field in dictionary.fields.items() if field.phase not in phases
    }
    return alarm.spec.impact == Impact.SUBMISSION or bool(
        set(alarm.variables) - (later_phase_fields - dictionary.get_source_fields(used_fields))
    )


def _find_outlier_hospital(sample: RetrainingSample) -> int | None:
    """Return the index of the hospital whose O/E is furthest from its peers', or None.

    None means that sampling error and between-hospital variation explain every difference.
    """
    hospital_indices = sample.cohort.hospital_index[sample.rows]
    present_hospitals = np.flatnonzero(np.bincount(hospital_indices, sample.live_predictions))
    if len(present_hospitals) <= MIN_PEER_HOSPITALS:
        return None
    observed, expected, variance = (
        np.bincount(hospital_indices, weights)[present_hospitals]
        for weights in (
            sample.outcome,
            sample.live_predictions,
            sample.family.compute_variances(sample.live_predictions),
        )
    )
    peer_oe = (observed.sum() - observed) / (expected.sum() - expected)
    residual_variance = sample.dispersion * variance / expected / (1 - expected / expected.sum())
    # On the square-root scale, small counts are nearly normal.
    residual = 2 * (np.sqrt(observed + 3 / 8) - np.sqrt(peer_oe * expected + 3 / 8))
    z = residual / np.sqrt(np.maximum(residual_variance, 1e-9))
    robust_sd = max(1, np.median(np.abs(z - np.median(z))) / NormalDist().inv_cdf(0.75))
    critical_z = robust_sd * NormalDist().inv_cdf(
        1 - FALSE_EXCLUSION_RATE / (2 * len(present_hospitals))
    )
    return int(present_hospitals[np.abs(z).argmax()]) if np.abs(z).max() > critical_z else None
