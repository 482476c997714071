"""The second stage of cleaning: rules that read several fields of a case."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import DATE, HOSPITAL, BoolArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.implications import apply_implied_values
from monitoring.domain.rows import (
    COMPACT_BOOLEAN_DTYPE,
    INVALID_COLUMNS,
    LINE,
    REASON,
    STATE,
    Column,
    Rows,
    compare_columns,
    count_rows,
    derive_column,
    evaluate_on_rows,
    get_stored_columns,
    get_submitted_column_name,
    make_null_column,
    merge_columns,
)
from monitoring.intake.validation.expectations import ValueCheck, run_checks
from monitoring.intake.validation.field_validation import describe_violation, truncate_dates
from monitoring.intake.validation.keys import NO_HOSPITAL
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.intake.validation.suite import Constraint, Suite


def apply_cross_field_rules(parsed_batches: Sequence[ParsedBatch], dictionary: Dictionary) -> None:
    """Apply the rules that read other fields, and the exclusions, to submitted values in place."""
    suite = Suite(dictionary, date.today())
    rules = _CrossFieldRules(dictionary, suite)
    checks = []
    for parsed_batch in parsed_batches:
        rules.derive_fields(parsed_batch, null_masks={})
        checks.append(rules.build_checks(parsed_batch))
    run_checks(
        [check for batch_checks in checks for check in batch_checks.values()], suite.parameters
    )
    for parsed_batch, batch_checks in zip(parsed_batches, checks, strict=True):
        parsed_batch.expectation_results += [
            check.build_result(parsed_batch.rows[LINE]) for check in batch_checks.values()
        ]
        rules.apply_results(
            parsed_batch,
            {key: check.failed for key, check in batch_checks.items() if check.failed.any()},
        )


def reapply_rules(rows: Rows, dictionary: Dictionary) -> None:
    """Apply the ranges and cross-field rules of `dictionary` to stored `rows`, in place."""
    suite, parsed_batch = Suite(dictionary, date.today()), ParsedBatch(rows)
    columns = {dictionary.date: DATE} | {
        name: get_submitted_column_name(name, field)
        for name, field in dictionary.submitted_fields.items()
        if field.type in ("number", "risk", "date")
    }
    checks = {
        name: ValueCheck(expectation, truncate_dates(rows[column]))
        for name, column in columns.items()
        if (expectation := suite.find_expectation(name, Constraint.RANGE))
    }
    run_checks(list(checks.values()), suite.parameters)
    critical_fields = dictionary.critical_fields | {dictionary.date}
    for name, check in checks.items():
        if name != dictionary.date:
            null_column = make_null_column(dictionary.fields[name], count_rows(rows))
            rows[columns[name]] = merge_columns(check.failed, null_column, rows[columns[name]])
        if name in critical_fields:
            rows[INVALID_COLUMNS][check.failed & ~parsed_batch.has_fault(name)] += f"{name}\n"
    is_withdrawn = rows[STATE] == "withdrawn"
    apply_cross_field_rules([parsed_batch], dictionary)
    rows[STATE][is_withdrawn], rows[REASON][is_withdrawn] = "withdrawn", None


class _CrossFieldRules:
    def __init__(self, dictionary: Dictionary, suite: Suite) -> None:
        self.dictionary = dictionary
        self.suite = suite
        self.stored_fields = get_stored_columns(dictionary)
        self.critical_fields = dictionary.critical_fields
        self.fields = {
            name: field
            for name in dictionary.get_derivation_order()
            if (field := self.stored_fields.get(name))
            and (field.derive or get_submitted_column_name(name, field) != name)
        }

    def derive_fields(
        self, parsed_batch: ParsedBatch, null_masks: dict[tuple[str, Constraint], BoolArray]
    ) -> None:
        rows, row_count = parsed_batch.rows, count_rows(parsed_batch.rows)
        for name, field in self.stored_fields.items():
            if name not in rows:
                rows[name] = self._compact_column(name, make_null_column(field, row_count))

        def mask_failures(column: Column, name: str, *constraints: Constraint) -> Column:
            for constraint in constraints:
                if (name, constraint) in null_masks:
                    column = merge_columns(
                        null_masks[name, constraint],
                        make_null_column(self.stored_fields[name], row_count),
                        column,
                    )
            return column

        for name, field in self.fields.items():
            if not field.derive:
                rows[name] = mask_failures(
                    rows[get_submitted_column_name(name, field)], name, Constraint.PLAUSIBLE
                )
        for name, field in self.fields.items():
            if field.derive:
                rows[name] = mask_failures(
                    derive_column(name, field.derive, rows, self.dictionary),
                    name,
                    Constraint.DERIVED_RANGE,
                    Constraint.PLAUSIBLE,
                )
            elif field.backfill:
                backfill_values = mask_failures(
                    derive_column(name, field.backfill, rows, self.dictionary),
                    name,
                    Constraint.DERIVED_RANGE,
                )
                rows[name] = merge_columns(pd.isna(rows[name]), backfill_values, rows[name])
            if field.implied:
                implied_values = mask_failures(
                    derive_column(name, field.implied, rows, self.dictionary),
                    name,
                    Constraint.DERIVED_RANGE,
                )
                rows[name] = apply_implied_values(field, rows[name], implied_values)
            rows[name] = self._compact_column(name, rows[name])

    def _compact_column(self, name: str, column: Column) -> Column:
        is_compact = self.stored_fields[name].type == "boolean" and name not in self.critical_fields
        return column.astype(COMPACT_BOOLEAN_DTYPE, copy=False) if is_compact else column

    def build_checks(self, parsed_batch: ParsedBatch) -> dict[tuple[str, Constraint], ValueCheck]:
        checks = {}
        for name, field in self.fields.items():
            if field.implausible and (
                expectation := self.suite.find_expectation(name, Constraint.PLAUSIBLE)
            ):
                is_implausible = (
                    evaluate_on_rows(field.implausible, parsed_batch.rows, self.dictionary) == 1
                )
                is_implausible &= ~pd.isna(
                    parsed_batch.rows[get_submitted_column_name(name, field)]
                )
                checks[name, Constraint.PLAUSIBLE] = ValueCheck(expectation, is_implausible)
            if expectation := self.suite.find_expectation(name, Constraint.DERIVED_RANGE):
                values = truncate_dates(np.asarray(parsed_batch.rows[name]))
                checks[name, Constraint.DERIVED_RANGE] = ValueCheck(expectation, values)
        return checks

    def apply_results(
        self, parsed_batch: ParsedBatch, failure_masks: dict[tuple[str, Constraint], BoolArray]
    ) -> None:
        if failure_masks:
            self.derive_fields(parsed_batch, failure_masks)
        rows = parsed_batch.rows
        is_quarantined = np.asarray(rows[INVALID_COLUMNS] != "")
        for (name, constraint), mask in failure_masks.items():
            field = self.fields[name]
            rule_and_remedy = (
                f"implausible, as {field.implausible}",
                "Check it against the related fields",
            )
            action = (
                IssueAction.QUARANTINED if name in self.critical_fields else IssueAction.BLANKED
            )
            parsed_batch.add_issue(
                mask,
                action,
                name,
                *(
                    describe_violation(self.suite.fields[name])
                    if constraint == Constraint.DERIVED_RANGE
                    else rule_and_remedy
                ),
            )
            is_quarantined |= mask & (name in self.critical_fields)
        self._report_supplied_values(parsed_batch)
        rows[STATE] = np.array(["accepted", "quarantined"], object)[is_quarantined.astype(np.int8)]
        rows[REASON] = np.full(count_rows(rows), None)
        for reason, expression in self.dictionary.exclusions.items():
            is_excluded = (evaluate_on_rows(expression, rows, self.dictionary) == 1) & pd.isna(
                rows[REASON]
            )
            rows[STATE][is_excluded], rows[REASON][is_excluded] = "excluded", reason
            parsed_batch.add_issue(is_excluded, IssueAction.EXCLUDED, "", reason)
        rows[STATE][np.asarray(rows[HOSPITAL] == NO_HOSPITAL)] = "unplaced"

    def _report_supplied_values(self, parsed_batch: ParsedBatch) -> None:
        """Record an issue for each value that a `backfill` or `implied` rule supplied."""
        for name, field in self.fields.items():
            if not (field.backfill or field.implied):
                continue
            values = parsed_batch.rows[name]
            submitted_values = parsed_batch.rows[get_submitted_column_name(name, field)]
            has_value, was_missing = ~pd.isna(values), pd.isna(submitted_values)
            sources = ", ".join(sorted(field.input_fields))
            parsed_batch.add_issue(
                has_value & was_missing,
                IssueAction.FILLED,
                name,
                f"missing, so taken from {sources}",
            )
            if field.implied:
                parsed_batch.add_issue(
                    has_value & ~was_missing & ~compare_columns(values, submitted_values),
                    IssueAction.CONVERTED,
                    name,
                    f"contradicted by {sources}, so taken from there",
                    "Check it against the related fields",
                )
