"""Converts tables to cases without a database: parse, validate, assign keys, derive."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import ValidationIssue
from monitoring.domain.cohort import CASE, DATE, HOSPITAL, QUARANTINED, REVISION
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import Refusal
from monitoring.domain.rows import LINE, REASON, STATE, build_case_frame, select_rows
from monitoring.intake.readers.limits import release_unused_memory
from monitoring.intake.readers.table import Table
from monitoring.intake.validation import keys
from monitoring.intake.validation.derivation import apply_cross_field_rules
from monitoring.intake.validation.expectations import run_checks
from monitoring.intake.validation.field_validation import TableValidator
from monitoring.intake.validation.parsed_batch import ParsedBatch
from monitoring.intake.validation.suite import Suite


@dataclass(frozen=True)
class CleaningResult:
    cases: pd.DataFrame  # in the format of `Cohort.cases`
    source_rows: np.ndarray  # each case's position in the table that it came from
    exclusion_counts: dict[str, int]  # by reason
    issues: list[ValidationIssue]


def clean_table(
    source: pd.DataFrame | Table, dictionary: Dictionary, *, secret: bytes = b""
) -> CleaningResult:
    """Return the included cases of `source`, sorted by operation date."""
    table = source if isinstance(source, Table) else Table.from_frame(source)
    if dictionary.operation_id:
        date_field = dictionary.fields.get(dictionary.date)
        table.require_header(dictionary.date, *(date_field.headers if date_field else ()))
    (parsed_batch,) = clean_tables([table], dictionary, secret, date.today())
    if isinstance(parsed_batch, Refusal):
        raise parsed_batch
    included_indices = np.flatnonzero(
        np.isin(parsed_batch.rows[STATE], ["accepted", "quarantined"])
    )
    rows = select_rows(
        parsed_batch.rows,
        included_indices[np.argsort(parsed_batch.rows[DATE][included_indices], kind="stable")],
    )
    positions = np.asarray(np.searchsorted(table.lines, rows[LINE]))
    rows |= {REVISION: positions + 1, QUARANTINED: rows[STATE] == "quarantined"}
    cases = build_case_frame(
        rows, dictionary, [REVISION, CASE, HOSPITAL, DATE, QUARANTINED], dictionary.stored_fields
    )
    reason_counts = pd.Series(parsed_batch.rows[REASON]).value_counts()
    exclusion_counts = {
        reason: int(reason_counts.get(reason, 0)) for reason in dictionary.exclusions
    }
    return CleaningResult(cases, positions, exclusion_counts, parsed_batch.issues)


def clean_tables(
    tables: Iterable[Table],
    dictionary: Dictionary,
    secret: bytes,
    received_on: date,
    sender: str | None = None,
) -> list[ParsedBatch | Refusal]:
    """Clean `tables` in one validation pass. Return a parsed batch or an error for each."""
    suite = Suite(dictionary, received_on)
    validators = [_create_validator(table, dictionary, suite) for table in tables]
    release_unused_memory()
    run_checks(
        [
            check
            for validator in validators
            if isinstance(validator, TableValidator)
            for check in validator.checks.values()
        ],
        suite.parameters,
    )
    results = [
        item if isinstance(item, Refusal) else _build_keyed_batch(item, secret, received_on, sender)
        for item in validators
    ]
    del validators  # frees the tables too, unless the caller holds them
    release_unused_memory()
    apply_cross_field_rules(
        [result for result in results if isinstance(result, ParsedBatch)], dictionary
    )
    release_unused_memory()
    return results


def _create_validator(
    table: Table, dictionary: Dictionary, suite: Suite
) -> TableValidator | Refusal:
    try:
        return TableValidator(table, dictionary, suite)
    except Refusal as error:
        return error


def _build_keyed_batch(
    validator: TableValidator, secret: bytes, received_on: date, sender: str | None
) -> ParsedBatch | Refusal:
    parsed_batch, dictionary = validator.build_batch(), validator.dictionary
    try:
        keys.assign_case_keys(
            parsed_batch,
            validator.table,
            validator.headers,
            validator.is_misaligned,
            dictionary,
            secret,
            sender,
        )
    except Refusal as error:
        return error
    keys.drop_duplicates(parsed_batch, dictionary)
    keys.impute_dates(parsed_batch, dictionary, np.datetime64(received_on))
    return parsed_batch
