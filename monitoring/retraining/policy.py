"""The retraining policy: pure functions from a cohort and a model's state to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from monitoring.domain.cohort import Cohort
from monitoring.domain.dictionary import Dictionary
from monitoring.domain.findings import Finding, Severity
from monitoring.domain.findings.evidence import ModelEvidence
from monitoring.domain.months import get_first_day
from monitoring.domain.settings.models import RetrainingSettings
from monitoring.models.adjusted import RecalibratedModel
from monitoring.models.base import Model
from monitoring.models.levels import TranslatedLevelsModel
from monitoring.models.published import PublishedScore
from monitoring.registry.benchmark_inputs import list_ineligible_inputs
from monitoring.registry.comparison_results import ModelComparison
from monitoring.registry.model_cards import MIN_EVENTS, ModelDraft
from monitoring.registry.phases import list_trainable_predictors
from monitoring.registry.scoring import is_outside_training_window
from monitoring.retraining import sample_selection
from monitoring.retraining.candidate_evaluation import CandidateEvaluator
from monitoring.retraining.sample_selection import RetrainingSample
from monitoring.retraining.scheduling import filter_model_findings
from monitoring.retraining.update_selection import (
    LoadedVersion,
    UpdateProposal,
    propose_intercept_update,
    propose_update,
)
from monitoring.retraining.update_strategies import ModelUpdater

CANDIDATE_NAME = "candidate"
# A candidate is refreshed, and a full refit retried, once the data have grown by this factor.
MIN_GROWTH_FACTOR = 1.5
# After a search that selected no update, the next waits until this share of its cases is new.
MIN_NEW_CASE_SHARE = 0.1


@dataclass(frozen=True)
class RetrainingState:
    """A model's current versions and retraining history."""

    name: str
    outcome: str
    live_version: LoadedVersion
    candidate: LoadedVersion | None = None
    # The latest update, if a person rejected it or rolled it back.
    declined_version: LoadedVersion | None = None
    is_rolled_back: bool = False
    last_refit_case_count: int = 0  # cases in the last comparison that included a full refit
    last_compared_day: date | None = None  # the last operation date in an update comparison


@dataclass(frozen=True)
class RetrainingPlan:
    summary: str
    draft: ModelDraft | None = None  # to register as the candidate
    should_promote: bool = False  # the draft, or else the pending candidate
    should_withdraw: bool = False  # the pending candidate
    update_comparison: ModelComparison | None = None
    shadow_comparison: ModelComparison | None = None  # of the pending candidate


