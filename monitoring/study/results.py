"""Aggregates fit results into metric estimates with intervals, and paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monitoring.domain.cohort import FloatArray, IntArray
from monitoring.domain.metric_specs import METRIC_SPECS
from monitoring.metrics.intervals import compute_percentile_interval
from monitoring.models.base import Model
from monitoring.study import splits
from monitoring.study.dataset import Study
from monitoring.study.design import StudyDesign
from monitoring.study.fitting import FitResult, ModelFitter
from monitoring.study.model_metrics import (
    REGRESSION_METRICS,
    orient_metric_values,
)
from monitoring.study.statistics import (
    Interval,
    classify_gain,
    compute_corrected_mean,
    is_negligible,
)

FitResults = Mapping[tuple[str, int, str], FitResult]  # by outcome, split and model
# Not resampled, redundant, or skewed.
UNPAIRED_METRICS = (*REGRESSION_METRICS, "error", "diagnostic_odds_ratio")
SIGNIFICANT_VERDICTS = ("better", "worse")


@dataclass(frozen=True)
class OutcomeEvaluation:
    """All models' metrics for one outcome on the same test cases, by model and then metric."""

    title: str
    interval_method: str  # description for the report
    metrics: Sequence[str]
    estimates: Mapping[str, Mapping[str, Interval]]
    draws: Mapping[str, Mapping[str, FloatArray]]  # a value for each split or resample
    test_train_ratio: float | None  # None for a bootstrap

    def rank_models(self, model_names: Sequence[str] = ()) -> list[str]:
        """Return `model_names` (default: all) from best to worst on the primary metric."""
        models, metric = list(model_names or self.estimates), self.metrics[0]
        values = np.array([self.estimates[model][metric].value for model in models])
        return [
            models[index]
            for index in np.argsort(-orient_metric_values(metric, values), kind="stable")
        ]

    def compute_gain(self, model: str, reference_model: str, metric: str) -> Interval:
        """Return the paired difference from `reference_model`; above 0 favours `model`."""
        draws = orient_metric_values(metric, self.draws[model][metric]) - orient_metric_values(
            metric, self.draws[reference_model][metric]
        )
        if self.test_train_ratio is not None:
            gain = compute_corrected_mean(draws, self.test_train_ratio)
        else:
            value, reference_value = orient_metric_values(
                metric,
                np.array([self.estimates[name][metric].value for name in (model, reference_model)]),
            )
            gain = Interval(value - reference_value, *(compute_percentile_interval(draws) or ()))
        is_equal = is_negligible(np.abs(gain).max(), self.draws[reference_model][metric])
        return Interval(0.0, 0.0, 0.0) if is_equal else gain

    @property
    def paired_metrics(self) -> list[str]:
        """The metrics that models are compared on."""
        primary_metric, *other_metrics = self.metrics
        return [primary_metric, *(name for name in other_metrics if name not in UNPAIRED_METRICS)]

    def describe_secondary_verdict(self, model: str, reference_model: str) -> str:
        """Return text such as "better on AUC" if only the second metric separates the models.

        Otherwise return an empty string.
        """
        primary_verdict, *secondary_verdicts = (
            classify_gain(self.compute_gain(model, reference_model, name))
            for name in self.paired_metrics[:2]
        )
        if (
            primary_verdict in SIGNIFICANT_VERDICTS
            or not secondary_verdicts
            or secondary_verdicts[0] not in SIGNIFICANT_VERDICTS
        ):
            return ""
        return f"{secondary_verdicts[0]} on {METRIC_SPECS[self.paired_metrics[1]].label}"


