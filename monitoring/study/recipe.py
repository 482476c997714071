"""The recipe schema: a study's design, and the analyses of its results."""

from typing import Self

from pydantic import model_validator

from monitoring.study.analyses import AnyAnalysis
from monitoring.study.analyses.base import Analysis
from monitoring.study.analyses.descriptive import BaselineAnalysis
from monitoring.study.analyses.performance import PerformanceAnalysis
from monitoring.study.design import StudyDesign, match_names, validate_names
from monitoring.study.model_metrics import STUDY_METRICS
from monitoring.study.questions import Question
from monitoring.study.specs import NameTuple


class Recipe(StudyDesign):
    questions: tuple[Question, ...] = ()
    analyses: tuple[AnyAnalysis, ...] = ()

    def list_analyses(self) -> list[Analysis]:
        """Return the recipe's analyses, preceded by baseline and performance if it omits them."""
        requested_types = {analysis.type for analysis in self.analyses}
        return [
            *(
                default_analysis
                for default_analysis in (BaselineAnalysis(), PerformanceAnalysis())
                if default_analysis.type not in requested_types
            ),
            *self.analyses,
        ]

    def list_field_references(self) -> list[tuple[str, NameTuple]]:
        return super().list_field_references() + [
            ("the network's `first`", analysis.first)
            for analysis in self.analyses
            if analysis.type == "network"
        ]

    @model_validator(mode="after")
    def _validate_questions(self) -> Self:
        for question in self.questions:
            question.validate_references(self)
        return self

    @model_validator(mode="after")
    def _validate_analyses(self) -> Self:
        for analysis in self.analyses:
            location = f"the {analysis.type} analysis"
            validate_names(location, analysis.outcomes, self.outcomes)
            unmatched_patterns = [
                pattern
                for pattern in analysis.get_model_patterns()
                if not match_names([pattern], self.models)
            ]
            validate_names(location, unmatched_patterns, self.models)
            validate_names(location, [getattr(analysis, "variables", None)], self.variables)
            validate_names(location, getattr(analysis, "metrics", ()), STUDY_METRICS)
            if error_message := analysis.get_validation_error(self):
                raise ValueError(f"{location}: {error_message}")
        return self
