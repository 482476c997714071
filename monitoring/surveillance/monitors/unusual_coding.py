"""Detects a risk factor that one hospital records far more often than the others do.

The data monitors detect changes, so they miss a hospital that has always over-coded. That raises
its expected count, which can hide an excess.
"""

from collections.abc import Iterator
from datetime import date

import numpy as np
from scipy.special import ndtri

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray
from monitoring.domain.findings import (
    Audience,
    Cause,
    Finding,
    FindingKindSpec,
    IncidentKey,
    Scope,
    Severity,
)
from monitoring.domain.findings.evidence import Evidence
from monitoring.domain.findings.spec import CLOSE_AT_NEXT_RUN, Guidance
from monitoring.surveillance.attribution import get_model_input_fields
from monitoring.surveillance.budget import BudgetShare, get_compared_outcomes
from monitoring.surveillance.hospitals.data_checks import CHECK_VALIDITY
from monitoring.surveillance.monitor import MonitorContext, Stage

PERIOD_MONTHS = 12
MIN_CASES, MIN_HOSPITALS = 100, 8
MIN_ODDS_RATIO, MIN_SHARE_DIFFERENCE = 2.5, 0.1  # against the median hospital
MIN_Z = 4  # in standard deviations between hospitals

UNUSUAL_CODING = FindingKindSpec(
    "unusual-coding",
    Cause.DATA,
    Evidence,
    (Audience.OPERATOR, Audience.LEAD),
    Guidance(
        "A risk factor is unusually common",
        "A looser definition or a default value, or real referrals. The data cannot show which.",
        "The hospital checks a sample of these cases against their notes. If they are right, an "
        "operator resolves this incident with a note.",
    ),
    closing_rule=CLOSE_AT_NEXT_RUN,
    headline_topic=None,
    is_attestation=True,
)


class UnusualCodingMonitor:
    stage = Stage.CASE_MIX
    budget_share = BudgetShare(0)  # it raises only watches

    def detect_findings(self, context: MonitorContext, alarms_per_year: float) -> Iterator[Finding]:
        """Yield one watch per hospital, for the factors that no other incident has covered."""
        cohort = context.cohort
        if len(cohort.hospitals) < MIN_HOSPITALS or not len(cohort.month):
            return
        covered_pairs = {
            (code, name)
            for fault in context.findings_by_stage[Stage.DATA]
            for code in fault.affected_hospitals
            for name in fault.variables
        }
        texts_by_code: dict[str, dict[str, str]] = {}
        for name, label, shares, is_unusual in _compare_risk_factors(cohort):
            for index in np.flatnonzero(is_unusual):
                code = cohort.hospitals[index]
                if (code, name) not in covered_pairs and not _is_checked(context, code, name):
                    texts_by_code.setdefault(code, {})[name] = (
                        f"{label} in {shares[index]:.0%} of cases, against "
                        f"{np.nanmedian(shares):.0%} at the median hospital"
                    )
        for code, texts in texts_by_code.items():
            yield Finding(
                UNUSUAL_CODING.name,
                Severity.WATCH,
                f"Recorded in the latest twelve months: {'; '.join(texts.values())}. "
                "If that is over-coding, the hospital's results look better than they are.",
                Scope.for_hospital(code),
                subject=UNUSUAL_CODING.name,
                evidence=Evidence(variables=tuple(texts)),
            )


def _is_checked(context: MonitorContext, hospital: str, field: str) -> bool:
    """Return whether this watch, or an alarm on `field`, was resolved within CHECK_VALIDITY."""
    scope = Scope.for_hospital(hospital)
    return any(
        context.cohort.as_of - context.restarts.get(IncidentKey(Cause.DATA, scope, topic), date.min)
        <= CHECK_VALIDITY
        for topic in (UNUSUAL_CODING.name, field)
    )


def _compare_risk_factors(cohort: Cohort) -> Iterator[tuple[str, str, FloatArray, BoolArray]]:
    """Yield (field, label, share by hospital, outlier mask). A small hospital's share is NaN."""
    rows = cohort.get_row_slice(cohort.month[-1] - PERIOD_MONTHS + 1, cohort.month[-1])
    hospital_indices, hospital_count = cohort.hospital_index[rows], len(cohort.hospitals)
    case_counts = np.bincount(hospital_indices, minlength=hospital_count)
    is_large = case_counts >= MIN_CASES
    if is_large.sum() < MIN_HOSPITALS:
        return
    for name, label, is_present in _iter_risk_factors(cohort, rows):
        counts = np.bincount(hospital_indices[is_present], minlength=hospital_count)
        shares = np.where(is_large, counts / np.maximum(case_counts, 1), np.nan)
        is_unusual = shares - np.median(shares[is_large]) >= MIN_SHARE_DIFFERENCE
        if is_unusual.any():
            present, absent = counts + 0.5, case_counts - counts + 0.5
            deviations = np.log(present / absent) - np.median(np.log(present / absent)[is_large])
            between_sd = np.median(np.abs(deviations[is_large])) / ndtri(0.75)
            z = deviations / np.sqrt(between_sd**2 + 1 / present + 1 / absent)
            is_unusual &= (deviations >= np.log(MIN_ODDS_RATIO)) & (z >= MIN_Z)
            yield name, label, shares, is_unusual


def _iter_risk_factors(cohort: Cohort, rows: slice) -> Iterator[tuple[str, str, BoolArray]]:
    """Yield (field, label, mask) for the benchmarks' inputs that have a normal value.

    Subgroups and their sources are left out, because hospitals do specialise.
    """
    dictionary, input_names = cohort.dictionary, set()
    for model in filter(None, map(cohort.get_benchmark, get_compared_outcomes(cohort))):
        input_names |= get_model_input_fields(dictionary, model)
    variables = dictionary.variables
    input_names -= dictionary.get_source_fields(
        name for name, field in variables.items() if field.subgroup
    )
    for name, field in variables.items():
        if name not in input_names or field.derive or field.phase != "pre":
            continue
        label, values = dictionary.get_label(name), cohort.get_values(name)[rows]
        if field.type == "boolean":
            yield name, label, values == 1
        elif field.baseline:
            baseline_code = cohort.get_column(name).categories.get_indexer([field.baseline])[0]
            yield (
                name,
                f"{label} other than {field.baseline}",
                (values >= 0) & (values != baseline_code),
            )


MONITOR = UnusualCodingMonitor
FINDING_KINDS = (UNUSUAL_CODING,)
