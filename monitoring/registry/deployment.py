"""Synchronises the registry with the models declared in the settings."""

from collections import Counter
from datetime import date

from monitoring.domain.cohort import Cohort
from monitoring.domain.errors import ConfigurationError, Refusal
from monitoring.domain.settings import Settings
from monitoring.registry import initial_training, model_versions
from monitoring.registry.benchmark_inputs import INELIGIBLE_INPUT_TEXT
from monitoring.registry.model_inputs import get_input_definitions
from monitoring.registry.model_versions import ModelLineage
from monitoring.registry.promotion import validate_actor
from monitoring.store import models
from monitoring.store.database import Store
from monitoring.store.models import SYSTEM_ACTOR, ModelAction
from monitoring.store.tables import Db

DECLARED_REASON = "Declared in riskwatch.toml."


def list_undeployed_models(store: Store) -> list[str]:
    """Return the names of the declared models that are not in the registry yet."""
    with store.begin_read() as db:
        registered_names = models.list_model_names(db)
    return [name for name in store.workspace.settings.models if name not in registered_names]


def deploy_declared_models(store: Store, cohort: Cohort) -> dict[str, str]:
    """Build and register the first version of each declared model that has none.

    Return {name: reason} for the models that need more cases first.
    """
    settings, pending_reasons = store.workspace.settings, {}
    for name in list_undeployed_models(store):
        declared_model = settings.models[name]
        try:
            draft = initial_training.build_initial_draft(declared_model, cohort, settings.seed)
        except initial_training.InsufficientTrainingDataError as error:
            pending_reasons[name] = str(error)
            continue
        except Refusal as input_error:
            raise ConfigurationError(f"riskwatch.toml: models.{name}: {input_error}") from None
        with store.begin_write() as db:
            if name not in models.list_model_names(db):
                model_versions.register_version(
                    db, name, declared_model.outcome, draft, cohort, cohort.as_of,
                    SYSTEM_ACTOR, DECLARED_REASON,
                )  # fmt: skip
                _sync_benchmarks(db, settings, cohort.as_of)
    return pending_reasons


def record_input_definitions(store: Store) -> None:
    """Record the current definitions of their inputs for the versions from release 0.1.0."""
    with store.begin_write() as db:
        for version in models.list_versions(db):
            if "inputs" not in version.card:
                inputs = get_input_definitions(
                    version.card["variables"], store.workspace.dictionary
                )
                documents = {name: inputs[name].model_dump(mode="json") for name in inputs}
                models.extend_card(db, version, inputs=documents)


def sync_benchmarks(store: Store) -> None:
    """Record a change of `benchmark` in the settings, so that earlier runs can be rebuilt."""
    with store.begin_write() as db:
        _sync_benchmarks(db, store.workspace.settings, None)


def _sync_benchmarks(db: Db, settings: Settings, as_of: date | None) -> None:
    benchmark_outcomes = {
        name: model.outcome for name, model in settings.models.items() if model.benchmark
    }
    for outcome, count in Counter(benchmark_outcomes.values()).items():
        if count > 1:
            raise ConfigurationError(
                f"riskwatch.toml marks {count} benchmarks for {outcome}: keep one"
            )
    as_of = max(filter(None, [as_of, model_versions.get_latest_run_date(db)]), default=None)
    for name in models.list_live_model_names(db):
        if name in benchmark_outcomes:
            _record_benchmark(db, name, as_of, SYSTEM_ACTOR, DECLARED_REASON)


def set_benchmark(store: Store, name: str, actor: str, reason: str = "") -> None:
    actor = validate_actor(actor)
    with store.begin_write() as db:
        outcome = ModelLineage.from_active_model(db, name).live_version.outcome
        for other_name, declared_model in store.workspace.settings.models.items():
            if (
                declared_model.benchmark
                and declared_model.outcome == outcome
                and other_name != name
            ):
                raise ConfigurationError(
                    f"riskwatch.toml marks {other_name}: remove its `benchmark = true` first"
                )
        _record_benchmark(
            db, name, model_versions.get_latest_run_date(db), actor, reason or "Chosen."
        )


def _record_benchmark(db: Db, name: str, as_of: date | None, actor: str, reason: str) -> None:
    live_version = ModelLineage.from_database(db, name).live_version
    if not live_version.card["can_be_benchmark"]:
        raise Refusal(
            f"{name} cannot be the benchmark: it has an input that {INELIGIBLE_INPUT_TEXT}, "
            "and would explain a poor result away"
        )
    same_outcome_names = {
        version.name
        for version in models.list_versions(db)
        if version.outcome == live_version.outcome
    }
    benchmark_history = [
        event.name
        for event in models.list_model_events(db)
        if event.action == ModelAction.MADE_BENCHMARK
    ]
    if [model_name for model_name in benchmark_history if model_name in same_outcome_names][
        -1:
    ] != [name]:
        models.add_event(
            db,
            live_version,
            ModelAction.MADE_BENCHMARK,
            model_versions.get_next_day(as_of),
            actor,
            reason,
        )
