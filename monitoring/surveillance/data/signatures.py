"""Derives a data fault's signature: the test that separates its faulty cases from the baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import groupby

import numpy as np

from monitoring.domain.cohort import BoolArray, Cohort, FloatArray, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, FindingKind, Impact
from monitoring.domain.findings.evidence import CaseTest, FaultSignature, MissingOutcomeEvidence
from monitoring.domain.findings.fault_cases import get_scope_mask
from monitoring.domain.months import get_month
from monitoring.surveillance.data.aggregates import get_category_levels
from monitoring.surveillance.data.scales import BINOMIAL_SCALE, SampleTotals

MIN_SIGNATURE_Z = 2.0
# Cutoffs for a change of unit, as factors from the baseline median. The first is for kg and lb.
UNIT_CUTOFF_FACTORS = (1.5, 3, 10)


def derive_signatures(
    cohort: Cohort, fault: Finding, case_mask: BoolArray | None = None
) -> tuple[FaultSignature, ...]:
    """Return the best signature of each variable of `fault` that still differs from its baseline.

    Only the cases in `case_mask` are compared, if it is given.
    """
    if fault.since is None:
        return ()
    is_selected = np.ones(len(cohort.day), bool) if case_mask is None else case_mask
    in_scope, is_after = get_scope_mask(cohort, fault), cohort.month >= get_month(fault.since)
    fault_rows = np.flatnonzero(is_selected & in_scope & is_after)
    baseline_masks = [in_scope & ~is_after]
    if fault.kind == FindingKind.UNITS or fault.spec.impact == Impact.OUTCOMES:
        baseline_masks.append(~in_scope & is_after)  # these faults may have no start in the window
    signatures = []
    for variable in filter(cohort.cases.__contains__, fault.variables):
        for baseline_mask in baseline_masks:
            baseline_rows = np.flatnonzero(is_selected & baseline_mask)
            tests = _iter_case_tests(cohort, fault, variable, baseline_rows)
            candidates = list(_build_signatures(cohort, tests, baseline_rows, fault_rows))
            candidates += [
                _negate_signature(signature)
                for signature in candidates
                if signature.test.operator == "above"
            ]
            best = max(candidates, key=compute_signature_z, default=None)
            if best and compute_signature_z(best) >= MIN_SIGNATURE_Z:
                signatures.append(best)
                break
    return tuple(signatures)


def get_baseline_totals(signature: FaultSignature) -> SampleTotals:
    return SampleTotals(*np.array(signature.baseline_counts, float))


def get_fault_totals(signature: FaultSignature) -> SampleTotals:
    return SampleTotals(*np.array(signature.fault_counts, float))


def compute_signature_z(signature: FaultSignature) -> float:
    """Return the z-score of the fault's share against the baseline's, or 0 if it is lower."""
    baseline, fault = get_baseline_totals(signature), get_fault_totals(signature)
    return float(BINOMIAL_SCALE.compute_z(baseline, fault)) if fault.mean > baseline.mean else 0.0


def apply_case_test(cohort: Cohort, test: CaseTest, rows: IntArray) -> FloatArray:
    """Return 1 for each of `rows` that meets `test`, 0 if not, and NaN if it does not apply."""
    is_met, applies = _compare_values(test, *_read_values(cohort, test, rows))
    return np.where(applies, is_met, np.nan)


def _read_values(cohort: Cohort, test: CaseTest, rows: IntArray) -> tuple[FloatArray, BoolArray]:
    """Return the values that `test` compares at `rows`, and a mask of those that are due."""
    if test.outcome:
        observed = cohort.get_observed_outcome(test.outcome)
        values, is_due = observed.value[rows], observed.is_due[rows]
    else:
        column, is_due = (
            cohort.get_column(test.variable),
            _get_due_mask(cohort, test.variable, rows),
        )
        if cohort.dictionary.fields[test.variable].type == "category":
            labels, _ = get_category_levels(cohort.dictionary.fields[test.variable], column)
            value_by_code = np.array([*(test.level in label for label in labels), np.nan])
            values = value_by_code[column.codes[rows]]
        else:
            values = np.abs(column[rows])
    return values, is_due


def _compare_values(
    test: CaseTest, values: FloatArray, is_due: BoolArray
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the cases that meet `test`, and of those to which it applies."""
    if test.operator == "blank":
        return is_due & np.isnan(values), is_due
    is_met = values > test.cutoff if test.operator == "above" else values <= test.cutoff
    return is_due & is_met, is_due & ~np.isnan(values)


