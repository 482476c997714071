"""The analysis base classes."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from monitoring.documents.blocks import Block
from monitoring.domain.config_files import StrictModel
from monitoring.study.design import StudyDesign, match_names
from monitoring.study.results import StudyResults
from monitoring.study.specs import STUDY_OUTCOME_KINDS, NameTuple, StudyOutcomeKind


class Analysis(StrictModel):
    type: str
    title: str
    outcomes: NameTuple = ()

    outcome_kinds: ClassVar[tuple[StudyOutcomeKind, ...]] = STUDY_OUTCOME_KINDS
    first_outcome_only: ClassVar[bool] = False  # applies only if `outcomes` is empty
    has_outcome_heading: ClassVar[bool] = True  # applies only if the recipe has several outcomes
    description: ClassVar[str] = ""

    def generate_blocks(self, results: StudyResults, outcome: str) -> Iterator[Block]:
        raise NotImplementedError

    def get_model_patterns(self) -> Sequence[str]:
        return ()

    def get_applicable_outcomes(self, recipe: StudyDesign) -> list[str]:
        """Return the outcomes of a supported kind that have a model for every model pattern."""
        applicable_outcomes = [
            name
            for name in self.outcomes or recipe.outcomes
            if recipe.outcomes[name].kind in self.outcome_kinds
            and all(
                match_names([model], recipe.get_model_names(name))
                for model in self.get_model_patterns()
            )
        ]
        return (
            applicable_outcomes[:1]
            if self.first_outcome_only and not self.outcomes
            else applicable_outcomes
        )

    def get_validation_error(self, recipe: StudyDesign) -> str | None:
        """Return the reason that this analysis cannot run with `recipe`, or None."""
        applicable_outcomes = self.get_applicable_outcomes(recipe)
        if not applicable_outcomes or not set(self.outcomes) <= set(applicable_outcomes):
            return f"it needs a {' or '.join(self.outcome_kinds)} outcome that its models predict"
        return None


class ModelAnalysis(Analysis):
    models: NameTuple = ("*",)

    def get_model_patterns(self) -> Sequence[str]:
        return self.models

    def select_models(self, recipe: StudyDesign, outcome: str) -> list[str]:
        return match_names(self.models, recipe.get_model_names(outcome))
