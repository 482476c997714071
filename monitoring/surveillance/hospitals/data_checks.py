"""Data checks. Unreported events resemble good results, so an operator must verify those first."""

from collections.abc import Mapping
from datetime import date, timedelta

import numpy as np

from monitoring.domain.findings import Finding, FindingKind, IncidentKey, Scope, Severity
from monitoring.surveillance.hospitals import funnel
from monitoring.surveillance.hospitals.comparison import HospitalComparison

CHECK_VALIDITY = timedelta(days=365)
# Of the expected events. Above this, one poor hospital may be what makes the others look good.
MAX_LOW_OUTLIER_SHARE = 0.2


def build_check_finding(hospital_code: str, outcome: str, summary: str = "") -> Finding:
    """Return the finding whose resolution records a data check.

    It is a watch, because chance gives good results as often as it gives false alarms.
    """
    return Finding(
        FindingKind.DATA_CHECK,
        Severity.WATCH,
        summary,
        scope=Scope.for_hospital(hospital_code),
        outcome=outcome,
        subject=f"data check {outcome}",
    )


def get_check_key(hospital_code: str, outcome: str) -> IncidentKey:
    return build_check_finding(hospital_code, outcome).incident_key


def get_valid_check_date(comparison: HospitalComparison, hospital_code: str) -> date | None:
    """Return the date of the hospital's latest data check, or None if it has no valid one."""
    return find_check_date(
        comparison.restarts, hospital_code, comparison.outcome, comparison.cohort.as_of
    )


def find_check_date(
    restarts: Mapping[IncidentKey, date], hospital_code: str, outcome: str, as_of: date
) -> date | None:
    checked_on = restarts.get(get_check_key(hospital_code, outcome))
    return checked_on if checked_on and as_of - checked_on <= CHECK_VALIDITY else None


def find_unchecked_low_outliers(comparison: HospitalComparison) -> set[str]:
    """Return the reference hospitals below the funnel's outer limit that have no valid check."""
    _, observed, expected, _ = comparison.hospital_totals
    is_tested = comparison.cases.is_reference & (expected > 0)
    bands = funnel.classify_counts(observed, np.where(is_tested, expected, np.nan), comparison.tau2)
    if expected @ (bands == 0) > MAX_LOW_OUTLIER_SHARE * expected.sum():
        return set()
    codes = (comparison.hospital_codes[index] for index in np.flatnonzero(bands == 0))
    return {code for code in codes if not get_valid_check_date(comparison, code)}
