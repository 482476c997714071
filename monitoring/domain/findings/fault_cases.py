"""Selects the cases that a finding covers."""

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort
from monitoring.domain.findings.evidence import SubmissionEvidence
from monitoring.domain.findings.finding import Finding
from monitoring.domain.findings.spec import Impact
from monitoring.domain.months import get_month


def get_scope_mask(cohort: Cohort, finding: Finding) -> BoolArray:
    """Return the cases at the hospital of `finding`, or all cases if it is national."""
    is_in_scope = [
        finding.scope.is_national or code == finding.hospital for code in cohort.hospitals
    ]
    return np.array(is_in_scope, bool)[cohort.hospital_index]


def get_fault_mask(cohort: Cohort, fault: Finding) -> BoolArray:
    """Return the cases in the scope and period of a data `fault`."""
    mask = get_scope_mask(cohort, fault)
    if fault.spec.impact == Impact.SUBMISSION and fault.since:
        # The cases received for an incomplete period are the first from its start.
        mask &= cohort.month >= get_month(fault.since)
        return mask & (mask.cumsum() <= fault.get_evidence(SubmissionEvidence).received_count)
    # The start and end are estimates, so a month is added on each side.
    if fault.since:
        mask &= cohort.month >= get_month(fault.since) - 1
    if fault.until:
        mask &= cohort.month <= get_month(fault.until) + 1
    return mask
