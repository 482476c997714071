"""Fits and evaluates each update strategy, and proposes the selected update, if any."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from monitoring.domain.settings.models import RetrainingSettings
from monitoring.models.base import Model
from monitoring.registry.comparison_results import ModelComparison
from monitoring.registry.model_cards import (
    HeldOutMetrics,
    ModelCard,
    ModelDraft,
    compute_held_out_metrics,
)
from monitoring.registry.scoring import is_outside_training_window
from monitoring.retraining.calibration_drift import CALIBRATED_PRIOR_SD, CalibrationHistory
from monitoring.retraining.candidate_evaluation import CandidateEvaluator, find_matching_threshold
from monitoring.retraining.sample_selection import RetrainingSample
from monitoring.retraining.update_strategies import (
    INTERCEPT,
    RECALIBRATION,
    ModelUpdater,
    predict_forward_chained,
)

# To skip shadow confirmation, an update's gain must be significant at this confidence, on more
# events than the one or two outlying months behind a false alarm would contain.
CONCLUSIVE_CONFIDENCE, MIN_CONCLUSIVE_EVENTS = 0.999, 150


@dataclass(frozen=True)
class LoadedVersion:
    """A registered version with its deserialised model and model card."""

    version_number: int
    model: Model
    card: ModelCard
    trained_from: date | None = None
    trained_to: date | None = None
    is_retrained: bool = False  # not declared in the settings, nor added by a person

    def build_calibration_history(self, sample: RetrainingSample) -> CalibrationHistory:
        if self.is_retrained:
            return CalibrationHistory(sample, None)
        # Training cases are calibrated by construction, so they carry no evidence about the O/E.
        unseen_sample = sample[
            is_outside_training_window(sample.days, self.trained_from, self.trained_to)
        ]
        return CalibrationHistory(
            unseen_sample, np.sqrt(CALIBRATED_PRIOR_SD**2 + 1 / (self.card.events or np.inf))
        )


@dataclass(frozen=True)
class UpdateProposal:
    comparison: ModelComparison
    draft: ModelDraft | None = None  # None if nothing is better
    is_conclusive: bool = False


def propose_update(
    sample: RetrainingSample,
    live_version: LoadedVersion,
    updater: ModelUpdater,
    settings: RetrainingSettings,
    *,
    allow_refit: bool,
    has_drifted: bool,
) -> UpdateProposal | None:
    """Return a proposal, or None if `sample` is too small to fit and evaluate an update."""
    block_starts = _find_block_starts(sample, live_version.trained_to)
    training_sample, evaluation_sample = sample[: block_starts[0]], sample[block_starts[0] :]
    min_events = settings.minimum_events
    if (
        sample.event_count < min_events
        or evaluation_sample.event_count < min_events / 2
        or training_sample.event_count < min_events / 6
    ):
        return None
    allow_refit = (
        allow_refit
        and min(sample.event_count, 6 * training_sample.event_count) >= updater.min_refit_events
    )
    notes = []
    if not updater.variables:
        notes.append("There are no predictors that it may use, so it can only be recalibrated.")
    elif not allow_refit:
        notes.append(
            f"No full refit was tried: it waits for {updater.min_refit_events:,} events, "
            "and then for half as many again between tries."
        )
    return _select_update(
        updater.get_strategies(allow_refit),
        sample,
        live_version,
        updater,
        settings.confidence,
        notes,
        has_drifted,
    )


def propose_intercept_update(
    sample: RetrainingSample, live_version: LoadedVersion, updater: ModelUpdater, confidence: float
) -> UpdateProposal:
    """Evaluate only a new intercept, for a version whose O/E has drifted."""
    return _select_update(
        {INTERCEPT: updater.fit_intercept}, sample, live_version, updater, confidence, [], True
    )


def _select_update(
    strategies: Mapping[str, Callable[[RetrainingSample], Model]],
    sample: RetrainingSample,
    live_version: LoadedVersion,
    updater: ModelUpdater,
    confidence: float,
    notes: Sequence[str],
    has_drifted: bool,
) -> UpdateProposal:
    block_starts, days = _find_block_starts(sample, live_version.trained_to), sample.days
    risks = {
        name: predict_forward_chained(fit_update, sample, block_starts)
        for name, fit_update in strategies.items()
    }
    scored_mask = ~np.isnan(sum(risks.values()))
    risks = {name: risk[scored_mask] for name, risk in risks.items()}
    refit_indices = [
        int(scored_mask[: start - block_starts[0]].sum()) for start in block_starts[1:]
    ]
    evaluator = CandidateEvaluator(
        sample[block_starts[0] :][scored_mask],
        risks,
        live_version.card.held_out.threshold,
        refit_indices,
    )
    exclusion_notes = [f"Left out: {exclusion}." for exclusion in sample.exclusions]
    method_note = f"Updates were fitted on cases from {days[0]}, and tested only on later ones."
    trend_notes = [
        f"The level follows the trend in cases from {first_day}."
        for first_day in updater.calibration_history.sample.days[:1]
    ]
    if has_drifted:
        notes = [*notes, "The level has drifted, so any gain from a new intercept is enough."]
    required_update = INTERCEPT if has_drifted else None
    comparison = evaluator.compare_updates(
        confidence,
        (method_note, *trend_notes, *exclusion_notes, *notes),
        required_update=required_update,
    )
    if (selected_name := comparison.chosen) is None:
        return UpdateProposal(comparison)

    model = strategies[selected_name](sample)
    draft = ModelDraft(
        model,
        selected_name,
        _compute_update_metrics(
            evaluator, selected_name, model, live_version.card.held_out, updater.seed
        ),
        days[0].item(),
        days[-1].item(),
        len(sample),
        sample.event_count,
        live_version.card.phase,
        (f"An update of version {live_version.version_number}.", *trend_notes, *exclusion_notes),
    )
    is_conclusive = (
        comparison.events >= MIN_CONCLUSIVE_EVENTS
        and evaluator.compute_gain(selected_name, CONCLUSIVE_CONFIDENCE).low > 0
    )
    return UpdateProposal(comparison, draft, is_conclusive or selected_name == required_update)


def _find_block_starts(sample: RetrainingSample, trained_to: date | None) -> list[int]:
    """Return the start indices of up to two evaluation blocks of whole days.

    The blocks cover the last two thirds of `sample`, excluding cases up to `trained_to`.
    """
    days = sample.days
    if not len(days):
        return [0]
    first_unseen_index = int(days.searchsorted(np.datetime64(trained_to or date.min), "right"))
    first_index = max(first_unseen_index, int(days.searchsorted(days[len(days) // 3])))
    if first_index == len(days):
        return [first_index]
    return sorted({first_index, int(days.searchsorted(days[(first_index + len(days)) // 2]))})


def _compute_update_metrics(
    evaluator: CandidateEvaluator,
    selected_name: str,
    model: Model,
    live_metrics: HeldOutMetrics,
    seed: int,
) -> HeldOutMetrics:
    evaluation_sample, risk = evaluator.sample, evaluator.update_predictions[selected_name]
    source = (
        f"cases from {evaluation_sample.days[0]} to {evaluation_sample.days[-1]}, "
        "predicted from earlier ones"
    )
    # A few months are too few to choose a new threshold, so keep the share of cases flagged.
    threshold = live_metrics.threshold and find_matching_threshold(
        live_metrics.threshold, evaluation_sample.live_predictions, risk
    )
    update_metrics = compute_held_out_metrics(
        evaluation_sample.outcome, risk, evaluation_sample.kind, source, seed, threshold
    )
    metric_values = dict(update_metrics.figures)
    if selected_name in (INTERCEPT, RECALIBRATION) and "auc" in live_metrics.figures:
        metric_values["auc"] = live_metrics.figures["auc"]  # the ranking is unchanged
    if live_metrics.threshold:
        threshold = find_matching_threshold(
            live_metrics.threshold,
            evaluation_sample.live_predictions,
            evaluation_sample.predict_with_model(model),
        )
    return update_metrics.model_copy(
        update={"figures": metric_values, "threshold": threshold or update_metrics.threshold}
    )
