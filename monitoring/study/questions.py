"""The schema of a recipe's questions, each of which compares two groups of models."""

from typing import Literal

from pydantic import Field

from monitoring.domain.config_files import StrictModel
from monitoring.study.design import StudyDesign, match_names, validate_names
from monitoring.study.specs import NameTuple

Answer = Literal["yes", "no", "unclear"]


class Question(StrictModel):
    """Asks whether the best of `models` is better than the best of `against`."""

    text: str
    models: NameTuple = Field(min_length=1)
    against: NameTuple = ("*",)
    outcomes: NameTuple = ()
    less_fair_by: str | None = None  # a protected variable: asks whether it is less fair instead
    paper_answer: Answer | dict[str, Answer] | None = None  # for all outcomes, or by outcome
    paper_result: str = ""  # the paper's figures, in words

    def select_models(self, recipe: StudyDesign, outcome: str) -> tuple[list[str], list[str]]:
        """Return the matches of `models`, and the other models that match `against`."""
        available_models = recipe.get_model_names(outcome)
        models = match_names(self.models, available_models)
        return models, [
            name for name in match_names(self.against, available_models) if name not in models
        ]

    def get_applicable_outcomes(self, recipe: StudyDesign) -> list[str]:
        return [
            outcome
            for outcome in self.outcomes or recipe.outcomes
            if all(self.select_models(recipe, outcome))
            and (recipe.outcomes[outcome].is_event or not self.less_fair_by)
        ]

    def get_paper_answer(self, outcome: str) -> Answer | None:
        if isinstance(self.paper_answer, dict):
            return self.paper_answer.get(outcome)
        return self.paper_answer

    def validate_references(self, recipe: StudyDesign) -> None:
        location = f"the question {self.text!r}"
        unmatched_patterns = [
            pattern
            for pattern in (*self.models, *self.against)
            if not match_names([pattern], recipe.models)
        ]
        validate_names(location, unmatched_patterns, recipe.models)
        validate_names(location, self.outcomes, recipe.outcomes)
        if isinstance(self.paper_answer, dict):
            validate_names(location, self.paper_answer, recipe.outcomes)
        if self.less_fair_by and self.less_fair_by not in recipe.protected:
            raise ValueError(f"{location}: add {self.less_fair_by} to `protected`")
        if not self.get_applicable_outcomes(recipe):
            raise ValueError(f"{location}: no outcome has models in both `models` and `against`")
