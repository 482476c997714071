"""Model update strategies, from a new intercept to a full refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from monitoring.domain.cohort import FloatArray
from monitoring.models import learners
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.base import Model
from monitoring.models.boosting import BoostedModel
from monitoring.models.regression import fit_intercept_shift
from monitoring.retraining.calibration_drift import CalibrationHistory
from monitoring.retraining.sample_selection import RetrainingSample

INTERCEPT, RECALIBRATION = "new intercept", "recalibration"
BOOSTING, REFIT = "continued boosting", "full refit"

EVENTS_PER_VARIABLE = 10

# XGBoost's gain is a chi-squared statistic, so `gamma` makes each split a significance test.
# Searching all variables needs a stricter test than splitting on the one that an alarm names.
FULL_SEARCH_PARAMS = {"rounds": 8, "max_depth": 2, "eta": 0.7, "min_child_weight": 5, "gamma": 14}
TARGETED_SEARCH_PARAMS = FULL_SEARCH_PARAMS | {"max_depth": 1, "min_child_weight": 3, "gamma": 4}
REFIT_DEPTHS = (2, 4)


@dataclass
class ModelUpdater:
    """Fits each kind of update to `live_model`."""

    live_model: Model
    calibration_history: CalibrationHistory  # the live model's
    seed: int
    variables: Sequence[str] = ()  # those that an update may be trained on
    suspect_variables: Sequence[str] = ()  # the subset that an alarm names
    _tuned_params: dict[str, int] = field(default_factory=dict)

    def get_strategies(
        self, allow_refit: bool
    ) -> Mapping[str, Callable[[RetrainingSample], Model]]:
        """Return the applicable update functions by name, simplest first."""
        strategies = {INTERCEPT: self.fit_intercept, RECALIBRATION: self.fit_recalibration}
        if self.variables:
            strategies |= {BOOSTING: self.fit_boosting} | (
                {REFIT: self.refit_model} if allow_refit else {}
            )
        return strategies

    @property
    def min_refit_events(self) -> int:
        return EVENTS_PER_VARIABLE * max(len(self.variables), 20)

    def fit_intercept(self, sample: RetrainingSample) -> Model:
        return self._align_intercept(self.live_model, sample)

    def fit_recalibration(self, sample: RetrainingSample) -> Model:
        recalibrated_model = RecalibratedModel.fit(
            self.live_model, self._get_live_margin(sample), sample.outcome, fit_slope=True
        )
        return self._align_intercept(recalibrated_model, sample)

    def fit_boosting(self, sample: RetrainingSample) -> Model:
        intercept_model = RecalibratedModel.fit(
            self.live_model, self._get_live_margin(sample), sample.outcome, fit_slope=False
        )
        params = TARGETED_SEARCH_PARAMS if self.suspect_variables else FULL_SEARCH_PARAMS
        model = BoostedModel.from_base_model(
            intercept_model,
            sample.cases,
            sample.outcome,
            self.suspect_variables or self.variables,
            sample.cohort.dictionary,
            params | {"gamma": params["gamma"] * sample.dispersion},
            seed=self.seed,
        )
        return self._align_intercept(model, sample)

    def refit_model(self, sample: RetrainingSample) -> Model:
        """Fit a new model, with `max_depth` tuned on the first `sample` passed in.

        That sample precedes every evaluation case, so tuning leaks nothing into the comparison.
        """
        if not self._tuned_params:
            split_index = int(0.75 * len(sample))
            training_sample, validation_sample = sample[:split_index], sample[split_index:]

            def compute_validation_loss(depth: int) -> float:
                risk = validation_sample.predict_with_model(
                    self._fit_boosted_regression(training_sample, {"max_depth": depth})
                )
                return float(
                    np.nanmean(sample.family.compute_losses(validation_sample.outcome, risk))
                )

            self._tuned_params = {"max_depth": min(REFIT_DEPTHS, key=compute_validation_loss)}
        return self._align_intercept(
            self._fit_boosted_regression(sample, self._tuned_params), sample
        )

    def _fit_boosted_regression(self, sample: RetrainingSample, params: dict[str, int]) -> Model:
        return learners.fit_model(
            "boosted_regression",
            sample.cases,
            sample.outcome,
            self.variables,
            sample.cohort.dictionary,
            kind=sample.kind,
            params=params,
            seed=self.seed,
        )

    def _align_intercept(self, model: Model, sample: RetrainingSample) -> Model:
        """Shift `model` to the filtered O/E estimate at the end of `sample`.

        All strategies share this target, so none can win by fitting one outlying month.
        """
        calibration_ratio = self.calibration_history.estimate_calibration(
            end_date=sample.days[-1].item()
        ).calibration_ratio
        if sample.family.is_event:
            calibration_ratio = min(calibration_ratio, 0.99 / sample.live_predictions.mean())
        margin = (
            self._get_live_margin(sample)
            if model is self.live_model
            else model.predict_margin(sample.cases)
        )
        return RecalibratedModel.from_coefficients(
            model,
            fit_intercept_shift(calibration_ratio * sample.live_predictions, margin, sample.kind),
        )

    @staticmethod
    def _get_live_margin(sample: RetrainingSample) -> FloatArray:
        return sample.family.apply_link(sample.live_predictions)


def predict_forward_chained(
    fit_update: Callable[[RetrainingSample], Model],
    sample: RetrainingSample,
    block_starts: Sequence[int],
) -> FloatArray:
    """Predict the cases from `block_starts[0]`, fitting on all cases before each block."""
    blocks = zip(block_starts, [*block_starts[1:], len(sample)], strict=True)
    return np.concatenate(
        [
            sample[start:stop].predict_with_model(fit_update(sample[:start]))
            for start, stop in blocks
        ]
    )
