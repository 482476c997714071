"""Finds the inputs with which a model would explain a hospital's poor results away."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, Cohort, IntArray
from monitoring.domain.dictionary import Dictionary
from monitoring.registry.phases import is_known_before_surgery, resolve_dependencies

INELIGIBLE_INPUT_TEXT = "describes the hospital or surgeon, or is not known before surgery"
MAX_TESTED_CASES = 20_000  # the latest ones
# A patient's trait changes between consecutive cases about as often within a hospital as across
# hospitals. A bed count changes far less often within one, even if it is updated every month.
MAX_CHANGE_RATE_RATIO = 0.1
MIN_CHANGE_COUNT = 50


def list_ineligible_inputs(variables: Sequence[str], cohort: Cohort) -> list[str]:
    """Return the `variables` that a benchmark must not read, by the dictionary or the cases."""
    rows = np.arange(len(cohort.cases))[-MAX_TESTED_CASES:]
    # Cases on one date may be sorted by any column, so their order is randomised.
    rows = rows[np.lexsort((np.random.default_rng(0).random(len(rows)), cohort.day[rows]))]
    return [
        name
        for name in variables
        if is_declared_ineligible(name, cohort.dictionary) or _is_hospital_level(name, cohort, rows)
    ]


def is_declared_ineligible(variable: str, dictionary: Dictionary) -> bool:
    """Return whether `variable` depends on who operated, on an outcome or on a later phase."""
    provider_fields = {HOSPITAL, dictionary.hospital, *dictionary.surgeon_fields}
    outcome_fields = {
        name
        for outcome in dictionary.outcomes.values()
        for name in (outcome.field, *outcome.complications)
    }
    return bool(
        not is_known_before_surgery([variable], dictionary)
        or provider_fields & dictionary.get_source_fields([variable])
        or outcome_fields
        & resolve_dependencies([variable], dictionary, expand_explicit_phase=False)
    )


def _is_hospital_level(variable: str, cohort: Cohort, rows: IntArray) -> bool:
    """Return whether `variable` differs between hospitals, and hardly within any of them."""
    if variable not in cohort.dictionary.variables or variable not in cohort.cases:
        return False
    codes, _ = pd.factorize(cohort.cases[variable].array[rows])
    codes, hospitals = codes[codes >= 0], cohort.hospital_index[rows][codes >= 0]
    changes_across = np.diff(codes)[np.diff(hospitals) != 0] != 0
    order = np.argsort(hospitals, kind="stable")
    changes_within = np.diff(codes[order])[np.diff(hospitals[order]) == 0] != 0
    return bool(
        changes_across.sum() >= MIN_CHANGE_COUNT
        and len(changes_within)
        and changes_within.mean() < MAX_CHANGE_RATE_RATIO * changes_across.mean()
    )
