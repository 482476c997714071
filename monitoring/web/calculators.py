"""Estimates for one patient, from a published score or from the live models."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import pandas as pd

from monitoring.documents.formatters import format_number, format_percent
from monitoring.domain.cohort import HOSPITAL
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import Refusal
from monitoring.domain.rows import Rows
from monitoring.models.base import Model
from monitoring.registry import model_versions
from monitoring.scores import SCORES, Score
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.store.models import ModelVersion
from monitoring.web.calculator_form import (
    FormValues,
    Question,
    build_field_questions,
    build_score_questions,
    complete_case,
    complete_score_case,
    parse_case,
    require_adult,
)

MAX_FACTORS = 5


@dataclass(frozen=True)
class PatientEstimate:
    name: str
    outcome: str
    formatted_value: str  # empty if there is no estimate; `source` then gives the reason
    source: str
    # Scaled so that the largest is 1 or -1.
    factors: list[tuple[str, float]] = field(default_factory=list)
    rule: str = ""  # the patient's path through a decision tree


@dataclass(frozen=True)
class CalculatorResult:
    estimates: list[PatientEstimate]
    blank_count: int  # pre-operative questions that are neither answered nor computed
    inferred_answers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ScoreCalculator:
    score: Score
    reads_hospital = False

    @property
    def title(self) -> str:
        return f"{self.score.title} (as published)"

    @cached_property
    def questions(self) -> list[Question]:
        return build_score_questions(self.score)

    def compute_result(self, answers: FormValues, hospital: str) -> CalculatorResult:
        entered_values = parse_case(self.questions, answers)
        require_adult(entered_values["age"][0])
        score, case = self.score, complete_score_case(entered_values, self.questions)
        value = score.compute(case)[0]
        formatted_value = (
            _format_risk(value) if score.is_risk else f"{value:g} point{'' if value == 1 else 's'}"
        )
        outcome = score.outcome.replace("_", " ").capitalize()
        source = f"{score.title}: {score.reference}"
        factors = _select_top_factors(score.contributions(case))
        estimate = PatientEstimate(score.title, outcome, formatted_value, source, factors)
        return CalculatorResult([estimate], _count_blanks(self.questions, case))


@dataclass(frozen=True)
class LiveCalculator:
    title: str
    dictionary: Dictionary
    live_models: Sequence[tuple[ModelVersion, Model]]

    @cached_property
    def variables(self) -> set[str]:
        return {name for _, model in self.live_models for name in model.variables}

    @cached_property
    def questions(self) -> list[Question]:
        return build_field_questions(self.dictionary, self.variables)

    @property
    def reads_hospital(self) -> bool:
        return any(self._has_hospital_input(model) for _, model in self.live_models)

    def compute_result(self, answers: FormValues, hospital: str) -> CalculatorResult:
        """Return each model's estimate. A model that reads the hospital needs `hospital`."""
        entered_values = parse_case(self.questions, answers)
        case = complete_case(entered_values, self.dictionary, self.variables, hospital)
        intraoperative_names = [
            question.name for question in self.questions if question.field.phase == "intra"
        ]
        has_intraoperative_data = not intraoperative_names or not all(
            pd.isna(entered_values[name][0]) for name in intraoperative_names
        )
        estimates = [
            self._compute_estimate(version, model, case, has_intraoperative_data)
            for version, model in self.live_models
        ]
        inferred_answers = self._list_inferred_answers(answers, entered_values, case)
        return CalculatorResult(estimates, _count_blanks(self.questions, case), inferred_answers)

    def _has_hospital_input(self, model: Model) -> bool:
        source_fields = self.dictionary.get_source_fields(model.variables)
        return not source_fields.isdisjoint([HOSPITAL, self.dictionary.hospital])

    def _list_inferred_answers(
        self, answers: FormValues, entered_values: Rows, case: pd.DataFrame
    ) -> list[str]:
        """Describe the values that other answers supplied, other than normal ones."""
        descriptions = []
        for name, definition in self.dictionary.submitted_fields.items():
            if name not in case or not (definition.implied or definition.backfill):
                continue
            value, label = case[name][0], self.dictionary.get_label(name)
            is_entered = any(answers.get(name, ())) and entered_values[name][0] == value
            if is_entered or pd.isna(value) or value in (0, definition.baseline):
                continue
            text = f"{value:g}" if definition.type == "number" else value
            descriptions.append(label if definition.type == "boolean" else f"{label}: {text}")
        return descriptions

    def _compute_estimate(
        self, version: ModelVersion, model: Model, case: pd.DataFrame, has_intraoperative_data: bool
    ) -> PatientEstimate:
        outcome_definition = self.dictionary.outcomes.get(version.outcome)
        outcome_label = (outcome_definition and outcome_definition.label) or version.outcome
        source = f"{version.name}, version {version.version}"
        if version.card["phase"] == "intra":
            outcome_label += ", updated in theatre"
            if not has_intraoperative_data:
                return PatientEstimate(
                    version.name, outcome_label, "", "Enter a value from theatre to see this."
                )
        if self._has_hospital_input(model) and not case[HOSPITAL][0]:
            return PatientEstimate(
                version.name, outcome_label, "", "Choose the hospital to see this."
            )
        value = model.predict(case)[0]
        if math.isnan(value):
            return PatientEstimate(
                version.name, outcome_label, "", f"{source} needs more answers, such as age."
            )
        unit = outcome_definition.events if outcome_definition else ""
        formatted_value = (
            _format_risk(value) if model.family.is_event else f"{format_number(value, 1)} {unit}"
        )
        contributions = model.compute_contributions(case)
        factors = [] if contributions is None else _select_top_factors(contributions)
        labelled_factors = [(self._get_factor_label(name, case), share) for name, share in factors]
        rules = model.get_matching_rules(case)
        return PatientEstimate(
            version.name,
            outcome_label,
            formatted_value,
            source,
            labelled_factors,
            rules[0] if rules else "",
        )

    def _get_factor_label(self, name: str, case: pd.DataFrame) -> str:
        label = "Hospital" if name == HOSPITAL else self.dictionary.get_label(name)
        return f"{label} (not given)" if name in case and pd.isna(case[name][0]) else label


