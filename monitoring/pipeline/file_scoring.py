"""Running a published score or a registered model on every row of a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.batch_results import IssueAction
from monitoring.domain.cohort import DATE, HOSPITAL, FloatArray
from monitoring.domain.dictionary import Conventions, Dictionary, Field
from monitoring.domain.errors import InputError
from monitoring.intake.readers.parsing import ColumnParser
from monitoring.intake.readers.table import Table
from monitoring.models.base import Model
from monitoring.registry.phases import is_missing_intraoperative_data, resolve_dependencies
from monitoring.scores import Input, Score

ROMAN_NUMERALS = {"1": "I", "2": "II", "3": "III", "4": "IV"}
PREDICTION_CHUNK_ROWS = 20_000  # so that a model's input matrix fits in the CPU cache


@dataclass(frozen=True)
class FileScores:
    values: FloatArray  # one for each row of the table
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class PublishedScoreScorer:
    """Scores a table whose headers are a published score's input names."""

    score: Score
    conventions: Conventions

    def match_headers(self, table: Table) -> dict[str, str | None]:
        """Return the header in `table` for each input, or None if it is absent."""
        return {
            score_input.name: table.find_header(score_input.name)
            for score_input in self.score.inputs
        }

    def score_table(self, table: Table) -> FileScores:
        input_by_header = {
            table.require_header(score_input.name): score_input
            for score_input in self.score.inputs
            if score_input.required or table.find_header(score_input.name)
        }
        parser = ColumnParser(
            table,
            {
                header: _build_input_field(score_input)
                for header, score_input in input_by_header.items()
            },
            self.conventions,
        )
        frame = pd.DataFrame(
            {
                score_input.name: _parse_input_column(parser, header, score_input)
                for header, score_input in input_by_header.items()
            }
        )
        return FileScores(self.score.compute(frame))


def _build_input_field(score_input: Input) -> Field:
    levels = {
        level: (level.replace("_", " "), ROMAN_NUMERALS.get(level, level))
        for level in score_input.levels
    }
    return Field(type=score_input.type, unit=score_input.unit, levels=levels)


def _parse_input_column(parser: ColumnParser, header: str, score_input: Input) -> np.ndarray:
    parsed_column, expected_format = parser.parse_column(header), "yes or no, 1 or 0"
    is_invalid = parsed_column.unreadable
    if score_input.range:
        is_invalid = (
            is_invalid
            | (parsed_column.values < score_input.range[0])
            | (parsed_column.values > score_input.range[1])
        )
        expected_format = (
            f"a number from {score_input.range[0]:g} to {score_input.range[1]:g} "
            f"({score_input.unit})"
        )
    elif score_input.levels:
        is_invalid = np.array(
            [level not in (None, *score_input.levels) for level in parsed_column.values], bool
        )
        expected_format = f"one of {', '.join(score_input.levels)}"
    if is_invalid.any():
        table = parser.table
        rows_text = _describe_rows(table.lines[is_invalid[parsed_column.codes]].tolist())
        raise InputError(
            f"{header} in {rows_text} of {table.name} must be {expected_format}, or empty: "
            "correct it"
        )
    return parsed_column.to_array()


def _describe_rows(line_numbers: Sequence[int]) -> str:
    return f"row {line_numbers[0]}" + (
        f" (and {len(line_numbers) - 1:,} more)" if len(line_numbers) > 1 else ""
    )


