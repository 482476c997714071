"""Preconditions that are checked before a run is planned."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.drift import MAX_JS_DISTANCE, get_comparable_fields, get_prediction_variable
from monitoring.domain.errors import ConfigurationError, InputError
from monitoring.domain.outcome_families import get_family
from monitoring.domain.settings.surveillance import WILDCARD, MetricThreshold
from monitoring.registry import model_versions
from monitoring.registry.benchmark_inputs import INELIGIBLE_INPUT_TEXT, is_declared_ineligible
from monitoring.store import cases, models, runs
from monitoring.store.database import Store
from monitoring.store.models import ModelVersion
from monitoring.store.runs import Run

# Before the first run, monitoring may be set to start this long after the latest case.
MAX_START_DELAY = timedelta(days=366)


def check_as_of_date(store: Store, as_of: date | None) -> None:
    as_of = as_of or date.today()
    with store.begin_read() as db:
        latest_run = runs.get_latest_run(db)
    if as_of > date.today():
        raise InputError(f"{as_of} is in the future: outcomes cannot be known for it yet")
    if latest_run and as_of < latest_run.as_of:
        raise InputError(
            f"this workspace is monitored up to {latest_run.as_of}: for an earlier date, "
            "use --as-of with `riskwatch export` or `riskwatch report`"
        )


def check_monitor_from(
    store: Store, target_date: date, last_case_date: date, latest_run: Run | None
) -> None:
    """Reject a `monitor_from` that leaves no case to monitor, unless it is a planned start."""
    monitor_from = store.workspace.settings.monitor_from
    if monitor_from is None or (latest_run and latest_run.monitor_from == monitor_from):
        return
    latest_start = (
        min(target_date, last_case_date) if latest_run else last_case_date + MAX_START_DELAY
    )
    if monitor_from > latest_start:
        raise ConfigurationError(
            f"riskwatch.toml: monitor_from is {monitor_from}, which would stop monitoring: "
            f"set it to {min(latest_start, last_case_date)} or earlier"
        )


def check_settings(store: Store) -> None:
    """Check that each live model's outcome exists, and that each threshold applies to a model."""
    with store.begin_read() as db:
        versions = models.list_versions(db)
        once_declared_names = runs.list_declared_model_names(db)
    outcomes, settings = store.workspace.dictionary.outcomes, store.workspace.settings
    for version in versions:
        if version.state == "live" and version.outcome not in outcomes:
            raise ConfigurationError(
                f"the model {version.name} predicts {version.outcome}, which is no longer an "
                "outcome in dictionary.toml: put it back, or see `riskwatch models retire --help`"
            )
        if version.state == "live" and version.name in once_declared_names - settings.models.keys():
            raise ConfigurationError(
                f"riskwatch.toml no longer has [models.{version.name}], but that model is live: "
                f"put it back, or run `riskwatch models retire {version.name}`"
            )
    _check_benchmark_inputs(store, versions)
    outcome_by_model = {
        name: declared_model.outcome for name, declared_model in settings.models.items()
    }
    outcome_by_model |= {version.name: version.outcome for version in versions}
    outcome_kinds = {
        name: outcomes[outcome].kind
        for name, outcome in outcome_by_model.items()
        if outcome in outcomes
    }
    for threshold in settings.surveillance.thresholds:
        if threshold.model is not None and threshold.model not in outcome_by_model:
            advice = (
                f"choose from {', '.join(outcome_by_model)}"
                if outcome_by_model
                else "add the model first"
            )
            raise ConfigurationError(
                f"riskwatch.toml has a threshold for {threshold.model!r}, which is not a model: "
                f"{advice}"
            )
        if threshold.is_drift:
            _check_threshold_variable(threshold, store.workspace.dictionary, outcome_by_model)
        else:
            _check_threshold_metric(threshold, outcome_kinds)
        _check_threshold_hospital(threshold, store)


def _check_benchmark_inputs(store: Store, versions: Sequence[ModelVersion]) -> None:
    """Reject a benchmark whose input the dictionary has since marked as unsuitable for one."""
    with store.begin_read() as db:
        benchmark_names = model_versions.list_current_benchmarks(db)
    marked_names = {
        model.outcome: name
        for name, model in store.workspace.settings.models.items()
        if model.benchmark
    }
    for version in versions:
        is_replaced = marked_names.get(version.outcome, version.name) != version.name
        if version.state != "live" or version.name not in benchmark_names or is_replaced:
            continue
        for name in version.card["variables"]:
            if is_declared_ineligible(name, store.workspace.dictionary):
                raise ConfigurationError(
                    f"the benchmark {version.name} reads {name}, which now "
                    f"{INELIGIBLE_INPUT_TEXT}: undo that change to dictionary.toml, or move "
                    "`benchmark = true` to another model, or a new one, in riskwatch.toml"
                )


def _check_threshold_variable(
    threshold: MetricThreshold, dictionary: Dictionary, model_names: Iterable[str]
) -> None:
    fields = get_comparable_fields(dictionary)
    names = [*fields, *map(get_prediction_variable, model_names)]
    if threshold.variable not in (None, WILDCARD, *names):
        raise ConfigurationError(
            f"riskwatch.toml has a threshold on the drift of {threshold.variable!r}, which is not "
            f"measured: choose from {', '.join(names)}"
        )
    field = fields.get(threshold.variable or "")
    if (
        field
        and field.type in ("boolean", "category")
        and (threshold.above or 0) >= MAX_JS_DISTANCE
    ):
        raise ConfigurationError(
            f"riskwatch.toml has a threshold of {threshold.above:g} on {threshold.variable}, but a "
            f"category's distance is at most {MAX_JS_DISTANCE:.2f}: lower `above`"
        )


def _check_threshold_hospital(threshold: MetricThreshold, store: Store) -> None:
    if current_code := store.workspace.settings.current_codes.get(threshold.hospital or ""):
        raise ConfigurationError(
            f"riskwatch.toml has a threshold for the hospital {threshold.hospital!r}, which is a "
            f"former code: change it to {current_code!r}"
        )
    if threshold.hospital in (None, WILDCARD, *store.workspace.settings.hospitals):
        return
    with store.begin_read() as db:
        codes = cases.list_hospital_codes(db)
    if codes and threshold.hospital not in codes:
        raise ConfigurationError(
            f"riskwatch.toml has a threshold for the hospital {threshold.hospital!r}, which has no "
            "cases: correct the code, or list a new hospital under [hospitals]"
        )


def _check_threshold_metric(threshold: MetricThreshold, outcome_kinds: Mapping[str, str]) -> None:
    """Reject `threshold` if none of its models has its metric, as it could never alarm."""
    covered_kinds = [
        kind for name, kind in outcome_kinds.items() if threshold.model in (None, name)
    ]
    available_metrics = [metric for kind in covered_kinds for metric in get_family(kind).metrics]
    if covered_kinds and threshold.metric not in available_metrics:
        message_clause = f"{threshold.model} does not have" if threshold.model else "no model has"
        raise ConfigurationError(
            f"riskwatch.toml has a threshold on {threshold.metric}, which {message_clause}: "
            f"choose from {', '.join(dict.fromkeys(available_metrics))}"
        )
