"""Each metric's label, bounds, ideal value and display precision."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class MetricSpec:
    label: str
    bounds: tuple[float, float] = (0, 1)
    ideal_value: float | None = None  # None if higher is always better
    precision: int = 3  # decimal places
    expanded_label: str = ""  # replaces an abbreviation in reports for non-statisticians

    @property
    def report_label(self) -> str:
        return self.expanded_label or self.label


_UNBOUNDED, _NON_NEGATIVE, _AT_MOST_ONE = (-inf, inf), (0, inf), (-inf, 1)
_OE = MetricSpec("O/E", _NON_NEGATIVE, ideal_value=1, expanded_label="Observed ÷ expected")

BINARY_METRIC_SPECS = {
    "auc": MetricSpec("AUC"),
    "auprc": MetricSpec("AUPRC"),
    "f1": MetricSpec("F1"),
    "ece": MetricSpec("ECE", ideal_value=0, precision=4),
    "brier": MetricSpec("Brier score", ideal_value=0, precision=4),
    "net_benefit": MetricSpec("Net benefit", _AT_MOST_ONE),
    "cem": MetricSpec("CEM", precision=4),
    "oe": _OE,
    "calibration_intercept": MetricSpec("Calibration intercept", _UNBOUNDED, ideal_value=0),
    "calibration_slope": MetricSpec("Calibration slope", _UNBOUNDED, ideal_value=1),
    "ici": MetricSpec("ICI", ideal_value=0, precision=4),
    "spiegelhalter_z": MetricSpec("Spiegelhalter’s z", _UNBOUNDED, ideal_value=0),
    "reliability": MetricSpec("Reliability", ideal_value=0, precision=6),
    "resolution": MetricSpec("Resolution", precision=5),
}
DURATION_METRIC_SPECS = {
    "r2": MetricSpec("R²", _AT_MOST_ONE),
    "mae": MetricSpec("Mean absolute error", _NON_NEGATIVE, ideal_value=0, precision=2),
    "oe": _OE,
}
# For a study whose outcome is one of several risk groups.
MULTICLASS_METRIC_SPECS = {
    "accuracy": MetricSpec("Accuracy"),
    "error": MetricSpec("Error", ideal_value=0),
    "f_measure": MetricSpec("F-measure"),
    "diagnostic_odds_ratio": MetricSpec("Diagnostic odds ratio", _NON_NEGATIVE, precision=0),
}
PARITY_METRIC_SPECS = {
    "demographic_parity_ratio": MetricSpec("Demographic parity ratio"),
    "equalised_odds_ratio": MetricSpec("Equalised odds ratio"),
}
METRIC_SPECS = (
    BINARY_METRIC_SPECS | DURATION_METRIC_SPECS | MULTICLASS_METRIC_SPECS | PARITY_METRIC_SPECS
)

CEM_COMPONENTS = ("auc", "f1", "ece", "brier", "net_benefit")