Calculator = ScoreCalculator | LiveCalculator


def get_calculators(store: Store) -> dict[str, Calculator]:
    with store.begin_read() as db:
        return _load_calculators(store, models.get_last_event_id(db))


@lru_cache(maxsize=2)
def _load_calculators(store: Store, last_event: int) -> dict[str, Calculator]:
    dictionary = store.workspace.dictionary
    # Precomputed risks are submitted with the data, so the calculator cannot compute them.
    risk_fields = {
        name for name, definition in dictionary.fields.items() if definition.type == "risk"
    }
    live_models = []
    with store.begin_read() as db:
        for version in models.list_versions(db, last_event=last_event):
            if version.state == "live" and risk_fields.isdisjoint(version.card["variables"]):
                with suppress(model_versions.UnusableModelError):  # it has its own alarm
                    live_models.append(
                        (version, model_versions.load_model(db, version, dictionary))
                    )
    calculators: dict[str, Calculator] = {}
    if len(live_models) > 1:
        calculators["live"] = LiveCalculator("All live models", dictionary, live_models)
    for version, model in live_models:
        title = f"{version.name} (live, version {version.version})"
        calculators[f"live:{version.name}"] = LiveCalculator(title, dictionary, [(version, model)])
    return calculators | {name: ScoreCalculator(score) for name, score in SCORES.items()}


def preload_models(store: Store) -> None:
    """Compute one estimate at startup, so that no request waits for library imports."""
    with suppress(Refusal):
        calculator = next(iter(get_calculators(store).values()))
        answers = {question.name: ["65"] for question in calculator.questions if question.required}
        calculator.compute_result(answers, "")


def _count_blanks(questions: Sequence[Question], case: pd.DataFrame) -> int:
    return sum(
        bool(pd.isna(case[question.name][0]))
        for question in questions
        if question.field.phase == "pre" and question.name in case
    )


def _format_risk(value: float) -> str:
    return "under 0.1%" if value < 0.001 else format_percent(value)


def _select_top_factors(contributions: pd.DataFrame) -> list[tuple[str, float]]:
    contribution_by_name = dict(
        zip(contributions.columns.tolist(), contributions.to_numpy()[0], strict=True)
    )
    top_names = sorted(contribution_by_name, key=lambda name: -abs(contribution_by_name[name]))[
        :MAX_FACTORS
    ]
    return [
        (name, contribution_by_name[name] / abs(contribution_by_name[top_names[0]]))
        for name in top_names
        if contribution_by_name[name]
    ]
