"""Estimates a model's current O/E, allowing for a step change or a linear trend.

An average of recent months lags a trend, and is needlessly noisy after a step. This module instead
weights every month at which the latest change could have begun: Harrison and Stevens's
multi-process filter, on the logarithm of each month's O/E.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np

from monitoring.domain.cohort import FloatArray
from monitoring.retraining.sample_selection import RetrainingSample

# Per type of change: (monthly probability, SD of the step, SD of the yearly trend after it).
# Together they give about a 50% probability of some change in three years.
CHANGE_PRIORS = ((0.003, 0.25, 0.0), (0.001, 0.75, 0.0), (0.008, 0.0, 0.05), (0.008, 0.0, 0.15))
CALIBRATED_PRIOR_SD = 0.02  # SD of a well-calibrated model's constant log O/E
MISCALIBRATED_PROBABILITY = 0.1  # prior that a model is badly miscalibrated from the start
# From the latest month past follow-up to the middle of the quarter that an update will serve.
FORECAST_MONTHS = 3
MIN_CALIBRATION_ERROR = 0.03  # in O/E
# The posterior probability required for a first change. A rise needs more evidence than a fall,
# because adopting it makes worse results the benchmark.
MIN_FALL_PROBABILITY, MIN_RISE_PROBABILITY = 0.85, 0.95


@dataclass(frozen=True)
class CalibrationEstimate:
    calibration_ratio: float  # the forecast O/E for the coming quarter
    standard_error: float  # of log O/E
    change_probability: float  # of a step, a trend or miscalibration from the start

    @property
    def has_drifted(self) -> bool:
        """Whether a change is probable, and log O/E exceeds its standard error and the minimum."""
        is_probable = self.change_probability > (
            MIN_FALL_PROBABILITY if self.calibration_ratio < 1 else MIN_RISE_PROBABILITY
        )
        return is_probable and abs(float(np.log(self.calibration_ratio))) > max(
            MIN_CALIBRATION_ERROR, self.standard_error
        )


@dataclass(frozen=True)
class CalibrationHistory:
    """A version's predictions and outcomes. Months before a drift give its baseline O/E."""

    sample: RetrainingSample
    # The prior SD of the initial log O/E. None for an update: its intercept was fitted to later
    # cases, and a trend may already have been in progress.
    prior_sd: float | None

    def estimate_calibration(self, end_date: date = date.max) -> CalibrationEstimate:
        """Forecast the O/E `FORECAST_MONTHS` ahead, from the cases up to `end_date`."""
        sample = self.sample[self.sample.days <= np.datetime64(end_date)]
        if not len(sample):
            return CalibrationEstimate(1.0, np.inf, 0.0)
        month = sample.cohort.month[sample.rows]
        observed, expected = (
            np.bincount(month - month[0], x) for x in (sample.outcome, sample.live_predictions)
        )
        # Common events have lower variance than Poisson counts.
        variance_ratio = (
            sample.family.compute_variances(sample.live_predictions).sum()
            / sample.live_predictions.sum()
        )
        dispersion = sample.dispersion * max(variance_ratio, 0.1)
        posterior = _GaussianMixture.from_prior(self.prior_sd)
        for observed_count, expected_count in zip(
            observed / dispersion, expected / dispersion, strict=True
        ):
            posterior = (
                posterior.add_change_hypotheses()
                .advance_months(1)
                .condition_on_count(observed_count, expected_count)
            )
        mean, covariance = posterior.advance_months(FORECAST_MONTHS).compute_moments()
        change_probability = 1.0 if self.prior_sd is None else 1 - np.exp(posterior.log_weight[0])
        return CalibrationEstimate(
            float(np.exp(mean[0])), float(np.sqrt(covariance[0, 0])), float(change_probability)
        )


@dataclass(frozen=True)
class _GaussianMixture:
    """A bivariate normal of (log O/E, yearly trend) per hypothesis about the last change."""

    log_weight: FloatArray  # [hypothesis]
    mean: FloatArray  # [hypothesis, 2]
    covariance: FloatArray  # [hypothesis, 2, 2]

    @staticmethod
    def from_prior(prior_sd: float | None) -> _GaussianMixture:
        """Return the prior. Given `prior_sd`, hypothesis 0 is that the model is calibrated."""
        if prior_sd is None:
            hypotheses = [
                (probability, 1.0, trend_sd) for probability, _, trend_sd in CHANGE_PRIORS
            ]
        else:
            hypotheses = [
                (1 - MISCALIBRATED_PROBABILITY, prior_sd, 0.0),
                (MISCALIBRATED_PROBABILITY, 1.0, 0.0),
            ]
        probabilities = np.array([probability for probability, _, _ in hypotheses])
        covariance = np.array(
            [np.diag([offset_sd**2, trend_sd**2]) for _, offset_sd, trend_sd in hypotheses]
        )
        return _GaussianMixture(
            np.log(probabilities / probabilities.sum()), np.zeros((len(hypotheses), 2)), covariance
        )

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and covariance of the whole mixture."""
        weight = np.exp(self.log_weight)
        mean = weight @ self.mean
        deviation = self.mean - mean
        return mean, np.einsum(
            "a,aij->ij", weight, self.covariance + deviation[:, None] * deviation[..., None]
        )

    def add_change_hypotheses(self) -> _GaussianMixture:
        """Return the mixture with a new hypothesis for each entry of `CHANGE_PRIORS`."""
        mean, covariance = self.compute_moments()
        probabilities = np.array([probability for probability, _, _ in CHANGE_PRIORS])
        new_covariances = [
            np.diag([covariance[0, 0] + step_sd**2, trend_sd**2])
            for _, step_sd, trend_sd in CHANGE_PRIORS
        ]
        return _GaussianMixture(
            np.concatenate(
                [self.log_weight + np.log1p(-probabilities.sum()), np.log(probabilities)]
            ),
            np.concatenate([self.mean, [[mean[0], 0.0]] * len(CHANGE_PRIORS)]),
            np.concatenate([self.covariance, new_covariances]),
        )

    def advance_months(self, months: int) -> _GaussianMixture:
        transition = np.array([[1, months / 12], [0, 1]])
        return _GaussianMixture(
            self.log_weight, self.mean @ transition.T, transition @ self.covariance @ transition.T
        )

    def condition_on_count(self, observed: float, expected: float) -> _GaussianMixture:
        """Return the posterior after the Poisson count `observed`, by Laplace approximation."""
        prior_mean, prior_variance = self.mean[:, 0], self.covariance[:, 0, 0]
        log_ratio = prior_mean
        for _ in range(50):
            fitted_count = expected * np.exp(log_ratio)
            step = (prior_variance * (observed - fitted_count) - (log_ratio - prior_mean)) / (
                1 + prior_variance * fitted_count
            )
            log_ratio = log_ratio + np.minimum(step, 1)
            if np.abs(step).max() < 1e-6:
                break
        fitted_count = expected * np.exp(log_ratio)
        scaled_shift = (log_ratio - prior_mean) / prior_variance
        log_evidence = (
            observed * log_ratio
            - fitted_count
            - (prior_variance * scaled_shift**2 + np.log1p(prior_variance * fitted_count)) / 2
        )
        cross_covariance = self.covariance[:, 0]
        outer_product = cross_covariance[:, None] * cross_covariance[..., None]
        return _GaussianMixture(
            self.log_weight + log_evidence - np.logaddexp.reduce(self.log_weight + log_evidence),
            self.mean + cross_covariance * scaled_shift[:, None],
            self.covariance
            - outer_product * (fitted_count / (1 + prior_variance * fitted_count))[:, None, None],
        )
