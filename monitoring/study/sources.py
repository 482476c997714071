"""Loads a study's cases from a user's file or from the simulator."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from monitoring.domain.cohort import DATE, HOSPITAL, QUARANTINED
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.workspace import DICTIONARY_FILE, PROFILES_DIRECTORY
from monitoring.intake.readers.file_reader import Table, read_table
from monitoring.intake.readers.type_inference import infer_field
from monitoring.intake.readers.typed_columns import merge_case_rows, read_columns
from monitoring.intake.validation.keys import parse_hospitals
from monitoring.study.specs import CohortSpec

# A column with up to this fraction of non-numeric values is inferred as numeric, so that those
# values raise an error instead of becoming category levels.
MAX_INVALID_FRACTION = 0.05


@dataclass(frozen=True)
class CaseSource:
    cases: pd.DataFrame
    dictionary: Dictionary
    exclusion_counts: dict[str, int]  # excluded row count by reason


def load_table(spec: CohortSpec, file: Path | None, seed: int, recipe_directory: Path) -> Table:
    if file:
        profile = _load_profile(spec.profile, recipe_directory) if spec.profile else spec
        return read_table(file, encoding=spec.encoding or profile.encoding)
    from monitoring.simulator import cohorts

    choices = sorted(set(cohorts.__all__) - {"network"})
    if spec.simulate not in choices:
        raise ConfigurationError(
            f"give a file of cases, or set cohort.simulate to one of {', '.join(choices)}"
        )
    simulate = getattr(cohorts, spec.simulate)
    simulator_parameters = sorted(set(inspect.signature(simulate).parameters) - {"seed", "rows"})
    if unknown_parameters := set(spec.planted) - set(simulator_parameters):
        raise ConfigurationError(
            f"cohort.planted has no {min(unknown_parameters)}: "
            f"choose from {', '.join(simulator_parameters)}"
        )
    return Table.from_frame(
        simulate(seed, spec.simulated_rows, **spec.planted), "the simulated cohort"
    )


def _load_profile(profile: str, recipe_directory: Path) -> Dictionary:
    builtin_profiles = {
        path.parent.name: path for path in PROFILES_DIRECTORY.glob(f"*/{DICTIONARY_FILE}")
    }
    return Dictionary.from_file(builtin_profiles.get(profile, recipe_directory / profile))


def load_with_profile(table: Table, profile: str, recipe_directory: Path) -> CaseSource:
    """Clean `table` with the dictionary `profile`, in the same way as monitoring does."""
    from monitoring.intake.validation.cleaning import clean_table

    dictionary = _load_profile(profile, recipe_directory)
    cleaning_result = clean_table(table, dictionary)
    cases = cleaning_result.cases[~cleaning_result.cases[QUARANTINED]]
    unkeyed_row_count = (
        len(table.lines)
        - len(cleaning_result.cases)
        - sum(cleaning_result.exclusion_counts.values())
    )
    exclusion_counts = {
        "Repeated, or with no hospital": unkeyed_row_count,
        **cleaning_result.exclusion_counts,
        "Failed validation": len(cleaning_result.cases) - len(cases),
    }
    return CaseSource(cases, dictionary, exclusion_counts)


def load_columns(
    table: Table, spec: CohortSpec, typed_fields: dict[str, Field], untyped_columns: Iterable[str]
) -> CaseSource:
    """Read only the requested columns. `spec.fields` overrides `typed_fields`."""
    fields = {**typed_fields, **spec.fields}
    if spec.date:
        fields.setdefault(spec.date, Field(type="date"))
    for name in untyped_columns:
        if name not in fields:
            fields[name] = infer_field(
                [table.get_column(table.require_header(name))], MAX_INVALID_FRACTION, name
            )
    if fields:
        table = merge_case_rows(table, spec.date or next(iter(fields)), fields)
    cases = read_columns(
        table, fields, declared_only=True, conventions=spec, operation_date=spec.date
    )
    if spec.date:
        cases[DATE] = cases[spec.date]
    if spec.hospital:
        cases[HOSPITAL] = parse_hospitals(table, table.require_header(spec.hospital))
    # Skip validation: a registry's dictionary requires a hospital and a date, but a study does not.
    dictionary = Dictionary.model_construct(
        name=table.name,
        hospital=spec.hospital or "",
        date=spec.date or "",
        fields=fields,
        outcomes={},
    )
    return CaseSource(cases, dictionary, {})
