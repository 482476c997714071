"""The part of a recipe that defines the cohort, the splits and the models."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from monitoring.domain.config_files import StrictModel
from monitoring.scores import SCORES
from monitoring.study.learners import RANKING_LEARNERS, STUDY_LEARNERS
from monitoring.study.model_metrics import STUDY_METRICS, get_default_metrics, get_supported_metrics
from monitoring.study.specs import (
    CohortSpec,
    ModelSpec,
    NameTuple,
    OutcomeSpec,
    QuickSpec,
    SelectionSpec,
    SplitSpec,
    TuningSpec,
)


class StudyDesign(StrictModel):
    title: str
    question: str = ""
    paper: str = ""
    departures: tuple[str, ...] = ()
    seed: int = Field(default=0, ge=0, lt=2**31)
    metrics: NameTuple = ()  # conclusions use the first metric that applies to an outcome
    resamples: int = Field(default=1000, ge=20, le=10_000)
    protected: NameTuple = ()  # fairness is measured across the levels of each
    # For fairness; default: the event rate.
    threshold: float | None = Field(default=None, gt=0, lt=1)
    cohort: CohortSpec = CohortSpec()
    outcomes: dict[str, OutcomeSpec] = Field(min_length=1)
    variables: dict[str, Annotated[NameTuple, Field(min_length=1)]] = {}
    splits: SplitSpec
    tuning: TuningSpec = TuningSpec()
    selections: dict[str, SelectionSpec] = {}
    models: dict[str, ModelSpec] = Field(min_length=1)
    quick: QuickSpec = QuickSpec()

    def get_outcome_label(self, outcome: str) -> str:
        return self.outcomes[outcome].label or outcome

    def get_model_names(self, outcome: str) -> list[str]:
        """Return the names of the models that can predict `outcome`."""
        spec = self.outcomes[outcome]

        def is_applicable(model: ModelSpec) -> bool:
            if model.outcomes and outcome not in model.outcomes:
                return False
            if model.risk:
                return outcome in model.risk and spec.is_event
            if model.learner and model.hospitals != "random":
                return spec.kind in STUDY_LEARNERS[model.learner].kinds
            return spec.is_event

        return [name for name, model in self.models.items() if is_applicable(model)]

    def get_metric_names(self, outcome: str) -> list[str]:
        """Return the recipe's metrics that apply to `outcome`, or else the default ones."""
        kind = self.outcomes[outcome].kind
        return [name for name in self.metrics if name in get_supported_metrics(kind)] or list(
            get_default_metrics(kind)
        )

    def list_field_references(self) -> list[tuple[str, NameTuple]]:
        """Return (location in the recipe, field names) for references outside `variables`."""
        return [
            ("protected", self.protected),
            *((f"selections.{name}.always", spec.always) for name, spec in self.selections.items()),
        ]

    def apply_quick_limits(self) -> Self:
        """Return a copy of the recipe with its sizes capped by the `quick` settings."""
        limits = self.quick
        split_updates = {"repeats": min(self.splits.repeats, limits.repeats)}
        tuning_updates: dict[str, object] = {"settings": min(self.tuning.settings, limits.settings)}
        if self.tuning.search != "none":
            tuning_updates |= {"search": "random", "folds": 2}
        cohort_updates = {"simulated_rows": min(self.cohort.simulated_rows, limits.rows)}
        return self.model_copy(
            update={
                "cohort": self.cohort.model_copy(update=cohort_updates),
                "resamples": min(self.resamples, limits.resamples),
                "splits": self.splits.model_copy(update=split_updates),
                "tuning": self.tuning.model_copy(update=tuning_updates),
            }
        )

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        """Validate cross-references at load time, so that errors surface before any fitting."""
        validate_names("metrics", self.metrics, STUDY_METRICS)
        validate_names("tuning.spaces", self.tuning.spaces, STUDY_LEARNERS)
        if self.splits.later_from and not (self.cohort.date or self.cohort.profile):
            raise ValueError("splits.later_from needs the date column named as cohort.date")
        for name, selection in self.selections.items():
            validate_names(f"selections.{name}.learner", [selection.learner], RANKING_LEARNERS)
            validate_names(f"selections.{name}.outcome", [selection.outcome], self.outcomes)
        for name, model in self.models.items():
            self._validate_model(f"models.{name}", model)
        for outcome in self.outcomes:
            if not self.get_model_names(outcome):
                raise ValueError(f"outcomes.{outcome}: none of the models can predict it")
        used_models = {name for outcome in self.outcomes for name in self.get_model_names(outcome)}
        if unused_models := [name for name in self.models if name not in used_models]:
            raise ValueError(f"models.{unused_models[0]}: it suits none of the outcomes; remove it")
        if self.splits.repeats and self.tuning.reserve + self.splits.test_share > 0.9:
            raise ValueError("tuning.reserve and splits.test_share leave too little to shuffle")
        return self

    def _validate_model(self, location: str, model: ModelSpec) -> None:
        validate_names(f"{location}.learner", [model.learner], STUDY_LEARNERS)
        validate_names(f"{location}.score", [model.score], SCORES)
        validate_names(f"{location}.variables", [model.variables], self.variables)
        validate_names(f"{location}.select", model.select, self.selections)
        for selection in map(self.selections.__getitem__, model.select):
            if selection.method == "elimination" and not selection.learner:
                validate_names(f"{location}: elimination", [model.learner], RANKING_LEARNERS)
        validate_names(location, [*model.outcomes, *model.risk], self.outcomes)
        if outcome_fields := set(model.risk.values()) & {
            outcome.field for outcome in self.outcomes.values()
        }:
            raise ValueError(
                f"{location}: {min(outcome_fields)} is an outcome, and cannot be a risk"
            )
        if model.hospitals != "ignored" and not (self.cohort.hospital or self.cohort.profile):
            raise ValueError(f"{location}: name the hospital column as cohort.hospital")
        if model.learner == "gpboost" and model.hospitals != "random":
            raise ValueError(f'{location}: gpboost needs hospitals = "random"')
        if (
            model.learner
            and model.hospitals == "random"
            and not STUDY_LEARNERS[model.learner].supports_random_intercepts
        ):
            supported_learners = ", ".join(
                name for name, method in STUDY_LEARNERS.items() if method.supports_random_intercepts
            )
            raise ValueError(f"{location}: random intercepts need one of {supported_learners}")


def validate_names(location: str, names: Iterable[str | None], choices: Collection[str]) -> None:
    """Raise ValueError, citing `location`, if a name other than None is not in `choices`."""
    for name in names:
        if name is not None and name not in choices:
            raise ValueError(f"{location}: there is no {name!r}; choose from {'; '.join(choices)}")


def match_names(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the `names` that match `patterns`, in pattern order. Only `*` is a wildcard."""
    escaped_patterns = (pattern.replace("[", "[[]").replace("?", "[?]") for pattern in patterns)
    return list(
        dict.fromkeys(
            name for pattern in escaped_patterns for name in names if fnmatchcase(name, pattern)
        )
    )
