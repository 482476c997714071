"""Settings for the models that a workspace starts with, and for updating them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from monitoring.domain.config_files import StrictModel


class DeclaredModel(StrictModel):
    """A model to deploy at the first run with enough data. The registry stores later versions."""

    outcome: str
    """The outcome that it predicts."""
    kind: Literal["column", "score", "xgboost"]
    """The source of its first version."""
    column: str | None = None
    """The field that holds a `column` model's predictions."""
    score: str | None = None
    """The published score of a `score` model."""
    calibrate: bool = True
    """Fits a published risk to the reference cases."""
    phase: Literal["pre", "intra"] = "pre"
    """The latest phase whose fields it reads."""
    benchmark: bool = False
    """Compares hospitals against this model."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        for kind in ("column", "score"):
            if (self.kind == kind) != (getattr(self, kind) is not None):
                raise ValueError(f'`{kind}` goes with kind = "{kind}": give both or neither')
        if self.benchmark and self.phase != "pre":
            raise ValueError("a model that knows what happened in theatre cannot be the benchmark")
        return self


class RetrainingSettings(StrictModel):
    automatic_promotion: bool = False
    """Promotes a clearly better candidate without approval."""
    confidence: float = Field(default=0.9, ge=0.5, le=0.999)
    """The coverage of the paired intervals."""
    minimum_events: int = Field(default=30, ge=10)
    """The events needed since the drift began; five durations count as one."""
    months: int = Field(default=36, ge=3, le=120)
    """The maximum training window."""
