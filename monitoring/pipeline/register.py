"""Loads outcomes from an independent register, and counts each hospital's disagreements with it."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import BatchResult
from monitoring.domain.categoricals import replace_levels
from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.files import hash_file
from monitoring.domain.rows import INVALID_COLUMNS, LINE
from monitoring.intake.matching.case_matching import match_cases
from monitoring.intake.readers.file_reader import Table, read_table
from monitoring.intake.submissions import submit_file
from monitoring.intake.validation.cleaning import clean_tables
from monitoring.pipeline.ingest import get_ingest_lock
from monitoring.store import register
from monitoring.store.configurations import get_current_codes
from monitoring.store.database import Store


@dataclass(frozen=True)
class RegisterResult:
    comparisons: pd.DataFrame  # one row per hospital
    unused_lines: list[int]  # they match no case, or have no readable outcome
    batch_result: BatchResult | None  # None if no case needed a correction


def load_register(
    store: Store, path: Path, outcome: str | None, received_on: date, actor: str
) -> RegisterResult:
    """Compare the register at `path` with the stored cases, and add the outcomes that they lack.

    It creates no case. Nor does it retract an event, because a failed linkage resembles survival.
    """
    dictionary = store.workspace.dictionary
    outcome = _select_outcome(dictionary, outcome)
    table = _read_register(store, path, dictionary.outcomes[outcome].field)
    key = {"digest": hash_file(path), "outcome": outcome}
    with get_ingest_lock(store.workspace):
        pairs = _pair_outcomes(store, table, dictionary.outcomes[outcome].field, received_on)
        is_unreported = (pairs["registered"] == 1) & (pairs["recorded"] == 0)
        is_blank = pairs["recorded"].isna()
        counts = pairs[["hospital"]].assign(
            matched=1,
            unreported=is_unreported,
            blank=is_blank,
            unconfirmed=(pairs["registered"] == 0) & (pairs["recorded"] == 1),
        )
        counts = counts.groupby("hospital", as_index=False).sum()
        # The corrections remove the disagreements, so a file's first comparison is the one kept.
        with store.begin_write() as db:
            if register.load_comparisons(db, **key).empty:
                loaded = pd.Timestamp(received_on)
                register.add_comparisons(db, counts.assign(**key, loaded=loaded, actor=actor))
            comparisons = register.load_comparisons(db, **key)
        batch_result = None
        if len(correction_lines := pairs["line"][is_unreported | is_blank]):
            corrections = _select_lines(table, correction_lines.to_numpy())
            batch_result = submit_file(store, path, received_on, table=corrections, actor=actor)
    unused_lines = np.setdiff1d(table.lines, pairs["line"]).tolist()
    return RegisterResult(comparisons, unused_lines, batch_result)


def _select_outcome(dictionary: Dictionary, requested_name: str | None) -> str:
    names = [name for name, outcome in dictionary.outcomes.items() if outcome.family.is_event]
    if not names:
        raise InputError("the dictionary has no yes-or-no outcome for a register to confirm")
    if requested_name and requested_name not in names:
        raise InputError(
            f"there is no yes-or-no outcome {requested_name!r}: choose from {', '.join(names)}"
        )
    return requested_name or names[0]


def _read_register(store: Store, path: Path, outcome_field: str) -> Table:
    """Read the key and outcome columns only, so that no risk factor is overwritten."""
    dictionary = store.workspace.dictionary
    table = read_table(
        path, limits=store.workspace.settings.intake.limits, encoding=dictionary.encoding
    )

    def list_spellings(name: str) -> tuple[str, ...]:
        return name, *(dictionary.fields[name].headers if name in dictionary.fields else ())

    key_fields = dictionary.key_fields
    if dictionary.operation_id:
        key_fields.remove(dictionary.date)
    outcome_headers = [
        header
        for name in dictionary.get_source_fields([outcome_field])
        if (header := table.find_header(*list_spellings(name))) and name not in key_fields
    ]
    headers = [table.require_header(*list_spellings(name)) for name in key_fields]
    headers += outcome_headers or [table.require_header(outcome_field)]
    columns = {header: column for header, column in table.columns.items() if header in headers}
    return replace(table, columns=columns)


def _pair_outcomes(store: Store, table: Table, field: str, received_on: date) -> pd.DataFrame:
    """Return the line, hospital, and registered and recorded outcomes of each usable row."""
    workspace = store.workspace
    (parsed_batch,) = clean_tables([table], workspace.dictionary, workspace.secret_key, received_on)
    if isinstance(parsed_batch, Refusal):
        raise parsed_batch
    with store.begin_read() as db:
        matches = match_cases(db, parsed_batch, workspace.dictionary, workspace.settings.hospitals)
        hospitals = replace_levels(matches.history[HOSPITAL], get_current_codes(db))
    rows = parsed_batch.rows
    is_usable = matches.is_matched & ~np.isnan(rows[field]) & (rows[INVALID_COLUMNS] == "")
    if not is_usable.any():
        raise InputError(
            f"no row of {table.name} matches a stored case and has a readable {field}: "
            "check its hospital codes, ids and outcomes"
        )
    stored_indices = matches.current_indices[is_usable]
    return pd.DataFrame(
        {
            "line": rows[LINE][is_usable],
            "hospital": np.asarray(hospitals[stored_indices], str),
            "registered": rows[field][is_usable].astype(float),
            "recorded": matches.history[field][stored_indices].astype(float),
        }
    )


def _select_lines(table: Table, lines: np.ndarray) -> Table:
    mask = np.isin(table.lines, lines)
    columns = {header: column.filter_rows(mask) for header, column in table.columns.items()}
    return Table(table.name, columns, table.lines[mask], serial_offset=table.serial_offset)
