"""The calculator's form fields, and conversion of submitted values to a case."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from monitoring.domain.categoricals import make_categorical
from monitoring.domain.cohort import DATE, HOSPITAL
from monitoring.domain.dictionary import Dictionary, Field
from monitoring.domain.errors import InputError
from monitoring.domain.expressions.evaluator import evaluate_on_columns, get_field_names
from monitoring.domain.implications import apply_implied_values
from monitoring.domain.rows import Column, Rows, make_null_column
from monitoring.intake.identifier_detection import split_header_words
from monitoring.models.single_case import SingleCase
from monitoring.scores import Score
from monitoring.web.calculator_units import InputUnit, list_input_units

FormValues = Mapping[str, Sequence[str]]

MIN_ADULT_AGE = 18

# Some mobile keypads have only a decimal comma. "1,250" is ambiguous, so it is rejected.
DECIMAL_COMMA_PATTERN = re.compile(r"^(-?\d+),(\d\d?)$")

# Display labels for the level identifiers of published scores.
LEVEL_LABELS = {
    "isolated_cabg": "Isolated CABG",
    "single_non_cabg": "One procedure, not CABG",
    "two": "Two procedures",
    "three_plus": "Three or more procedures",
}
# The `implied` rules of published scores' inputs.
IMPLIED_SCORE_INPUTS = {
    "other_than_isolated_cabg": "thoracic_aorta or septal_rupture",
    "weight_of_intervention": '"single_non_cabg" if thoracic_aorta else None',
}


@dataclass(frozen=True)
class Question:
    name: str
    field: Field
    choices: Mapping[str, str]  # maps value to label
    required: bool = False

    @property
    def label(self) -> str:
        return self.field.label or self.name

    @property
    def is_checkbox(self) -> bool:
        """Whether this is a preoperative boolean, for which unchecked means false.

        An intraoperative value may still be unknown, which a checkbox cannot express.
        """
        return self.field.type == "boolean" and self.field.phase == "pre"

    @cached_property
    def units(self) -> list[InputUnit]:
        return list_input_units(self.name, self.field)

    @property
    def unit_key(self) -> str:
        """The key of the selected unit in the form's values."""
        return f"{self.name}:unit"

    def parse_value(self, form_values: FormValues) -> Column:
        """Parse this field of `form_values` into a column of length 1.

        Error messages go only to the page, and never include the submitted value.
        """
        entered_values = [text.strip() for text in form_values.get(self.name, ()) if text.strip()]
        if not entered_values and self.required:
            raise InputError(f"enter the {self.label.lower()}")
        if not entered_values:
            is_false = self.is_checkbox and not self.field.backfill
            return np.zeros(1) if is_false else make_null_column(self.field, 1)
        if self.choices and not set(entered_values) <= set(self.choices):
            raise InputError(f"{self.label}: choose from the list")
        if self.field.type in ("category", "text"):
            return _make_category_column(
                ";".join(entered_values) if self.field.multiple else entered_values[0]
            )
        if self.field.type == "date":
            try:
                return np.array([date.fromisoformat(entered_values[0])], "datetime64[s]")
            except ValueError:
                raise InputError(f"{self.label}: write the date as YYYY-MM-DD") from None
        return np.array([self._parse_number(entered_values[0], self._get_unit(form_values))])

    def _get_unit(self, form_values: FormValues) -> InputUnit:
        units = {unit.name: unit for unit in self.units}
        unit_name = next(iter(form_values.get(self.unit_key, ())), self.units[0].name)
        if unit_name not in units:
            raise InputError(f"{self.label}: choose the unit from the list")
        return units[unit_name]

    def _parse_number(self, text: str, unit: InputUnit) -> float:
        """Return the number in `text`, converted from `unit` to the field's own unit."""
        try:
            value = float(DECIMAL_COMMA_PATTERN.sub(r"\1.\2", text))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or not unit.is_in_range(value):
            remedy = ": check the unit" if len(self.units) > 1 else ""
            raise InputError(f"{self.label} must be a number{unit.describe_range()}{remedy}")
        return value * unit.factor


def build_score_questions(score: Score) -> list[Question]:
    questions = {}
    for score_input in score.inputs:
        low, high = score_input.range or (None, None)
        field = Field(
            type=score_input.type,
            label=score_input.label,
            unit=score_input.unit,
            min=low,
            max=high,
            baseline=next(iter(score_input.levels), None),
            implied=IMPLIED_SCORE_INPUTS.get(score_input.name),
        )
        levels = {
            level: LEVEL_LABELS.get(level, level.capitalize()) for level in score_input.levels
        }
        questions[score_input.name] = Question(
            score_input.name, field, _get_choices(field, levels), score_input.required
        )
    return list(questions.values())


def build_field_questions(dictionary: Dictionary, variables: Iterable[str]) -> list[Question]:
    """Return the questions for `variables`, replacing computed fields with their inputs.

    The age is always required, because it decides whether the models cover the patient.
    """
    age_name = _find_age_field(dictionary.stored_fields)
    required_fields = _get_required_fields(dictionary, {*variables, *filter(None, [age_name])})
    return [
        Question(
            name,
            field,
            _get_choices(field, {level: level for level in field.levels}),
            required=name == age_name,
        )
        for name, field in dictionary.submitted_fields.items()
        if name in required_fields and field.ask
    ]


