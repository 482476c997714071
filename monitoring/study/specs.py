"""Schemas of the recipe's tables: cohort, outcomes, splits, tuning, selection and models."""

import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from monitoring.domain import dictionary
from monitoring.domain.config_files import StrictModel
from monitoring.domain.outcome_families import OUTCOME_FAMILIES, get_family
from monitoring.scores import SCORES

# A study's outcome may also be one of several risk groups, which has no `OutcomeFamily`.
StudyOutcomeKind = str
STUDY_OUTCOME_KINDS = (*OUTCOME_FAMILIES, "groups")
NameTuple = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def is_quantity_kind(kind: StudyOutcomeKind) -> bool:
    """Return whether outcomes of `kind` are amounts, as opposed to classes."""
    return kind != "groups" and not get_family(kind).is_event


class CodeGroupSpec(StrictModel):
    """Maps a column of code lists to one indicator column per group in a code table."""

    column: str
    table: str  # "conditions", "ccs", "atc", or a CSV file
    prefix: str = ""  # prepended to the indicator column names
    characters: int | None = Field(default=None, ge=1)  # group name length; 4 is ATC level 3


class CohortSpec(dictionary.Conventions):
    simulate: str | None = None  # the cohort to simulate when no file is given
    simulated_rows: int = Field(default=10_000, ge=100, le=2_000_000)
    planted: dict[str, float] = {}  # keyword arguments for the cohort simulator
    profile: str | None = None  # a shipped dictionary's name, or the path of one
    hospital: str | None = None
    date: str | None = None
    fields: dict[str, dictionary.Field] = {}
    codes: tuple[CodeGroupSpec, ...] = ()
    derive: dict[str, str] = {}  # name: an expression
    labels: dict[str, str] = {}
    score_inputs: dict[str, str] = {}  # score input: expression, if no column has the input's name
    exclude: dict[str, str] = {}  # reason: an expression that is true of excluded cases


class OutcomeSpec(StrictModel):
    field: str
    label: str = ""
    kind: StudyOutcomeKind = "binary"
    eligible: str | None = None  # an expression; other cases do not count for this outcome
    groups: tuple[str, ...] = ()
    cuts: tuple[
        float, ...
    ] = ()  # lower bound of each group after the first, if the field is numeric
    risk: str | None = None  # the field whose mean in each group a saved model predicts

    @property
    def is_event(self) -> bool:
        return self.kind != "groups" and get_family(self.kind).is_event

    @property
    def is_quantity(self) -> bool:
        return is_quantity_kind(self.kind)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.kind not in STUDY_OUTCOME_KINDS:
            raise ValueError(f"kind must be one of {', '.join(STUDY_OUTCOME_KINDS)}")
        if self.kind != "groups":
            if self.groups or self.cuts or self.risk:
                raise ValueError('groups, cuts and risk need kind = "groups"')
        elif len(set(self.groups)) < max(len(self.groups), 2):
            raise ValueError("name two or more different groups")
        elif self.cuts and len(self.cuts) != len(self.groups) - 1:
            raise ValueError("there must be one cut fewer than there are groups")
        if any(a >= b for a, b in pairwise(self.cuts)):
            raise ValueError("the cuts must rise")
        return self


class SplitSpec(StrictModel):
    later_from: datetime.date | None = None  # cases from this date on are used only for testing
    repeats: int = Field(default=0, ge=0, le=1000)
    test_share: float = Field(default=0.3, gt=0, lt=1)
    folds: int = Field(default=0, ge=0, le=100)
    stratify: bool = True
    training_rows: int | None = Field(default=None, ge=100)  # maximum rows per model fit

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.repeats and self.folds:
            raise ValueError("choose repeats or folds, not both")
        if self.folds == 1:
            raise ValueError("there must be at least 2 folds")
        if self.repeats == 1 and self.later_from:
            raise ValueError("beside later_from, there must be at least 2 repeats")
        if not (self.later_from or self.repeats or self.folds):
            raise ValueError("set later_from, repeats or folds")
        return self


class TuningSpec(StrictModel):
    search: Literal["none", "grid", "random"] = "none"
    settings: int = Field(default=30, ge=1, le=1000)  # candidates in a random search
    folds: int = Field(default=3, ge=2, le=20)
    rows: int | None = Field(default=None, ge=100)  # maximum rows per search
    # The fraction of cases excluded from every test set, so that all splits can share one search.
    reserve: float = Field(default=0, ge=0, le=0.5)
    spaces: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)]]] = {}  # by learner


class SelectionSpec(StrictModel):
    method: Literal["shap", "support-vector", "elimination", "prevalence", "completeness"]
    keep: int | None = Field(default=None, ge=1)
    share: float = Field(default=0.2, ge=0, le=1)  # minimum prevalence, or maximum missing fraction
    always: NameTuple = ()  # variables that are always selected
    strength: float = Field(default=0.01, gt=0)  # the support-vector classifier's C
    learner: str | None = None  # the learner that elimination fits; default: the model's
    params: dict[str, Any] = {}  # of `learner`
    outcome: str | None = None  # the selection target; default: the model's outcome
    rows: int = Field(default=10_000, ge=50)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.method == "shap" and (not self.keep or self.outcome):
            raise ValueError("selection by SHAP needs `keep`, and takes no `outcome`")
        if self.params and not self.learner:
            raise ValueError("`params` needs a `learner`")
        if self.method == "elimination" and self.outcome and not self.learner:
            raise ValueError("elimination for another `outcome` needs a `learner`")
        return self


class ModelSpec(StrictModel):
    """A learner with its variables, or a published score, or a column of risks."""

    learner: str | None = None
    variables: str | None = None
    select: NameTuple = ()
    hospitals: Literal["ignored", "one-hot", "random"] = "ignored"
    params: dict[str, Any] = {}
    score: str | None = None
    calibrate: bool = True  # a score gets an intercept and a slope from the training cases
    risk: dict[str, str] = {}  # outcome: column
    outcomes: NameTuple = ()

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if sum(map(bool, (self.learner, self.score, self.risk))) != 1:
            raise ValueError("give one of learner, score and risk")
        if not self.calibrate and not (self.score in SCORES and SCORES[self.score].is_risk):
            raise ValueError("only a score that gives a risk can be left uncalibrated")
        if self.learner and not self.variables:
            raise ValueError("name the set of variables that the learner gets")
        if not self.learner and (self.variables or self.select or self.hospitals != "ignored"):
            raise ValueError("only a learner takes variables, select and hospitals")
        return self


class QuickSpec(StrictModel):
    """The upper limits that `--quick` applies."""

    rows: int = Field(default=10_000, ge=100)
    repeats: int = Field(default=3, ge=2)
    settings: int = Field(default=2, ge=2)
    resamples: int = Field(default=200, ge=20)
