"""Creates a workspace from history files, and replays monitoring over their dates."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from monitoring.domain.batch_results import BatchResult, BatchState
from monitoring.domain.dictionary import SURGEON_FIELD, Dictionary, normalize_header
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.files import hash_file
from monitoring.domain.progress import ProgressCallback
from monitoring.domain.settings import Settings
from monitoring.domain.settings.models import DeclaredModel
from monitoring.domain.workspace import DATABASE_FILE, SETTINGS_FILE, Workspace
from monitoring.intake.readers.file_reader import Table
from monitoring.pipeline import ingest, run_dates
from monitoring.pipeline.runner import PipelineSummary, run_pipeline
from monitoring.store import batches, changes, runs
from monitoring.store.database import Store

DEFAULT_MODEL_NAME = "xgboost"


def override_follow_up(dictionary: Dictionary, follow_up_days: int) -> Dictionary:
    content = dictionary.model_dump(exclude_unset=True)
    for outcome in content["outcomes"].values():
        outcome["follow_up_days"] = follow_up_days
    return Dictionary.from_dict(content, "--follow-up")


def declare_surgeon(dictionary: Dictionary, column: str, tables: Sequence[Table]) -> Dictionary:
    """Return `dictionary` with `column` as its surgeon field, whatever type was inferred for it."""
    fields_by_header = {
        normalize_header(header): name
        for name, field in dictionary.fields.items()
        for header in (name, *field.headers)
    }
    name = fields_by_header.get(normalize_header(column)) or tables[0].require_header(column)
    if name == dictionary.surgeon:
        return dictionary
    field = dictionary.fields.get(name, SURGEON_FIELD)
    if field.predictor:
        raise InputError(f"{name} is the surgeon, so a benchmark must not be trained on it")
    surgeon_field = SURGEON_FIELD.model_copy(update={"headers": field.headers})
    content = dictionary.model_dump(exclude_unset=True)
    content |= {"surgeon": name, "fields": dictionary.fields | {name: surgeon_field}}
    return Dictionary.from_dict(content, "--surgeon")


def declare_complications(
    dictionary: Dictionary, outcome: str, columns: Sequence[str]
) -> Dictionary:
    """Return `dictionary` with `columns` as the post-operative complications of `outcome`."""
    names = [_resolve_field_name(column, dictionary.fields, "a field") for column in columns]
    content = dictionary.model_dump(exclude_unset=True)
    content["outcomes"][_resolve_outcome_name(dictionary, outcome)]["complications"] = names
    for name in names:
        if dictionary.fields[name].predictor:
            raise InputError(f"{name} is a complication, so it cannot also be a predictor")
        content["fields"][name]["phase"] = "post"
    return Dictionary.from_dict(content, "--complications")


def build_settings(
    dictionary: Dictionary, outcome: str, risk: str | None, monitor_from: date | None
) -> Settings:
    """Return settings with one model for `outcome`: the `risk` column, or XGBoost if None."""
    if not risk and not dictionary.get_predictors("pre"):
        raise InputError(
            "name a column of predicted risks with --risk, or the columns to train a model on "
            "with --predictors"
        )
    outcome_name = _resolve_outcome_name(dictionary, outcome)
    column = _resolve_field_name(risk, dictionary.fields, "a field") if risk else None
    model = DeclaredModel(
        outcome=outcome_name,
        kind="column" if column else "xgboost",
        column=column,
        benchmark=dictionary.outcomes[outcome_name].family.is_event,
    )
    return Settings(
        title="Outcome audit",
        monitor_from=monitor_from,
        models={column or DEFAULT_MODEL_NAME: model},
    )


def _resolve_outcome_name(dictionary: Dictionary, column: str) -> str:
    outcome_by_field = {definition.field: name for name, definition in dictionary.outcomes.items()}
    return outcome_by_field[_resolve_field_name(column, outcome_by_field, "an outcome")]


def _resolve_field_name(column: str, names: Iterable[str], kind_label: str) -> str:
    for name in names:
        if normalize_header(name) == normalize_header(column):
            return name
    raise InputError(f"{column} is not {kind_label} of the dictionary: add it there")


def ingest_history(
    workspace_directory: Path,
    settings: Settings,
    dictionary: Dictionary,
    files: Sequence[Path],
    tables: Sequence[Table] | None,
    progress: ProgressCallback,
) -> tuple[Store, list[BatchResult]]:
    """Create the workspace and ingest `files`, or resume an earlier identical call.

    If the first call raises `Refusal`, the files that it created are removed.
    """
    with _open_or_create_store(workspace_directory, settings, dictionary) as store:
        _check_files_already_ingested(store, files)
        batch_results = ingest.ingest_files(store, files, None, progress, tables)
        # A history with a rejected file would give misleading results.
        for batch_result in batch_results:
            if batch_result.state == BatchState.REJECTED:
                raise InputError(batch_result.summary)
        _get_history_end(store)
    return store, batch_results


def replay_history(store: Store, *, reports: bool, progress: ProgressCallback) -> PipelineSummary:
    """Replay monitoring up to the month of the last case, sending no notifications."""
    with store.begin_read() as db:
        latest_run = runs.get_latest_run(db)
    end_date = max(_get_history_end(store), latest_run.as_of if latest_run else date.min)
    return run_pipeline(store, end_date, live=False, reports=reports, progress=progress)


def _get_history_end(store: Store) -> date:
    with store.begin_read() as db:
        span = changes.get_trimmed_date_range(db)
    if span is None:
        raise InputError("the files hold no case that can be monitored")
    end_date = run_dates.get_history_end(span.last_date)
    monitor_from = store.workspace.settings.monitor_from
    if monitor_from and monitor_from > end_date:
        raise InputError(f"the cases end in {end_date:%B %Y}: give an earlier --monitor-from")
    return end_date


def _check_files_already_ingested(store: Store, files: Sequence[Path]) -> None:
    """Raise `Refusal` if the workspace has runs and one of `files` is new to it.

    New rows for monitored months are available only from today, so a replay would omit them.
    """
    with store.begin_read() as db:
        if runs.get_latest_run(db) and not all(
            batches.find_batches_by_digest(db, hash_file(file)) for file in files
        ):
            raise Refusal(
                f"{store.workspace.root} is already a workspace, audited from other files: choose "
                "another directory, or add these with `riskwatch ingest` and `riskwatch run`"
            )


@contextmanager
def _open_or_create_store(
    directory: Path, settings: Settings, dictionary: Dictionary
) -> Iterator[Store]:
    directory = directory.expanduser()
    if (directory / SETTINGS_FILE).exists():
        existing_workspace = Workspace.open(directory)
        if (existing_workspace.settings, existing_workspace.dictionary.model_dump()) != (
            settings,
            dictionary.model_dump(),
        ):
            raise Refusal(
                f"{directory} is already a workspace, with other settings: "
                "choose another directory, "
                "or add files to it with `riskwatch ingest`"
            )
        yield Store(existing_workspace)
        return
    original_state = (
        (set(directory.iterdir()), directory.stat().st_mode) if directory.is_dir() else None
    )
    workspace, store = Workspace.create(directory, settings, dictionary), None
    try:
        yield (store := Store(workspace))
    except Refusal:
        # A database server retains the ingested rows, so the workspace's key must be kept too.
        if store is None or (directory / DATABASE_FILE).exists():
            _restore_directory(directory, original_state)
        raise


def _restore_directory(directory: Path, original_state: tuple[set[Path], int] | None) -> None:
    """Restore `directory` to `original_state`: its (entries, mode), or None if it was absent."""
    if original_state is None:
        return shutil.rmtree(directory)
    for path in set(directory.iterdir()) - original_state[0]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return directory.chmod(original_state[1])
