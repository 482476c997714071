"""Determines when a model's inputs become available: before, during or after surgery."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from monitoring.domain.cohort import BoolArray
from monitoring.domain.dictionary import Dictionary, Phase


def list_trainable_predictors(dictionary: Dictionary, phase: Phase) -> list[str]:
    """Return the predictors that, with all their source fields, are available by `phase`."""
    later_phases: list[Phase] = ["intra", "post"] if phase == "pre" else ["post"]
    return [
        name
        for name in dictionary.get_predictors("pre", "intra")
        if not any(
            list_fields_in_phase(later_phase, [name], dictionary) for later_phase in later_phases
        )
    ]


def resolve_dependencies(
    variables: Iterable[str], dictionary: Dictionary, *, expand_explicit_phase: bool = True
) -> set[str]:
    """Return `variables` and, transitively, the fields that they are derived from.

    Back-fill inputs are excluded, because a back-fill only restores the same value. Unless
    `expand_explicit_phase` is set, a derived field that declares its own phase is not expanded.
    """
    resolved_names, pending_names = set(), set(variables)
    while pending_names:
        resolved_names.add(name := pending_names.pop())
        field = dictionary.fields.get(name)
        if (
            field
            and field.derive
            and (expand_explicit_phase or "phase" not in field.model_fields_set)
        ):
            pending_names |= field.input_fields - resolved_names
    return resolved_names


def list_fields_in_phase(
    phase: Phase, variables: Iterable[str], dictionary: Dictionary
) -> list[str]:
    """Return the fields of `phase` among `variables` and their dependencies.

    A derived field's explicit phase overrides those of its inputs: a pre-operative balloon pump can
    be derived from a column that is filled in at discharge.
    """
    dependencies = resolve_dependencies(variables, dictionary, expand_explicit_phase=False)
    return [
        name
        for name, field in dictionary.fields.items()
        if name in dependencies and field.phase == phase
    ]


def is_known_before_surgery(variables: Sequence[str], dictionary: Dictionary) -> bool:
    return not (
        list_fields_in_phase("intra", variables, dictionary)
        or list_fields_in_phase("post", variables, dictionary)
    )


def is_missing_intraoperative_data(
    variables: Iterable[str], cases: pd.DataFrame, dictionary: Dictionary
) -> BoolArray:
    """Return a mask of the cases in which every intra-operative input is missing."""
    intraoperative_fields = list_fields_in_phase(
        "intra",
        resolve_dependencies(list_fields_in_phase("intra", variables, dictionary), dictionary),
        dictionary,
    )
    input_columns = [
        name
        for name in intraoperative_fields
        if not dictionary.fields[name].derive and name in cases
    ]
    return (
        cases[input_columns].isna().all(axis=1).to_numpy()
        if input_columns
        else np.zeros(len(cases), bool)
    )