@dataclass(frozen=True)
class RegisteredModelScorer:
    """Scores a table in the registry's format. The hospital, date and id are optional."""

    model: Model
    dictionary: Dictionary

    @property
    def conventions(self) -> Conventions:
        return self.dictionary

    def match_headers(self, table: Table) -> dict[str, str | None]:
        dictionary = self.dictionary
        required_headers: dict[str, str | None] = {}
        key_field_names = {HOSPITAL: dictionary.hospital, DATE: dictionary.date}
        ordered_fields = dict.fromkeys([*dictionary.key_fields, *dictionary.submitted_fields])
        for variable in self.model.variables:
            source_fields = resolve_dependencies(
                [key_field_names.get(variable, variable)], dictionary
            )
            variable_headers = {
                name: self._find_header(table, name)
                for name in ordered_fields
                if name in source_fields
            }
            # A flag such as endocarditis is read from whichever of its columns a registry sends.
            field = dictionary.fields.get(variable)
            if field and field.type == "boolean" and any(variable_headers.values()):
                variable_headers = {
                    name: header for name, header in variable_headers.items() if header
                }
            required_headers |= variable_headers
        return required_headers

    def score_table(self, table: Table) -> FileScores:
        from monitoring.intake.validation.cleaning import clean_table

        model = self.model
        # A placeholder id is a line number, so it needs no pseudonym.
        id_field = self.dictionary.operation_id or self.dictionary.patient_id
        cleaned_table = clean_table(
            self._add_placeholder_keys(table),
            self.dictionary.model_copy(update={"operation_id": id_field}),
        )
        values = np.full(len(table.lines), np.nan)
        lacks_intraoperative_data = is_missing_intraoperative_data(
            model.variables, cleaned_table.cases, self.dictionary
        )
        for start in range(0, len(cleaned_table.cases), PREDICTION_CHUNK_ROWS):
            chunk = slice(start, start + PREDICTION_CHUNK_ROWS)
            values[cleaned_table.source_rows[chunk]] = model.predict(cleaned_table.cases[chunk])
        values[cleaned_table.source_rows[lacks_intraoperative_data]] = np.nan
        source_fields, notes = resolve_dependencies(model.variables, self.dictionary), []
        for issue in cleaned_table.issues:
            has_invalid_input = (
                issue.action in (IssueAction.BLANKED, IssueAction.QUARANTINED)
                and issue.column in source_fields
            )
            if has_invalid_input or issue.action == IssueAction.EXCLUDED:
                values[np.isin(table.lines, issue.rows)] = np.nan
                cause = f"{issue.column} is" if has_invalid_input else "the registry excludes it:"
                notes.append(f"No score for {_describe_rows(issue.rows)}, as {cause} {issue.rule}.")
        return FileScores(values, notes)

    def _find_header(self, table: Table, name: str) -> str | None:
        field = self.dictionary.fields.get(name)
        return table.find_header(name, *(field.headers if field else ()))

    def _add_placeholder_keys(self, table: Table) -> Table:
        """Return `table` without outcomes, and with placeholder keys so that no row is dropped."""
        dictionary = self.dictionary
        source_fields = dictionary.get_source_fields(self.model.variables)
        outcome_fields = (
            dictionary.get_source_fields(outcome.field for outcome in dictionary.outcomes.values())
            - source_fields
        )
        postoperative_fields = [
            name
            for name, field in dictionary.submitted_fields.items()
            if name in outcome_fields and field.phase == "post"
        ]
        placeholders: dict[str, Any] = dict.fromkeys(dictionary.key_fields, table.lines)
        placeholders |= {dictionary.hospital: "unknown", dictionary.date: str(date.today())}
        # The operation date decides the order and century of other dates, such as a birth date.
        if any(
            field.type == "date" and self._find_header(table, name)
            for name, field in dictionary.submitted_fields.items()
        ):
            source_fields.add(DATE)
        complete_columns = {}  # converting these to a frame and back would parse them again
        for name, internal_name in ((dictionary.hospital, HOSPITAL), (dictionary.date, DATE)):
            if (header := self._find_header(table, name)) and source_fields & {name, internal_name}:
                if table.columns[header].equals_text("").any():
                    cells = table.frame[header].astype(str)
                    placeholders[name] = cells.replace("", placeholders[name])
                else:
                    complete_columns[name] = table.columns[header]
        replaced_headers = {
            self._find_header(table, name) for name in [*postoperative_fields, *placeholders]
        }
        retained_columns = {
            header: cells
            for header, cells in table.columns.items()
            if header not in replaced_headers
        }
        placeholder_table = Table.from_frame(pd.DataFrame(placeholders, range(len(table.lines))))
        return replace(
            table, columns=retained_columns | placeholder_table.columns | complete_columns
        )
