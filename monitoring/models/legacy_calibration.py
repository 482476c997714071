"""Keeps the risks of a `CalibratedClassifierCV` that was fitted before scikit-learn 1.10.

Its calibrators were fitted on `decision_function`, or else on `predict_proba`. Later releases pass
them the log-odds of `predict_proba`, which gives wrong risks without an error.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from monitoring.domain.cohort import FloatArray


class _ScoreOnlyClassifier(ClassifierMixin, BaseEstimator):
    """Offers only `decision_function`, which reaches a calibrator unchanged."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.classes_ = estimator.classes_

    def decision_function(self, inputs: Any) -> FloatArray:
        if hasattr(self.estimator, "decision_function"):
            return np.asarray(self.estimator.decision_function(inputs))
        return np.asarray(self.estimator.predict_proba(inputs)[:, 1])


def restore_calibration_input(calibrated_classifier: Any) -> None:
    calibrated_classifier.estimator = _ScoreOnlyClassifier(calibrated_classifier.estimator)
