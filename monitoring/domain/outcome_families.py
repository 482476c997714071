"""The outcome types. An `OutcomeFamily` holds everything that depends on an outcome's `kind`.

NumPy is imported where it is used, because every command loads this module with the settings.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator

from monitoring.domain.errors import InputError
from monitoring.domain.metric_specs import BINARY_METRIC_SPECS, DURATION_METRIC_SPECS

if TYPE_CHECKING:
    from numpy import ndarray

MIN_PREDICTION = 1e-9  # a prediction of exactly 0, or a risk of exactly 1, has no finite margin
MAX_MARGIN = 30
CASES_PER_EFFECTIVE_EVENT = 5  # for an outcome that is not an event


class OutcomeFamily(ABC):
    """An exponential family with its canonical link. A margin is a value on the link scale."""

    kind: str  # the name in configuration files and stored models
    # An event is 0 or 1, and its prediction is a risk. Only events have hospital comparisons,
    # thresholds and classifiers. Any other outcome is a quantity, predicted by a regressor.
    is_event: bool
    is_overdispersed: bool  # whether `compute_variances` needs an estimated dispersion factor
    field_type: Literal["boolean", "number"]
    prediction_field_type: Literal["risk", "number"]
    unit: str  # plural
    regression_name: str
    xgboost_objective: str
    importable_xgboost_objectives: str  # a regular expression

    metrics_module: str  # computes `metrics`; imported on first use, because numba loads slowly
    metrics: tuple[str, ...]
    model_card_metrics: tuple[str, ...]
    report_metrics: tuple[str, ...]
    retraining_metrics: tuple[str, ...]
    subgroup_metrics: tuple[str, ...]
    study_metrics: tuple[str, ...]  # a study's defaults; tuning maximises the first

    @abstractmethod
    def apply_link(self, prediction: ndarray) -> ndarray:
        """Return the margin of each prediction, which is always finite."""

    @abstractmethod
    def apply_inverse_link(self, margin: ndarray) -> ndarray:
        """Return the prediction for each margin."""

    @abstractmethod
    def compute_margin_losses(self, outcome: ndarray, margin: ndarray) -> ndarray:
        """Return each case's negative log-likelihood, up to a constant."""

    @abstractmethod
    def compute_variances(self, prediction: ndarray) -> ndarray:
        """Return each outcome's variance if `prediction` is its mean and the dispersion is 1."""

    def compute_losses(self, outcome: ndarray, prediction: ndarray) -> ndarray:
        return self.compute_margin_losses(outcome, self.apply_link(prediction))

    def estimate_dispersion(self, outcome: ndarray, prediction: ndarray) -> float:
        """Return the Pearson dispersion, or 1 if the mean determines the variance."""
        if not self.is_overdispersed:
            return 1.0
        return float(((outcome - prediction) ** 2 / self.compute_variances(prediction)).mean())

    def count_effective_events(self, outcome: ndarray) -> int:
        """Return the sample size that limits precision: for an event, the minority class's."""
        if self.is_event:
            return int(min(outcome.sum(), len(outcome) - outcome.sum()))
        return len(outcome) // CASES_PER_EFFECTIVE_EVENT


class BinaryFamily(OutcomeFamily):
    """An event, such as death: Bernoulli, with the logit link."""

    kind = "binary"
    is_event = True
    is_overdispersed = False
    field_type = "boolean"
    prediction_field_type = "risk"
    unit = "events"
    regression_name = "logistic"
    xgboost_objective = "binary:logistic"
    importable_xgboost_objectives = "binary:logistic|reg:logistic"

    metrics_module = "monitoring.metrics.binary"
    metrics = tuple(BINARY_METRIC_SPECS)
    model_card_metrics = ("auc", "cem", "oe")
    report_metrics = ("cem", "auc", "oe", "calibration_slope")
    retraining_metrics = ("oe", "calibration_slope", "auc", "brier")
    subgroup_metrics = ("oe", "calibration_slope", "auc")
    study_metrics = ("auc", "brier", "oe")

    def apply_link(self, prediction: ndarray) -> ndarray:
        import numpy as np

        risk = np.clip(prediction, MIN_PREDICTION, 1 - MIN_PREDICTION)
        return np.log(risk / (1 - risk))

    def apply_inverse_link(self, margin: ndarray) -> ndarray:
        import numpy as np

        odds = np.exp(np.clip(margin, -MAX_MARGIN, MAX_MARGIN))
        return odds / (1 + odds)

    def compute_margin_losses(self, outcome: ndarray, margin: ndarray) -> ndarray:
        import numpy as np

        return np.log1p(np.exp(np.minimum(margin, MAX_MARGIN))) - outcome * margin

    def compute_variances(self, prediction: ndarray) -> ndarray:
        return prediction * (1 - prediction)


class DurationFamily(OutcomeFamily):
    """A number of days, such as length of stay: quasi-Poisson, with the log link."""

    kind = "duration"
    is_event = False
    is_overdispersed = True
    field_type = "number"
    prediction_field_type = "number"
    unit = "days"
    regression_name = "log-linear"
    xgboost_objective = "count:poisson"
    importable_xgboost_objectives = (
        "count:poisson|reg:(squared.*|absoluteerror|pseudohubererror|gamma|tweedie)"
    )

    metrics_module = "monitoring.metrics.durations"
    metrics = tuple(DURATION_METRIC_SPECS)
    model_card_metrics = ("r2", "mae", "oe")
    report_metrics = ("oe", "r2", "mae")
    retraining_metrics = ("oe", "r2", "mae")
    subgroup_metrics = ("oe", "mae")
    study_metrics = ("r2", "mae")

    def apply_link(self, prediction: ndarray) -> ndarray:
        import numpy as np

        return np.log(np.maximum(prediction, MIN_PREDICTION))

    def apply_inverse_link(self, margin: ndarray) -> ndarray:
        import numpy as np

        return np.exp(np.clip(margin, -MAX_MARGIN, MAX_MARGIN))

    def compute_margin_losses(self, outcome: ndarray, margin: ndarray) -> ndarray:
        import numpy as np

        return np.exp(np.minimum(margin, MAX_MARGIN)) - outcome * margin

    def compute_variances(self, prediction: ndarray) -> ndarray:
        return prediction


BINARY = BinaryFamily()
DURATION = DurationFamily()
OUTCOME_FAMILIES = {family.kind: family for family in (BINARY, DURATION)}


def get_family(kind: str) -> OutcomeFamily:
    if kind not in OUTCOME_FAMILIES:
        raise InputError(
            f"The kind of outcome must be {' or '.join(OUTCOME_FAMILIES)}, not {kind!r}."
        )
    return OUTCOME_FAMILIES[kind]


def _validate_kind(kind: str) -> str:
    if kind not in OUTCOME_FAMILIES:
        raise ValueError(f"must be {' or '.join(map(repr, OUTCOME_FAMILIES))}")
    return kind


OutcomeKind = Annotated[str, AfterValidator(_validate_kind)]
