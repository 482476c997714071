"""Checks an imported model's predictions against the workspace's own outcomes."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from monitoring.domain.cohort import FloatArray
from monitoring.domain.errors import InputError
from monitoring.metrics.intervals import proportion_interval
from monitoring.models.base import Model
from monitoring.models.external import CoefficientModel, ExternalXGBoostModel

# An outdated score can be off by a factor of four, and is still worth monitoring.
MAX_CALIBRATION_RATIO = 10
CONFIDENCE = 0.999
MIN_EVENTS_FOR_AUC = 10


def check_predictions(model: Model, predictions: FloatArray, outcome: FloatArray) -> None:
    """Raise `InputError` if `predictions` are too far from `outcome` for poor fit to explain."""
    is_scored = ~np.isnan(predictions + outcome)
    predictions, outcome, family = predictions[is_scored], outcome[is_scored], model.family
    is_positive_table = isinstance(model, CoefficientModel) and (
        min(model.intercept, *model.coefficients) > 0
    )
    advice = (
        "if the table holds odds ratios, give their logarithms"
        if is_positive_table
        else "check its outcome, and its inputs' units and coding"
    )
    if not len(outcome):
        if is_positive_table and family.is_event:
            raise InputError(f"every coefficient is positive, even the intercept: {advice}")
        return
    bounds = (
        np.ravel(proportion_interval(outcome.sum(), len(outcome), CONFIDENCE))
        if family.is_event
        else np.full(2, outcome.mean())
    )
    low, high, margin = family.apply_link(np.r_[bounds, predictions.mean()])
    if max(low - margin, margin - high) > np.log(MAX_CALIBRATION_RATIO):
        raise InputError(
            f"the model predicts a mean of {predictions.mean():.3g} for this workspace's cases, "
            f"whose observed mean is {outcome.mean():.3g}: {advice}"
        )
    if family.is_event and family.count_effective_events(outcome) >= MIN_EVENTS_FOR_AUC:
        from scipy.stats import mannwhitneyu

        event_risks, other_risks = predictions[outcome == 1], predictions[outcome == 0]
        test = mannwhitneyu(event_risks, other_risks, alternative="less")
        if test.pvalue < 1 - CONFIDENCE:
            auc = test.statistic / len(event_risks) / len(other_risks)
            raise InputError(
                f"the model gives lower risks to the cases that had the event (AUC {auc:.2f}): "
                "check that it predicts the event, and not its absence"
            )


def resolve_sparse_training(
    model: ExternalXGBoostModel, cases: pd.DataFrame, outcome: FloatArray
) -> ExternalXGBoostModel:
    """Return `model`, reading 0 as missing if it was trained on a sparse matrix.

    The file does not record that. But such a model never splits 0 from 1, and can use a flag only
    by splitting its present values from its missing ones.
    """
    has_presence_split = False
    for values, thresholds in _iter_count_features(model, cases):
        if ((thresholds > 0) & (thresholds <= 1)).any():
            return model
        has_presence_split |= bool(values.max() == 1 and len(thresholds))
    sparse_model = model.model_copy(update={"zero_is_missing": True})
    dense_losses, sparse_losses = (
        model.family.compute_losses(outcome, candidate.predict(cases))
        for candidate in (model, sparse_model)
    )
    gains = (dense_losses - sparse_losses)[~np.isnan(outcome)]
    z_score = gains.sum() / (np.linalg.norm(gains) or 1)
    return sparse_model if z_score > (-2 if has_presence_split else 3) else model


def _iter_count_features(
    model: ExternalXGBoostModel, cases: pd.DataFrame
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield (observed values, split thresholds) for each feature that is a flag or a count."""
    booster = json.loads(model.trees)["learner"]["gradient_booster"]
    thresholds = defaultdict(list)
    for tree in booster.get("gbtree", booster)["model"].get("trees", ()):
        for left_child, index, threshold in zip(
            tree["left_children"], tree["split_indices"], tree["split_conditions"], strict=True
        ):
            if left_child >= 0:
                thresholds[index].append(threshold)
    for index, feature in enumerate(model.features):
        values = feature.compute_values(cases)
        values = values[~np.isnan(values)]
        if feature.levels is None and len(values) and values.min() == 0 and not (values % 1).any():
            yield values, np.array(thresholds[index])
