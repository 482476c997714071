"""Registers a user-supplied model, as a new model or as a candidate version."""

import hashlib
import re
from datetime import date

import numpy as np

from monitoring.domain.cohort import DATE, HOSPITAL, Cohort
from monitoring.domain.errors import InputError
from monitoring.models import serialisation
from monitoring.models.import_checks import check_predictions
from monitoring.models.serialisation import ModelFile
from monitoring.registry import model_versions
from monitoring.registry.benchmark_inputs import INELIGIBLE_INPUT_TEXT
from monitoring.registry.model_cards import ModelDraft, compute_held_out_metrics
from monitoring.registry.model_inputs import adapt_model, get_input_definitions
from monitoring.registry.model_versions import ModelLineage
from monitoring.registry.phases import list_fields_in_phase
from monitoring.registry.promotion import validate_actor
from monitoring.registry.scoring import is_outside_training_window, predict_cases
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.store.models import ModelVersion

MODEL_NAME_PATTERN = re.compile(r"\w[\w.-]{0,59}")


def register_external_model(
    store: Store,
    cohort: Cohort,
    name: str,
    outcome: str,
    model_file: ModelFile,
    actor: str,
    reason: str,
) -> tuple[ModelVersion, bool]:
    """Register `model_file` under `name`, and return (version, is_new).

    If the live or candidate version has the same checksum and `trained_to`, return that version
    instead of registering a duplicate.
    """
    actor = validate_actor(actor)
    if not MODEL_NAME_PATTERN.fullmatch(name):
        raise InputError("a model's name is up to 60 letters, digits, dots and dashes: give --name")
    draft = _build_validated_draft(model_file, cohort, outcome, store.workspace.settings.seed)
    identity = (
        hashlib.sha256(serialisation.serialise_model(model_file.model)).hexdigest(),
        model_file.trained_to,
    )
    with store.begin_write() as db:
        for version in (
            ModelLineage.from_active_model(db, name).versions
            if name in models.list_model_names(db)
            else ()
        ):
            if version.outcome != outcome:
                raise InputError(
                    f"{name} predicts {version.outcome}: give this model another --name"
                )
            is_current = version.state in ("live", "candidate")
            if is_current and (version.checksum, version.trained_to) == identity:
                return version, False
        if (
            name in model_versions.list_current_benchmarks(db)
            and not draft.build_card(cohort).can_be_benchmark
        ):
            raise InputError(
                f"{name} is the benchmark, and this model has an input that "
                f"{INELIGIBLE_INPUT_TEXT}: give it another --name"
            )
        latest_run_date = model_versions.get_latest_run_date(db)
        model_versions.register_version(
            db, name, outcome, draft, cohort, latest_run_date, actor, reason
        )
        return models.list_versions(db, name)[-1], True


def _build_validated_draft(
    model_file: ModelFile, cohort: Cohort, outcome: str, seed: int
) -> ModelDraft:
    model, dictionary = model_file.model, cohort.dictionary
    if model.kind != dictionary.outcomes[outcome].kind:
        raise InputError(
            f"the model is for a {model.kind} outcome, and {outcome} is not: check --outcome"
        )
    if unknown_fields := set(model.variables) - {*dictionary.stored_fields, HOSPITAL, DATE}:
        raise InputError(
            f"the model reads {min(unknown_fields)}: add that field to dictionary.toml"
        )
    outcome_fields = {definition.field for definition in dictionary.outcomes.values()} & set(
        model.variables
    )
    if leaked_fields := [
        *outcome_fields,
        *list_fields_in_phase("post", model.variables, dictionary),
    ]:
        raise InputError(
            f"the model reads {min(leaked_fields)}, which is known only after surgery: refit it"
        )
    if (model_file.trained_from or date.min) > (model_file.trained_to or date.min):
        raise InputError("the training cases must end after they start: check --trained-to")
    if model_file.trained_to and model_file.trained_to > cohort.as_of:
        raise InputError(
            "its training ends in the future, "
            f"so it would score no case until {model_file.trained_to}: "
            "check --trained-to"
        )
    # A study's file may name levels that the dictionary has since renamed.
    definitions = get_input_definitions(model.variables, dictionary)
    risk = predict_cases(adapt_model(model, definitions, dictionary), cohort.cases, dictionary)
    if (
        len(risk)
        and np.isnan(risk).all()
        and not list_fields_in_phase("intra", model.variables, dictionary)
    ):
        raise InputError(
            "the model can score none of this workspace's cases: check its columns' types"
        )
    check_predictions(model, risk, cohort.get_observed_outcome(outcome).value)
    risk[
        ~is_outside_training_window(cohort.day, model_file.trained_from, model_file.trained_to)
    ] = np.nan
    source = "this workspace's cases, outside its training dates"
    held_out = compute_held_out_metrics(
        cohort.get_observed_outcome(outcome).value, risk, model.kind, source, seed
    )
    notes = (model_file.notes,) if model_file.notes else ()
    return ModelDraft(
        model, "added", held_out, model_file.trained_from, model_file.trained_to, notes=notes
    )