def plan_retraining(
    cohort: Cohort,
    retraining_state: RetrainingState,
    findings: Sequence[Finding],
    settings: RetrainingSettings,
    *,
    seed: int = 0,
    is_manual: bool = False,
    since: date | None = None,
) -> RetrainingPlan:
    """Return the plan for one model: keep it, or register, promote or withdraw a candidate.

    `findings` come from the open incidents that are relevant to retraining. `since` overrides the
    start date that they imply.
    """
    live_version, candidate = retraining_state.live_version, retraining_state.candidate
    model_findings = filter_model_findings(
        findings, retraining_state.name, live_version.version_number
    )
    alarms = [finding for finding in model_findings if finding.severity == Severity.ALARM]
    earliest_start = since or get_first_day(
        cohort.get_latest_month(retraining_state.outcome) - settings.months + 1
    )
    start = since or max(
        earliest_start,
        _estimate_drift_start(retraining_state, alarms, [] if is_manual else model_findings),
    )
    sample = sample_selection.select_sample(
        cohort, retraining_state.outcome, live_version.model, start, findings
    )
    shadow_comparison = (
        _compare_in_shadow(sample, live_version, candidate, settings.confidence)
        if candidate
        else None
    )
    # After a rollback, automatic promotion must not reinstate an update the next month.
    can_auto_promote = settings.automatic_promotion and not retraining_state.is_rolled_back
    if candidate and not candidate.is_retrained:
        keeps_benchmark_eligibility = (
            candidate.card.can_be_benchmark or not live_version.card.can_be_benchmark
        )
        is_training_complete = (candidate.trained_to or date.min) <= cohort.as_of
        return _plan_external_candidate(
            candidate,
            shadow_comparison,
            can_auto_promote and keeps_benchmark_eligibility and is_training_complete,
        )

    # The cases that raised an alarm bias a comparison towards any update. Later cases do not.
    is_confirmed = (
        can_auto_promote
        and shadow_comparison is not None
        and shadow_comparison.chosen == CANDIDATE_NAME
    )
    if not is_confirmed and (reason := _get_deferral_reason(retraining_state, sample, is_manual)):
        return _plan_keep_live(candidate, shadow_comparison, reason)
    earlier_sample = sample_selection.select_sample(
        cohort, retraining_state.outcome, live_version.model, earliest_start, findings, start
    )
    updater = ModelUpdater(
        live_version.model,
        live_version.build_calibration_history(sample.prepend_history(earlier_sample)),
        seed,
    )
    if not (alarms or candidate or is_manual):
        return _plan_intercept_update(sample, live_version, updater, settings, can_auto_promote)
    has_drifted = updater.calibration_history.estimate_calibration().has_drifted
    exclusion_note = f" Left out: {'; '.join(sample.exclusions)}." if sample.exclusions else ""
    has_enough_new_cases = len(
        sample.select_after(retraining_state.last_compared_day)
    ) >= MIN_NEW_CASE_SHARE * len(sample)
    if not (has_enough_new_cases or has_drifted or is_confirmed or is_manual):
        reason = (
            "Too few new cases to try again, "
            f"so version {live_version.version_number} stays live.{exclusion_note}"
        )
        return _plan_keep_live(candidate, shadow_comparison, reason)

    variables = list_trainable_predictors(cohort.dictionary, live_version.card.phase)
    if live_version.card.can_be_benchmark:
        ineligible_inputs = list_ineligible_inputs(variables, cohort)
        variables = [name for name in variables if name not in ineligible_inputs]
    suspect_variables, note = _find_suspect_variables(cohort.dictionary, alarms, variables)
    # Boosting could always improve a published score, but the result is no longer that score.
    if not is_manual and _is_published_score((candidate or live_version).model):
        variables, note = [], " A published score is only recalibrated, unless retrained manually."
    updater = replace(updater, variables=variables, suspect_variables=suspect_variables)
    allow_refit = (
        is_manual
        or 2 / 3 * len(sample) >= MIN_GROWTH_FACTOR * retraining_state.last_refit_case_count
    )
    proposal = propose_update(
        sample, live_version, updater, settings, allow_refit=allow_refit, has_drifted=has_drifted
    )
    if proposal is None:
        summary = (
            f"Too few cases to fit an update and test it on later ones: {len(sample):,} since "
            f"{start} can be used. Version {live_version.version_number} stays "
            f"live.{exclusion_note}"
        )
        return _plan_keep_live(candidate, shadow_comparison, summary)
    if proposal.draft is None:
        summary = _describe_no_improvement(proposal.comparison, live_version) + note
        return replace(
            _plan_keep_live(candidate, shadow_comparison, summary),
            update_comparison=proposal.comparison,
        )
    should_promote = is_confirmed or (can_auto_promote and proposal.is_conclusive)
    summary = _describe_improvement(proposal, live_version) + note
    return RetrainingPlan(
        summary,
        proposal.draft,
        should_promote,
        update_comparison=proposal.comparison,
        shadow_comparison=shadow_comparison,
    )


def _get_deferral_reason(
    retraining_state: RetrainingState, sample: RetrainingSample, is_manual: bool
) -> str | None:
    """Return why the candidate or declined update cannot be refreshed yet, or None."""
    latest_update = retraining_state.candidate or (
        None if is_manual else retraining_state.declined_version
    )
    if latest_update is None:
        return None
    new_case_count = len(sample.select_after(latest_update.trained_to))
    # After a later alarm, few of the update's training cases remain in `sample`.
    old_case_count = min(latest_update.card.cases, len(sample) - new_case_count)
    if new_case_count > 0 and (
        is_manual or new_case_count >= (MIN_GROWTH_FACTOR - 1) * old_case_count
    ):
        return None
    status_text = "stays in shadow" if retraining_state.candidate else "was declined"
    return (
        f"Version {latest_update.version_number} {status_text}, "
        "and too few cases have come in to refresh it."
    )


def _plan_intercept_update(
    sample: RetrainingSample,
    live_version: LoadedVersion,
    updater: ModelUpdater,
    settings: RetrainingSettings,
    can_auto_promote: bool,
) -> RetrainingPlan:
    """Return the plan when there is no alarm: at most a new intercept."""
    if sample.select_after(live_version.trained_to).event_count < settings.minimum_events:
        return RetrainingPlan(
            f"Too few cases have come in to check version {live_version.version_number}. "
            "It stays live."
        )
    calibration = updater.calibration_history.estimate_calibration()
    trend_summary = (
        f"The O/E of version {live_version.version_number} is heading for "
        f"{calibration.calibration_ratio:.2f}."
    )
    if not calibration.has_drifted:
        return RetrainingPlan(
            f"{trend_summary} That is too slight or too unsure to act on, so it stays live."
        )
    proposal = propose_intercept_update(sample, live_version, updater, settings.confidence)
    if proposal.draft is None:
        return RetrainingPlan(
            f"{trend_summary} A new intercept does no better yet.",
            update_comparison=proposal.comparison,
        )
    summary = f"{trend_summary} A new intercept does better."
    return RetrainingPlan(
        summary, proposal.draft, can_auto_promote, update_comparison=proposal.comparison
    )