@dataclass(frozen=True)
class StudyResults:
    fitter: ModelFitter
    fits: FitResults

    @property
    def study(self) -> Study:
        return self.fitter.study

    @property
    def recipe(self) -> StudyDesign:
        return self.study.recipe

    def get_final_fit(self, outcome: str, model: str) -> FitResult:
        return self.fits[outcome, splits.get_final_split_number(self.recipe.splits), model]

    def load_final_model(self, outcome: str, model: str) -> Model:
        return self.fitter.load_model(self.get_final_fit(outcome, model).key)

    def get_training_rows(self, outcome: str) -> IntArray:
        split = self.fitter.get_split(outcome, splits.get_final_split_number(self.recipe.splits))
        return self.fitter.filter_observed_rows(outcome, split.train)

    def get_test_rows(self, outcome: str) -> IntArray:
        split_numbers = splits.get_held_out_split_numbers(self.recipe.splits)
        return np.concatenate(
            [self.fitter.get_split(outcome, number).test for number in split_numbers]
        )

    def get_observed_outcomes(self, outcome: str) -> FloatArray:
        return self.study.targets[outcome][self.get_test_rows(outcome)]

    def load_predictions(
        self, outcome: str, model: str, split_numbers: Sequence[int] = ()
    ) -> FloatArray:
        """Return the test predictions for `split_numbers` (default: the held-out splits).

        Predictions for other splits are stored only if the recipe has protected variables.
        """
        split_numbers = split_numbers or splits.get_held_out_split_numbers(self.recipe.splits)
        keys = (self.fits[outcome, number, model].key for number in split_numbers)
        return np.concatenate(
            [self.fitter.checkpoints.read_array(key, "predicted") for key in keys]
        )

    @property
    def held_out_description(self) -> str:
        """A description of the cases in `get_observed_outcomes` and `load_predictions`."""
        spec = self.recipe.splits
        if spec.later_from:
            return f"the cases from {spec.later_from.day} {spec.later_from:%B %Y} on"
        return "the test cases of all the folds" if spec.folds else "the first split’s test cases"

    def build_evaluations(self, outcome: str) -> list[OutcomeEvaluation]:
        spec = self.recipe.splits
        split_evaluations = (
            [self._evaluate_across_splits(outcome)]
            if len(splits.get_resampled_split_numbers(spec)) > 1
            else []
        )
        return split_evaluations + (
            [self._evaluate_by_bootstrap(outcome)] if splits.is_bootstrapped(spec) else []
        )

    def _evaluate_across_splits(self, outcome: str) -> OutcomeEvaluation:
        spec = self.recipe.splits
        test_fraction = 1 / spec.folds if spec.folds else spec.test_share
        test_train_ratio = test_fraction / (1 - test_fraction)
        draws = {}
        for model in self.recipe.get_model_names(outcome):
            split_metrics = [
                self.fits[outcome, split_number, model].metric_values
                for split_number in splits.get_resampled_split_numbers(spec)
            ]
            draws[model] = {
                name: np.array([metric_values[name] for metric_values in split_metrics])
                for name in split_metrics[0]
            }

        def estimate_mean(metric: str, values: FloatArray) -> Interval:
            if metric == "diagnostic_odds_ratio":
                return Interval(*np.exp(compute_corrected_mean(np.log(values), test_train_ratio)))
            return Interval(
                *np.clip(
                    compute_corrected_mean(values, test_train_ratio), *METRIC_SPECS[metric].bounds
                )
            )

        split_ratio_text = f"{100 - 100 * test_fraction:.0f}:{100 * test_fraction:.0f}"
        return OutcomeEvaluation(
            f"{spec.folds} folds"
            if spec.folds
            else f"{spec.repeats} random {split_ratio_text} splits",
            "Means, with 95% intervals that allow for the cases that splits share",
            self.recipe.get_metric_names(outcome),
            {
                model_name: {
                    name: estimate_mean(name, values) for name, values in model_draws.items()
                }
                for model_name, model_draws in draws.items()
            },
            draws,
            test_train_ratio,
        )

    def _evaluate_by_bootstrap(self, outcome: str) -> OutcomeEvaluation:
        metric_names, estimates, draws = self.recipe.get_metric_names(outcome), {}, {}
        for model in self.recipe.get_model_names(outcome):
            key = self.get_final_fit(outcome, model).bootstrap_key or ""
            value, limits, bootstrap_draws = (
                self.fitter.checkpoints.read_array(key, array_name)
                for array_name in ("value", "limits", "draws")
            )
            estimates[model] = {
                name: Interval(value[i], *limits[i]) for i, name in enumerate(metric_names)
            }
            draws[model] = dict(zip(metric_names, bootstrap_draws.T, strict=True))
        interval_method = (
            f"95% intervals from {self.recipe.resamples:,} resamples of the test cases"
        )
        return OutcomeEvaluation(
            self.held_out_description, interval_method, metric_names, estimates, draws, None
        )
