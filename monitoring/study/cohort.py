"""Builds a `Study` from a recipe: reads the cases, prepares them and applies exclusions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.cohort import DATE, HOSPITAL, FloatArray
from monitoring.domain.dictionary import Field
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.expressions.evaluator import evaluate_expression, get_field_names
from monitoring.intake.readers.file_reader import Table
from monitoring.models.estimators.prepared import FeatureDerivation
from monitoring.scores import SCORES
from monitoring.study import sampling, sources, splits
from monitoring.study.code_tables import read_code_groups
from monitoring.study.dataset import Study, resolve_score_inputs
from monitoring.study.design import StudyDesign, match_names
from monitoring.study.specs import OutcomeSpec
from monitoring.study.variables import (
    extend_dictionary,
    resolve_variable_sets,
    validate_field_references,
)


def build_study[RecipeT: StudyDesign](
    recipe: RecipeT, recipe_directory: Path, file: Path | None, is_quick: bool = False
) -> Study[RecipeT]:
    """Build the study from `file`, or from simulated cases if `file` is None.

    Paths in the recipe are relative to `recipe_directory`.
    """
    recipe = recipe.apply_quick_limits() if is_quick else recipe
    spec = recipe.cohort
    codes: dict[str, dict[str, tuple[str, ...]]] = {}
    labels: dict[str, str] = {}
    for code_spec in spec.codes:
        groups, group_labels = read_code_groups(code_spec, recipe_directory)
        codes[code_spec.column] = codes.get(code_spec.column, {}) | groups
        labels |= group_labels
    preparation = FeatureDerivation(codes=codes, derive=list(spec.derive.items()))

    table = sources.load_table(spec, file, recipe.seed, recipe_directory)
    if spec.profile:
        source = sources.load_with_profile(table, spec.profile, recipe_directory)
    else:
        source = _load_referenced_columns(table, recipe, preparation)
    columns = {
        *source.cases.columns,
        *spec.derive,
        *(flag_name for flags in codes.values() for flag_name in flags),
    }
    scores = {
        name: resolve_score_inputs(name, recipe, source.dictionary, columns)
        for name in _iter_referenced_columns(recipe)
        if name in SCORES and name not in columns
    }
    preparation = preparation.model_copy(update={"scores": scores})
    cases = preparation.add_derived_columns(source.cases.reset_index(drop=True))

    included_rows, exclusion_counts = _apply_exclusions(
        recipe, cases, recipe.quick.rows if is_quick and file else None
    )
    cases = cases.iloc[included_rows].reset_index(drop=True)
    dictionary = extend_dictionary(source.dictionary, cases, labels | spec.labels)
    study = Study(
        recipe,
        file.name if file else None,
        is_quick,
        cases,
        dictionary,
        preparation,
        # Report a recipe's exclusion rule even if it matches no rows, because that may be a typo.
        {
            reason: row_count
            for reason, row_count in (source.exclusion_counts | exclusion_counts).items()
            if row_count or reason in spec.exclude
        },
        resolve_variable_sets(recipe, cases, dictionary, preparation),
        {name: _build_target(name, outcome, cases) for name, outcome in recipe.outcomes.items()},
        {},
    )
    for outcome in recipe.outcomes:
        published_models = filter(
            None,
            (
                study.build_published_model(model_name, outcome)
                for model_name in recipe.get_model_names(outcome)
            ),
        )
        study.scorable_masks[outcome] = ~np.isnan(
            sum((model.predict(cases) for model in published_models), np.zeros(len(cases)))
        )
    validate_field_references(recipe, cases)
    splits.validate_splits(study)
    return study


def _iter_referenced_columns(recipe: StudyDesign) -> Iterator[str]:
    """Yield the column names and column patterns that the recipe references directly."""
    for outcome in recipe.outcomes.values():
        yield from filter(None, (outcome.field, outcome.risk))
    for entries in recipe.variables.values():
        yield from entries
    yield from recipe.protected


def _load_referenced_columns(
    table: Table, recipe: StudyDesign, preparation: FeatureDerivation
) -> sources.CaseSource:
    spec = recipe.cohort
    expressions = [
        *spec.exclude.values(),
        *spec.score_inputs.values(),
        *(outcome.eligible for outcome in recipe.outcomes.values() if outcome.eligible),
    ]
    requested_columns = set().union(*map(get_field_names, expressions))
    for entry in _iter_referenced_columns(recipe):
        if "*" in entry:
            requested_columns.update(match_names([entry], table.frame.columns))
        elif not entry.startswith("@") and (entry not in SCORES or table.find_header(entry)):
            requested_columns.add(entry)
    for name in {
        *_iter_referenced_columns(recipe),
        *(model.score for model in recipe.models.values() if model.score),
    }:
        if name in SCORES:
            requested_columns.update(
                entry.name for entry in SCORES[name].inputs if table.find_header(entry.name)
            )
    _, columns = preparation.select_required_steps([*requested_columns, *spec.derive])

    typed_fields = {column: Field(type="text") for column in preparation.codes}
    typed_fields |= {
        column: Field(type="risk")
        for model in recipe.models.values()
        for column in model.risk.values()
    }
    for outcome in recipe.outcomes.values():
        if outcome.field in columns and outcome.is_event:
            typed_fields[outcome.field] = Field(type="boolean")
        elif outcome.field in columns:
            is_number = outcome.is_quantity or outcome.cuts
            typed_fields[outcome.field] = Field(type="number" if is_number else "category")
    return sources.load_columns(table, spec, typed_fields, columns)


def _apply_exclusions(
    recipe: StudyDesign, cases: pd.DataFrame, max_rows: int | None
) -> tuple[np.ndarray, dict[str, int]]:
    """Return the indices of the included rows, and the excluded row count by reason."""
    exclusion_masks = {
        reason: (evaluate_expression(expression, cases) == 1).to_numpy()
        for reason, expression in recipe.cohort.exclude.items()
    }
    targets = [_build_target(name, outcome, cases) for name, outcome in recipe.outcomes.items()]
    exclusion_masks["Outcome not known"] = np.isnan(targets).all(0)
    if recipe.splits.later_from:
        exclusion_masks["Date not known"] = cases[DATE].isna().to_numpy()
    if any(model.hospitals != "ignored" for model in recipe.models.values()):
        exclusion_masks["Hospital not known"] = cases[HOSPITAL].isna().to_numpy()
    is_included, exclusion_counts = np.ones(len(cases), bool), {}
    for reason, is_excluded in exclusion_masks.items():
        exclusion_counts[reason] = int((is_included & is_excluded).sum())
        is_included &= ~is_excluded
    rows = sampling.sample_rows(np.flatnonzero(is_included), max_rows, recipe.seed)
    return rows, exclusion_counts | {
        "Left out at random, for a quick run": int(is_included.sum()) - len(rows)
    }


def _build_target(name: str, spec: OutcomeSpec, cases: pd.DataFrame) -> FloatArray:
    if spec.field not in cases:
        raise ConfigurationError(f"outcomes.{name}: there is no field {spec.field}")
    column = cases[spec.field]
    if spec.kind == "groups" and not spec.cuts:
        values = pd.Index(spec.groups).get_indexer(column.astype(object)).astype(float)
        is_valid, expected_description = values >= 0, f"one of {', '.join(spec.groups)}"
    elif not pd.api.types.is_float_dtype(column):
        raise InputError(f"outcomes.{name}: {spec.field} must hold numbers, or yes and no")
    elif spec.is_event:
        values = column.to_numpy()
        is_valid, expected_description = np.isin(values, (0, 1)), "yes or no"
    else:
        values = np.digitize(column, spec.cuts) if spec.cuts else column.to_numpy()
        is_valid, expected_description = values >= 0, "0 or more"
    is_observed = column.notna().to_numpy()
    if not is_valid[is_observed].all():
        raise InputError(
            f"outcomes.{name}: every value of {spec.field} must be {expected_description}, or empty"
        )
    if spec.eligible:
        is_observed = is_observed & (evaluate_expression(spec.eligible, cases) != 0).to_numpy()
    return np.where(is_observed, values, np.nan)