def _find_age_field(fields: Mapping[str, Field]) -> str | None:
    """Return the name of the field that holds the patient's age in years, if there is one."""
    word_counts = {
        name: len(words)
        for name, field in fields.items()
        if field.type == "number" and not field.derive and field.unit.casefold() in ("", "years")
        for words in (split_header_words(text).split() for text in (name, field.label))
        if "age" in words
    }
    # "Age" is preferred to "Age at diagnosis".
    return min(word_counts, key=word_counts.__getitem__, default=None)


def require_adult(age: float) -> None:
    if age < MIN_ADULT_AGE:
        raise InputError(f"the models do not cover patients under {MIN_ADULT_AGE}")


def parse_case(questions: Sequence[Question], form_values: FormValues) -> Rows:
    case = {question.name: question.parse_value(form_values) for question in questions}
    if questions and not any(_is_answered(question, form_values) for question in questions):
        raise InputError("enter the patient’s details")
    return case


def _is_answered(question: Question, form_values: FormValues) -> bool:
    return any(text.strip() for text in form_values.get(question.name, ()))


def build_case_frame(case: Rows) -> pd.DataFrame:
    return SingleCase(case, index=pd.RangeIndex(1), copy=False)


def complete_score_case(entered_values: Rows, questions: Iterable[Question]) -> pd.DataFrame:
    columns = dict(entered_values)
    for question in questions:
        if rule := question.field.implied:
            implied_column = evaluate_on_columns(rule, entered_values, 1)
            columns[question.name] = apply_implied_values(
                question.field, entered_values[question.name], implied_column
            )
    return build_case_frame(columns)


def complete_case(
    entered_values: Rows, dictionary: Dictionary, variables: Iterable[str], hospital: str
) -> pd.DataFrame:
    """Apply intake's backfill, implication and derivation rules to `entered_values`.

    A value that intake would blank, or a case that it would exclude, raises an error.
    """
    today = np.array([date.today()], "datetime64[s]")
    hospital_column = _make_category_column(hospital)
    columns = {
        **{name: np.zeros(1) for name, field in dictionary.fields.items() if not field.ask},
        **entered_values,
        DATE: today,
        dictionary.date: today,
        HOSPITAL: hospital_column,
        dictionary.hospital: hospital_column,
    }

    def get_column(name: str) -> Column:
        return columns[name] if name in columns else make_null_column(dictionary.fields[name], 1)

    def evaluate_expression(expression: str) -> Column:
        return evaluate_on_columns(
            expression, {name: get_column(name) for name in get_field_names(expression)}, 1
        )

    def compute_field(name: str, expression: str) -> Column:
        field, column = dictionary.fields[name], evaluate_expression(expression)
        if pd.isna(column[0]):
            return make_null_column(field, 1)
        if field.type == "category" and not isinstance(column, pd.Categorical):
            return _make_category_column(f"{column[0]:g}")
        if field.type == "number" and not _is_in_range(column[0], field):
            label = dictionary.get_label(name).lower()
            raise InputError(f"these answers give an impossible {label}")
        return np.sign(np.abs(column)) if field.type == "boolean" else column

    required_fields = _get_required_fields(dictionary, variables)
    for name in filter(required_fields.__contains__, dictionary.get_derivation_order()):
        field = dictionary.fields[name]
        expression = field.derive or (field.backfill if pd.isna(get_column(name)[0]) else None)
        if expression:
            columns[name] = compute_field(name, expression)
        if field.implied:
            implied_column = compute_field(name, field.implied)
            columns[name] = apply_implied_values(field, get_column(name), implied_column)
        if field.backfill and field.type == "boolean" and field.phase == "pre":
            columns[name] = np.nan_to_num(get_column(name))  # the checkbox is unchecked
    _check_coverage(entered_values, dictionary, lambda rule: evaluate_expression(rule)[0] == 1)
    return build_case_frame({name: get_column(name) for name in {*required_fields, HOSPITAL, DATE}})


def _check_coverage(
    entered_values: Rows, dictionary: Dictionary, is_true: Callable[[str], bool]
) -> None:
    """Raise `InputError` for an implausible value, an excluded case or a child."""
    for name, values in entered_values.items():
        rule = dictionary.fields[name].implausible
        if rule and not pd.isna(values[0]) and is_true(rule):
            raise InputError(f"{dictionary.get_label(name)} does not agree with the other answers")
    for reason, expression in dictionary.exclusions.items():
        if is_true(expression):
            raise InputError(f"the models do not cover such cases ({reason.lower()})")
    age_name = _find_age_field(dictionary.stored_fields)
    if age_name and age_name in entered_values:
        require_adult(entered_values[age_name][0])


def _get_required_fields(dictionary: Dictionary, variables: Iterable[str]) -> set[str]:
    required_fields = set(variables)
    for name in reversed(dictionary.get_derivation_order()):
        field = dictionary.fields[name]
        if name in required_fields and (field.derive or not field.ask):
            required_fields |= field.input_fields
    return required_fields


def _make_category_column(text: str) -> pd.Categorical:
    return make_categorical(np.zeros(1, np.int8), [text])


def _get_choices(field: Field, levels: Mapping[str, str]) -> Mapping[str, str]:
    return {"0": "No", "1": "Yes"} if field.type == "boolean" else levels


def _is_in_range(value: float, field: Field) -> bool:
    return (field.min is None or value >= field.min) and (field.max is None or value <= field.max)