def _compare_in_shadow(
    sample: RetrainingSample,
    live_version: LoadedVersion,
    candidate: LoadedVersion,
    confidence: float,
) -> ModelComparison | None:
    """Compare `candidate` with `live_version` on cases that neither was trained on.

    Return None if those cases have fewer than `MIN_EVENTS` events.
    """
    for version in (live_version, candidate):
        # An update is built on earlier versions, and so on their training cases too.
        training_start = None if version.is_retrained else version.trained_from
        sample = sample[is_outside_training_window(sample.days, training_start, version.trained_to)]
    risk = sample.predict_with_model(candidate.model)
    scored_mask = ~np.isnan(risk)
    if sample[scored_mask].event_count < MIN_EVENTS:
        return None
    notes = [f"Left out: {exclusion}." for exclusion in sample.exclusions]
    if not scored_mask.all():
        notes.append(f"The candidate could not score {(~scored_mask).sum():,} cases.")
    evaluator = CandidateEvaluator(
        sample[scored_mask],
        {CANDIDATE_NAME: risk[scored_mask]},
        live_version.card.held_out.threshold,
    )
    return evaluator.compare_updates(confidence, tuple(notes))


def _estimate_drift_start(
    retraining_state: RetrainingState, alarms: Sequence[Finding], model_findings: Sequence[Finding]
) -> date:
    """Return the drift's start date, from an alarm, else an earlier update, else a watch."""
    latest_version = retraining_state.candidate or retraining_state.live_version
    if retraining_state.candidate and not latest_version.is_retrained:
        return date.min
    if not alarms and latest_version.is_retrained and latest_version.trained_from:
        return latest_version.trained_from
    return min(
        (finding.since for finding in alarms or model_findings if finding.since), default=date.min
    )


def _is_published_score(model: Model) -> bool:
    while isinstance(model, RecalibratedModel | TranslatedLevelsModel):
        model = model.base
    return isinstance(model, PublishedScore)


def _plan_keep_live(
    candidate: LoadedVersion | None, shadow_comparison: ModelComparison | None, summary: str
) -> RetrainingPlan:
    """Keep the live version, and withdraw `candidate` if it is significantly worse."""
    gain = shadow_comparison.get_result(CANDIDATE_NAME).gain if shadow_comparison else None
    if candidate and gain and gain.high < 0:
        summary = (
            f"Version {candidate.version_number} is withdrawn: in shadow it did clearly worse."
        )
        return RetrainingPlan(summary, should_withdraw=True, shadow_comparison=shadow_comparison)
    return RetrainingPlan(summary, shadow_comparison=shadow_comparison)


def _plan_external_candidate(
    candidate: LoadedVersion, shadow_comparison: ModelComparison | None, can_auto_promote: bool
) -> RetrainingPlan:
    """Return the plan for a user-supplied candidate, which is never replaced or withdrawn."""
    verdict = (
        shadow_comparison.get_result(CANDIDATE_NAME).verdict
        if shadow_comparison
        else "too few cases to tell"
    )
    verdict = "clearly better" if shadow_comparison and shadow_comparison.chosen else verdict
    summary = (
        f"Version {candidate.version_number}, added manually, against the live version: {verdict}."
    )
    if can_auto_promote and shadow_comparison and shadow_comparison.chosen:
        return RetrainingPlan(summary, should_promote=True, shadow_comparison=shadow_comparison)
    return RetrainingPlan(
        f"{summary} Retraining waits until it is approved or rejected.",
        shadow_comparison=shadow_comparison,
    )


def _find_suspect_variables(
    dictionary: Dictionary, alarms: Sequence[Finding], variables: Sequence[str]
) -> tuple[list[str], str]:
    """Return (predictors, note) for the subgroup that an alarm names.

    The note is non-empty only if none of the subgroup's source fields is in `variables`.
    """
    for alarm in alarms:
        if name := alarm.get_evidence(ModelEvidence).subgroup_variable:
            source_fields = {name} if name in variables else dictionary.get_source_fields([name])
            if suspect_variables := [
                variable for variable in variables if variable in source_fields
            ]:
                return suspect_variables, ""
            return [], f" No update may use {name} unless dictionary.toml marks it `predictor`."
    return [], ""


def _describe_no_improvement(comparison: ModelComparison, live_version: LoadedVersion) -> str:
    baseline_text = f"version {live_version.version_number} on {comparison.cases:,} later cases"
    for result in comparison.contenders[1:]:
        if result.gain and result.gain.low > 0:
            return (
                f"An update ({result.name}) beats {baseline_text}, but {result.objections[0]}. "
                "No change."
            )
    return f"Nothing is clearly better than {baseline_text}, so it stays live."


def _describe_improvement(proposal: UpdateProposal, live_version: LoadedVersion) -> str:
    comparison = proposal.comparison
    live_oe, update_oe = (
        result.figures["oe"]
        for result in (comparison.contenders[0], comparison.get_result(comparison.chosen))
    )
    return (
        f"The simplest update that beats version {live_version.version_number} is: "
        f"{comparison.chosen}. "
        f"On {comparison.cases:,} later cases its O/E was {update_oe:.2f}, against {live_oe:.2f}."
    )