def describe_case_test(dictionary: Dictionary, test: CaseTest) -> str:
    """Return a clause such as "Weight is blank"."""
    if test.operator == "blank":
        state = "blank"
    elif test.level or dictionary.fields[test.variable].type == "boolean":
        state = f'{"" if test.operator == "above" else "not "}"{test.level or "yes"}"'
    else:
        state = f"{test.operator} {test.cutoff:g}"
    return f"{dictionary.get_label(test.variable)} is {state}"


def _get_due_mask(cohort: Cohort, variable: str, rows: IntArray) -> BoolArray:
    is_postoperative = cohort.dictionary.fields[variable].phase == "post"
    follow_up_days = max(outcome.follow_up_days for outcome in cohort.dictionary.outcomes.values())
    lag = timedelta(days=follow_up_days if is_postoperative else 0)
    return rows < cohort.day.searchsorted(np.datetime64(cohort.as_of - lag), "right")


def _iter_case_tests(
    cohort: Cohort, fault: Finding, variable: str, baseline_rows: IntArray
) -> Iterator[CaseTest]:
    if fault.spec.impact == Impact.OUTCOMES:
        are_events_absent = fault.get_evidence(MissingOutcomeEvidence).recorded_events is not None
        yield CaseTest(variable, "at most" if are_events_absent else "blank", outcome=fault.outcome)
        return
    if fault.kind == FindingKind.MISSING_VALUES:
        yield CaseTest(variable, "blank")
        return
    field, column = cohort.dictionary.fields[variable], cohort.get_column(variable)
    if field.type == "category":
        tests = [
            CaseTest(variable, "above", level=level)
            for level in get_category_levels(field, column)[1]
        ]
    else:
        magnitudes = np.abs(column[baseline_rows])
        magnitudes, cutoffs = magnitudes[magnitudes > 0], [0.0]
        if field.type != "boolean" and len(magnitudes):
            factors = np.array(UNIT_CUTOFF_FACTORS if fault.kind == FindingKind.UNITS else [1.0])
            cutoffs += (np.median(magnitudes) * np.append(factors, 1 / factors)).tolist()
        # Rounding keeps a patient's exact value out of the stored finding.
        tests = [CaseTest(variable, "above", float(f"{cutoff:.2g}")) for cutoff in cutoffs]
    yield from tests


def _build_signatures(
    cohort: Cohort, tests: Iterable[CaseTest], baseline_rows: IntArray, fault_rows: IntArray
) -> Iterator[FaultSignature]:
    """Yield a signature for each of one variable's `tests`. Those of one level share values."""
    for _, level_group in groupby(tests, lambda test: test.level):
        level_tests = list(level_group)
        periods = [
            _read_values(cohort, level_tests[0], rows) for rows in (baseline_rows, fault_rows)
        ]
        for test in level_tests:
            baseline, fault = (_compare_values(test, *period) for period in periods)
            yield FaultSignature(
                test,
                baseline_counts=_count_results(*baseline),
                fault_counts=_count_results(*fault),
                last_month=int(cohort.month[fault_rows[fault[1]]].max(initial=0)),
            )


def _count_results(is_met: BoolArray, applies: BoolArray) -> tuple[int, int]:
    return int(np.count_nonzero(is_met)), int(np.count_nonzero(applies))


def _negate_signature(signature: FaultSignature) -> FaultSignature:
    """Return the signature of the "at most" test, from that of the "above" test."""
    baseline_count, baseline_total = signature.baseline_counts
    fault_count, fault_total = signature.fault_counts
    return replace(
        signature,
        test=replace(signature.test, operator="at most"),
        baseline_counts=(baseline_total - baseline_count, baseline_total),
        fault_counts=(fault_total - fault_count, fault_total),
    )
