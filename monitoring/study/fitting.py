"""Selects variables for, tunes, fits and tests one model on one split, with checkpoints."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from monitoring.domain.cohort import HOSPITAL, FloatArray, IntArray
from monitoring.domain.errors import ConfigurationError, Refusal
from monitoring.models import serialisation
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.base import Model
from monitoring.study import sampling, selection, splits, tuning
from monitoring.study.checkpoints import (
    CheckpointStore,
    NamedArrays,
    decode_json_array,
    encode_json_array,
)
from monitoring.study.dataset import Study
from monitoring.study.learners import STUDY_LEARNERS, TrainingSet, predict_outcome
from monitoring.study.mixed_effects import fit_mixed_model
from monitoring.study.model_metrics import bootstrap_metrics, compute_metrics
from monitoring.study.specs import ModelSpec, SelectionSpec
from monitoring.study.splits import Split


@dataclass(frozen=True)
class FitResult:
    key: str  # key of the checkpoint with the model and predictions
    variables: list[str]
    params: dict[str, Any]
    metric_values: dict[str, float]  # on a random split or a fold
    bootstrap_key: str | None = None  # key of the bootstrap checkpoint


@dataclass
class ModelFitter:
    study: Study
    checkpoints: CheckpointStore
    _cached_split: Split | None = field(default=None, repr=False)

    def get_split(self, outcome: str, split_number: int) -> Split:
        if not self._cached_split or (self._cached_split.outcome, self._cached_split.number) != (
            outcome,
            split_number,
        ):
            self._cached_split = splits.build_split(self.study, outcome, split_number)
        return self._cached_split

    def fit_model(self, outcome: str, split_number: int, model_name: str) -> FitResult:
        recipe, split = self.study.recipe, self.get_split(outcome, split_number)
        variables = self.study.variables.get(recipe.models[model_name].variables or "", [])
        for step in recipe.models[model_name].select:
            variables = self._select_variables(
                recipe.selections[step], split, model_name, variables
            )
        key, params = self._ensure_fitted(split, model_name, variables)
        bootstrap_key = None
        if split_number == splits.get_final_split_number(recipe.splits) and splits.is_bootstrapped(
            recipe.splits
        ):
            bootstrap_arguments = (recipe.get_metric_names(outcome), recipe.resamples, recipe.seed)
            kind, observed = recipe.outcomes[outcome].kind, self.study.targets[outcome][split.test]
            bootstrap_key = self.checkpoints.ensure_checkpoint(
                ["bootstrap", key, bootstrap_arguments],
                lambda: bootstrap_metrics(
                    kind,
                    observed,
                    self.checkpoints.read_array(key, "predicted"),
                    *bootstrap_arguments,
                ),
            )
        return FitResult(
            key,
            variables,
            params,
            decode_json_array(self.checkpoints.read_array(key, "figures")),
            bootstrap_key,
        )

    def load_model(self, key: str) -> Model:
        return serialisation.deserialise_model(self.checkpoints.read_array(key, "model").tobytes())

    def filter_observed_rows(self, outcome: str, rows: IntArray) -> IntArray:
        return rows[~np.isnan(self.study.targets[outcome][rows])]

    def build_training_set(
        self,
        outcome: str,
        rows: IntArray,
        variables: Sequence[str],
        weights: FloatArray | None = None,
    ) -> TrainingSet:
        study, spec = self.study, self.study.recipe.outcomes[outcome]
        return TrainingSet(
            self._select_cases(rows, self._get_required_columns(outcome, variables)),
            study.targets[outcome][rows],
            variables,
            study.dictionary,
            spec.kind,
            study.recipe.seed,
            weights,
            spec.groups or ("no", "yes"),
            spec.risk,
        )

    def sample_ranking_rows(self, outcome: str, rows: IntArray, max_rows: int | None) -> IntArray:
        """Return at most `max_rows` rows for ranking hyperparameters or variables.

        Events are oversampled without weights, because ranking does not require calibration.
        """
        recipe, rows = self.study.recipe, self.filter_observed_rows(outcome, rows)
        if recipe.outcomes[outcome].is_event:
            return sampling.sample_enriched_rows(
                rows, self.study.targets[outcome], max_rows, recipe.seed
            )
        return sampling.sample_rows(rows, max_rows, recipe.seed)

    def get_training_dependencies(
        self, outcome: str, rows: IntArray, variables: Sequence[str]
    ) -> list[object]:
        """Return everything that a training set depends on, for use in a checkpoint key."""
        study, spec = self.study, self.study.recipe.outcomes[outcome]
        column_digests = study.compute_column_digests(
            self._get_required_columns(outcome, variables)
        )
        target = study.targets[outcome][rows]
        return [
            column_digests,
            len(variables),
            rows,
            target,
            spec.kind,
            spec.groups,
            study.recipe.seed,
        ]

    def _get_required_columns(self, outcome: str, variables: Sequence[str]) -> list[str]:
        auxiliary_columns = (HOSPITAL, self.study.recipe.outcomes[outcome].risk)
        return list(
            dict.fromkeys(
                [
                    *variables,
                    *(
                        column
                        for column in auxiliary_columns
                        if column and column in self.study.cases
                    ),
                ]
            )
        )

    def _select_cases(self, rows: IntArray, columns: Sequence[str]) -> pd.DataFrame:
        return self.study.cases[list(columns)].iloc[rows]

    def _select_variables(
        self, spec: SelectionSpec, split: Split, model_name: str, variables: list[str]
    ) -> list[str]:
        outcome, seed = spec.outcome or split.outcome, self.study.recipe.seed
        if spec.method == "elimination" and not spec.learner:
            model_spec = self.study.recipe.models[model_name]
            with _report_fit_errors(model_name, outcome):
                params = self._tune_params(split, model_spec, variables)
            spec = spec.model_copy(update={"learner": model_spec.learner, "params": params})
        if spec.method == "shap":
            key, _ = self._ensure_fitted(split, model_name, variables)
            rows = sampling.sample_rows(split.train, spec.rows, seed)

            def rank_variables() -> list[str]:
                model = self.load_model(key)
                return selection.rank_by_importance(
                    model, self._select_cases(rows, model.variables), variables
                )

            selected_variables = self.checkpoints.get_or_compute(
                ["ranking", key, rows], rank_variables
            )[: spec.keep]
        else:
            uses_all_rows = spec.method in ("prevalence", "completeness")
            rows = self.sample_ranking_rows(
                outcome, split.train, None if uses_all_rows else spec.rows
            )
            with _report_fit_errors(model_name, outcome):
                selected_variables = self.checkpoints.get_or_compute(
                    [spec, self.get_training_dependencies(outcome, rows, variables)],
                    lambda: selection.SELECTORS[spec.method](
                        spec, self.build_training_set(outcome, rows, variables)
                    ),
                )
        # An empty selection favours no variable, so fall back to all of them.
        return [
            variable
            for variable in variables
            if variable in selected_variables or variable in spec.always
        ] or variables

    def _tune_params(self, split: Split, spec: ModelSpec, variables: list[str]) -> dict[str, Any]:
        recipe, outcome = self.study.recipe, split.outcome
        if not spec.learner:
            return {}
        candidate_params = tuning.generate_candidates(
            spec.learner, spec.params, recipe.tuning, recipe.seed
        )
        if len(candidate_params) < 2:
            return {**spec.params, **next(iter(candidate_params), {})}
        rows = split.train
        if split.reserved is not None:
            # Each split selects variables on other splits' test cases, so the shared search uses
            # all the variables.
            rows, variables = split.reserved, self.study.variables[spec.variables or ""]
        rows = self.sample_ranking_rows(outcome, rows, recipe.tuning.rows)
        inputs, method = _get_input_columns(spec, variables), STUDY_LEARNERS[spec.learner]
        search_arguments = (spec.params, candidate_params, recipe.tuning.folds)
        best_params = self.checkpoints.get_or_compute(
            [spec.learner, search_arguments, self.get_training_dependencies(outcome, rows, inputs)],
            lambda: tuning.search_hyperparameters(
                method, self.build_training_set(outcome, rows, inputs), *search_arguments
            ),
        )
        return {**spec.params, **best_params}

    def _ensure_fitted(
        self, split: Split, model_name: str, variables: list[str]
    ) -> tuple[str, dict[str, Any]]:
        """Fit the model unless it has a checkpoint; return the key and the hyperparameters."""
        study, recipe, outcome = self.study, self.study.recipe, split.outcome
        spec = recipe.models[model_name]
        published_model = study.build_published_model(model_name, outcome)
        inputs = (
            published_model.variables if published_model else _get_input_columns(spec, variables)
        )
        rows, weights = self._sample_training_rows(split, spec)
        uses_shap_selection = any(
            selection_spec.method == "shap" for selection_spec in recipe.selections.values()
        )
        should_store = {
            "model": uses_shap_selection
            or split.number == splits.get_final_split_number(recipe.splits),
            "predicted": bool(recipe.protected)
            or split.number in splits.get_held_out_split_numbers(recipe.splits),
        }
        metric_names = (
            [] if split.number == splits.FULL_SPLIT_NUMBER else recipe.get_metric_names(outcome)
        )
        observed = study.targets[outcome][split.test]

        def compute_checkpoint() -> NamedArrays:
            training = self.build_training_set(outcome, rows, inputs, weights)
            model = (
                _calibrate_score(published_model, spec, training)
                if published_model
                else _train_model(spec, training, params)
            )
            predicted = predict_outcome(
                model, self._select_cases(split.test, model.variables), training.kind
            )
            values = (
                compute_metrics(training.kind, observed, predicted, metric_names)
                if metric_names
                else ()
            )
            arrays = {
                "figures": encode_json_array(
                    dict(zip(metric_names, map(float, values), strict=True))
                )
            }
            if should_store["model"]:
                arrays["model"] = np.frombuffer(serialisation.serialise_model(model), np.uint8)
            return arrays | ({"predicted": predicted} if should_store["predicted"] else {})

        with _report_fit_errors(model_name, outcome):
            params = self._tune_params(split, spec, variables)
            model_dependencies: list[object] = [
                spec.learner,
                spec.hospitals,
                params,
                published_model,
                spec.calibrate,
            ]
            if spec.learner and STUDY_LEARNERS[spec.learner].stores_labels:
                model_dependencies.append(list(map(study.get_variable_label, inputs)))
            training_dependencies = [self.get_training_dependencies(outcome, rows, inputs), weights]
            test_dependencies = [split.test, observed, metric_names, should_store]
            return self.checkpoints.ensure_checkpoint(
                [model_dependencies, training_dependencies, test_dependencies], compute_checkpoint
            ), params

    def _sample_training_rows(
        self, split: Split, spec: ModelSpec
    ) -> tuple[IntArray, FloatArray | None]:
        recipe, rows = self.study.recipe, self.filter_observed_rows(split.outcome, split.train)
        max_rows = recipe.splits.training_rows
        if not spec.learner:
            return rows[self.study.scorable_masks[split.outcome][rows]], None
        if (
            recipe.outcomes[split.outcome].is_event
            and STUDY_LEARNERS[spec.learner].supports_weights
        ):
            return sampling.sample_weighted_rows(
                rows, self.study.targets[split.outcome], max_rows, recipe.seed
            )
        return sampling.sample_rows(rows, max_rows, recipe.seed), None


@contextmanager
def _report_fit_errors(model_name: str, outcome: str) -> Iterator[None]:
    try:
        yield
    except (Refusal, TypeError, ValueError) as error:
        # The libraries validate their own hyperparameters and raise these exception types.
        reason = str(error).strip().splitlines()[0]
        raise ConfigurationError(
            f"models.{json.dumps(model_name)} cannot be fitted to {outcome}: {reason}"
        ) from None


def _get_input_columns(spec: ModelSpec, variables: list[str]) -> list[str]:
    return [*variables, HOSPITAL] if spec.hospitals == "one-hot" else variables


def _calibrate_score(published_model: Model, spec: ModelSpec, training: TrainingSet) -> Model:
    if not (spec.score and spec.calibrate):
        return published_model
    margin = published_model.predict_margin(training.cases)
    return RecalibratedModel.fit(published_model, margin, training.outcome, fit_slope=True)


def _train_model(spec: ModelSpec, training: TrainingSet, params: dict[str, Any]) -> Model:
    assert spec.learner
    if spec.hospitals == "random" and spec.learner != "gpboost":
        return fit_mixed_model(spec.learner, training, params)
    return STUDY_LEARNERS[spec.learner].fit_model(training, params)
