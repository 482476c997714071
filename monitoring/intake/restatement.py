"""Applies edits of the dictionary and of former hospital codes to the stored cases."""

import hashlib
import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.cohort import REVISION, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.rows import (
    HELD_AGAINST,
    Rows,
    count_rows,
    get_stored_columns,
    select_rows,
)
from monitoring.domain.workspace import Workspace
from monitoring.intake.summaries import format_count
from monitoring.store import batches, case_history, configurations
from monitoring.store.configurations import Configuration
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR
from monitoring.store.tables import Db

CHUNK_ROWS = 50_000
_KEY_SETTINGS = ("hospital", "date", "operation_id", "patient_id")
_RULE_SETTINGS = {"type", "min", "max", "implausible", "backfill", "implied", "derive"}


def is_configuration_applied(store: Store) -> bool:
    with store.begin_read() as db:
        return configurations.get_configuration(db) == _build_configuration(store.workspace)


def apply_configuration(store: Store, restated_on: date) -> BatchResult | None:
    """Restate the stored cases if the configuration has changed; return the restatement, if any.

    Raise `ConfigurationError` if a key column has changed.
    """
    if is_configuration_applied(store):
        return None
    configuration = _build_configuration(store.workspace)
    with store.begin_write() as db:
        previous = configurations.get_configuration(db)
        if previous == configuration:
            return None
        result = None
        if batches.get_last_revision_id(db):
            if previous:
                _check_key_columns(previous, configuration)
            else:  # release 0.1.0 recorded none
                previous = replace(configuration, rules_digest="", current_codes={})
            result = _restate_cases(
                db, store.workspace.dictionary, previous, configuration, restated_on
            )
        configurations.add_configuration(db, configuration, batches.get_last_batch_id(db))
        return result


def _build_configuration(workspace: Workspace) -> Configuration:
    dictionary = workspace.dictionary
    rules = [
        {
            name: field.model_dump(include=_RULE_SETTINGS)
            for name, field in dictionary.fields.items()
        },
        list(dictionary.exclusions.items()),
        sorted(dictionary.critical_fields),
        dictionary.earliest.isoformat(),
    ]
    return Configuration(
        {setting: getattr(dictionary, setting) for setting in _KEY_SETTINGS},
        hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest(),
        workspace.settings.current_codes,
    )


def _check_key_columns(previous: Configuration, configuration: Configuration) -> None:
    for setting, stored_column in previous.key_columns.items():
        if (column := configuration.key_columns[setting]) != stored_column:
            old_text, new_text = (
                repr(name) if name else "unset" for name in (stored_column, column)
            )
            raise ConfigurationError(
                f"dictionary.toml: `{setting}` was {old_text} and is now {new_text}, "
                "so corrections "
                "would not find their stored cases: put it back. If a column is only renamed in "
                "the files, give its field the new name under `headers`"
            )


def _restate_cases(
    db: Db,
    dictionary: Dictionary,
    previous: Configuration,
    configuration: Configuration,
    restated_on: date,
) -> BatchResult | None:
    changes = []
    if previous.rules_digest != configuration.rules_digest:
        changes = _find_changed_revisions(db, dictionary)
    changed_count = sum(map(count_rows, changes))
    clauses = _describe_code_changes(previous.current_codes, configuration.current_codes)
    if changed_count:
        clauses.append(
            f"restated {format_count(changed_count, 'case')} under the edited dictionary"
        )
    if not clauses:
        return None
    from monitoring.intake.revision_writer import RevisionWriter

    state = BatchState.RESTATEMENT
    counts = {"rows": changed_count}
    batch_id, summary = batches.get_last_batch_id(db) + 1, "; ".join(clauses)
    result = BatchResult(
        batch_id, str(state), state, restated_on, SYSTEM_ACTOR, summary, [], counts
    )
    held_rows = case_history.load_held_rows(db, dictionary)
    writer = RevisionWriter(db, dictionary, result, changed_count + count_rows(held_rows))
    for rows in changes:
        new_ids = writer.append_revisions(rows, rows[REVISION])
        indices = pd.Index(rows[REVISION]).get_indexer(held_rows[HELD_AGAINST])
        writer.append_held_rows(
            select_rows(held_rows, indices >= 0), new_ids[indices[indices >= 0]]
        )
    return result


def _find_changed_revisions(db: Db, dictionary: Dictionary) -> list[Rows]:
    """Return, in chunks, the cases that `dictionary` changes, each with its current revision id."""
    from monitoring.intake.matching.corrections import compare_revisions
    from monitoring.intake.validation.derivation import reapply_rules

    current_ids = np.array(case_history.list_current_revision_ids(db), np.int64)
    replaced_ids = case_history.get_replaced_ids(
        db, batches.list_batch_ids(db, BatchState.RESTATEMENT)
    )
    changes = []
    for start in range(0, len(current_ids), CHUNK_ROWS):
        ids = current_ids[start : start + CHUNK_ROWS]
        # Starting from before any restatement lets a wider range bring back a blanked value.
        original_ids = np.array([_get_original_id(id_, replaced_ids) for id_ in ids.tolist()])
        rows = _load_sent_values(db, dictionary, original_ids) | {REVISION: ids}
        reapply_rules(rows, dictionary)
        current_rows = case_history.load_revisions_by_id(db, dictionary, ids)
        changes.append(select_rows(rows, ~compare_revisions(rows, current_rows, dictionary)))
    return changes


def _get_original_id(revision_id: int, replaced_ids: dict[int, int]) -> int:
    while revision_id in replaced_ids:
        revision_id = replaced_ids[revision_id]
    return revision_id


def _load_sent_values(db: Db, dictionary: Dictionary, ids: IntArray) -> Rows:
    """Load the revisions `ids` without the effect of rules that `dictionary` no longer has."""
    sent_fields = {f"_sent:{name}": field for name, field in dictionary.submitted_fields.items()}
    fields = get_stored_columns(dictionary) | sent_fields
    rows = case_history.load_revisions_by_id(db, dictionary, ids, fields)
    return rows | {name: rows[f"_sent:{name}"] for name in dictionary.submitted_fields}


def _describe_code_changes(old_codes: dict[str, str], new_codes: dict[str, str]) -> list[str]:
    return [
        f"the cases of {code} now count for {new_codes.get(code, code)}"
        for code in sorted(old_codes | new_codes)
        if old_codes.get(code) != new_codes.get(code)
    ]
