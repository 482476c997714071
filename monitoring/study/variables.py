"""Resolves a recipe's variable sets to columns, and assigns the columns' labels."""

from collections.abc import Mapping

import pandas as pd

from monitoring.domain.dictionary import RESERVED_NAME_PATTERN, Dictionary, Field
from monitoring.domain.errors import ConfigurationError
from monitoring.models.estimators.prepared import FeatureDerivation
from monitoring.registry.phases import list_fields_in_phase
from monitoring.study.design import StudyDesign, match_names

MAX_PROTECTED_LEVELS = 30


def extend_dictionary(
    dictionary: Dictionary, cases: pd.DataFrame, labels: Mapping[str, str]
) -> Dictionary:
    """Return `dictionary` with a field for each derived column and a unique label for each."""
    fields, used_labels = {}, set()
    # Columns in `labels` come first, so that they take precedence when labels collide.
    for name, column in sorted(cases.items(), key=lambda item: item[0] not in labels):
        if RESERVED_NAME_PATTERN.fullmatch(name):
            continue
        if not (field := dictionary.fields.get(name)):
            field = Field(type="category")
            if pd.api.types.is_numeric_dtype(column):
                field = Field(type="boolean" if column.dropna().isin((0, 1)).all() else "number")
        default_label = name.replace("_", " ").capitalize() if name.islower() else name
        label = labels.get(name) or field.label or default_label
        fields[name] = field.model_copy(
            update={"label": f"{label} ({name})" if label in used_labels else label}
        )
        used_labels.add(label)
    ordered_fields = {name: fields[name] for name in cases if name in fields}
    return dictionary.model_copy(update={"fields": dictionary.fields | ordered_fields})


def resolve_variable_sets(
    recipe: StudyDesign, cases: pd.DataFrame, dictionary: Dictionary, preparation: FeatureDerivation
) -> dict[str, list[str]]:
    """Return the columns of each variable set.

    A pattern skips columns that cannot be predictors. Naming such a column explicitly raises an
    error.
    """
    outcomes = {outcome.field for outcome in recipe.outcomes.values()}

    def get_rejection_reason(name: str) -> str | None:
        if name == dictionary.hospital:
            return 'it is the hospital; give the model hospitals = "one-hot" or "random"'
        if name not in cases or name not in dictionary.fields:
            return "there is no such field"
        source_columns = [name, *preparation.select_required_steps([name])[1]]
        if leaking_fields := {
            *dictionary.get_source_fields(source_columns) & outcomes,
            *list_fields_in_phase("post", source_columns, dictionary),
        }:
            return f"{min(leaking_fields)} is an outcome, or is known only afterwards"
        if dictionary.fields[name].type not in ("number", "boolean", "category", "risk"):
            return "it holds dates or free text; if it is a category, say so under [cohort.fields]"
        return None

    phases = {
        "@pre": dictionary.get_predictors("pre"),
        "@intra": dictionary.get_predictors("intra"),
    }
    variable_sets = {}
    for set_name, entries in recipe.variables.items():
        selected_columns = []
        for entry in entries:
            if entry in phases or "*" in entry:
                candidate_columns = phases.get(entry) or match_names([entry], cases.columns)
                usable_columns = [
                    name
                    for name in candidate_columns
                    if not get_rejection_reason(name) and cases[name].nunique(dropna=False) > 1
                ]
                if not usable_columns:
                    raise ConfigurationError(
                        f"variables.{set_name}: {entry} finds no variable in the data"
                    )
                selected_columns += usable_columns
            elif rejection_reason := get_rejection_reason(entry):
                raise ConfigurationError(
                    f"variables.{set_name}: cannot use {entry}: {rejection_reason}"
                )
            else:
                selected_columns.append(entry)
        variable_sets[set_name] = list(dict.fromkeys(selected_columns))
    return variable_sets


def validate_field_references(recipe: StudyDesign, cases: pd.DataFrame) -> None:
    """Validate fields referenced outside the variable sets, where a typo would be ignored."""
    for location, names in recipe.list_field_references():
        if missing_fields := [name for name in names if name not in cases]:
            raise ConfigurationError(
                f"{location}: {missing_fields[0]} is not one of the study's fields"
            )
    for name in recipe.protected:
        if cases[name].nunique() > MAX_PROTECTED_LEVELS:
            raise ConfigurationError(
                f"protected: {name} has over {MAX_PROTECTED_LEVELS} values; derive groups from it"
            )
    for name, outcome in recipe.outcomes.items():
        risks = cases.get(outcome.risk, pd.Series([""])).dropna()
        if outcome.risk and not (risks.dtype == float and risks.between(0, 1).all()):
            raise ConfigurationError(
                f"outcomes.{name}.risk: {outcome.risk} must hold risks from 0 to 1"
            )
