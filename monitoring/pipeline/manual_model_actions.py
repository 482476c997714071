"""Operator-initiated retraining and model import, which need the workspace's cases."""

from datetime import date
from pathlib import Path

import numpy as np

from monitoring.domain.cohort import WINDOW_MONTHS, Cohort, FloatArray
from monitoring.domain.dictionary import Dictionary, Field, normalize_header
from monitoring.domain.errors import InputError, Refusal
from monitoring.intake.readers.file_reader import read_table
from monitoring.intake.readers.table import Table
from monitoring.intake.readers.typed_columns import read_columns
from monitoring.models.external import ExternalXGBoostModel
from monitoring.models.import_checks import resolve_sparse_training
from monitoring.models.importer import ModelImporter
from monitoring.models.serialisation import ModelFile
from monitoring.pipeline import backlog, history
from monitoring.registry import external_models
from monitoring.registry.model_versions import ModelLineage
from monitoring.retraining import executor
from monitoring.store import batches, models, runs
from monitoring.store.database import Store
from monitoring.store.models import ModelVersion, RetrainingDecision

TERM_HEADERS = ("term", "variable", "feature", "predictor", "name")
VALUE_HEADERS = ("coefficient", "estimate", "coef", "beta", "b", "coefficients", "x")
STANDARD_ERROR_HEADERS = ("std.error", "std err", "se")
STATISTIC_HEADERS = ("statistic", "z", "z value", "t", "t value")
MAX_TERMS = 2_000


def retrain_model(store: Store, name: str, since: date | None = None) -> RetrainingDecision:
    with store.begin_read() as db:
        ModelLineage.from_active_model(db, name)
        run, findings = runs.get_latest_run(db), backlog.get_open_findings(db)
    if run is None:
        raise Refusal("nothing has been monitored yet: start with `riskwatch run`")
    if since and since > run.as_of:
        raise InputError(f"--since is after the latest run, on {run.as_of}: give an earlier date")
    months = max(store.workspace.settings.retraining.months, WINDOW_MONTHS)
    cohort = history.load_run_cohort(store, run, None if since else months)
    return executor.retrain_model(store, cohort, name, findings, is_manual=True, since=since)


def import_model(
    store: Store,
    path: Path,
    name: str,
    outcome: str | None,
    actor: str,
    *,
    trained_from: date | None = None,
    trained_to: date | None = None,
    external: bool = False,
) -> tuple[ModelVersion, bool]:
    """Register the model file at `path`; return its version and whether that is new.

    `external` means that the model was trained on none of the workspace's cases.
    """
    dictionary = store.workspace.dictionary
    with store.begin_read() as db:
        existing_outcomes = [version.outcome for version in models.list_versions(db, name)]
    outcome = _resolve_outcome(dictionary, outcome or next(iter(existing_outcomes), None))
    cohort = _load_current_cohort(store)
    importer = ModelImporter(dictionary, cohort.cases, dictionary.outcomes[outcome].kind)
    model_file = importer.read_model_file(path) or ModelFile(
        model=importer.build_coefficient_model(_read_coefficients(path))
    )
    model = model_file.model
    if isinstance(model, ExternalXGBoostModel) and set(model.variables) <= set(cohort.cases):
        model = resolve_sparse_training(
            model, cohort.cases, cohort.get_observed_outcome(outcome).value
        )
    training_window = {
        "trained_from": None if external else trained_from or model_file.trained_from,
        "trained_to": None if external else trained_to or model_file.trained_to,
    }
    if not (external or training_window["trained_to"]):
        raise InputError(
            "a model must not be evaluated on its training cases: give the last one's date with "
            "--trained-to, or --external if it was trained on none of this workspace's"
        )
    model_file = model_file.model_copy(update={"model": model, **training_window})
    return external_models.register_external_model(
        store, cohort, name, outcome, model_file, actor, f"Added from {path.name}."
    )


def _resolve_outcome(dictionary: Dictionary, requested_name: str | None) -> str:
    """Return the outcome whose name or field matches `requested_name`.

    `requested_name` may be None if the dictionary has only one outcome.
    """
    matching_outcomes = [
        name
        for name, outcome in dictionary.outcomes.items()
        if requested_name is None
        or normalize_header(requested_name)
        in (normalize_header(name), normalize_header(outcome.field))
    ]
    if len(matching_outcomes) != 1:
        raise InputError(f"say what it predicts with --outcome: {', '.join(dictionary.outcomes)}")
    return matching_outcomes[0]


def _load_current_cohort(store: Store) -> Cohort:
    today = date.today()
    with store.begin_read() as db:
        last_batch = batches.get_last_batch_id(db)
    revisions = history.load_revisions(store, None, today, last_batch)
    return history.CaseHistory(store.workspace.dictionary, today, revisions).build_cohort(today)


def _read_coefficients(path: Path) -> dict[str, float]:
    table = read_table(path)
    value_header = next(filter(None, map(table.find_header, VALUE_HEADERS)), None)
    term_header = next(filter(None, map(table.find_header, TERM_HEADERS)), table.frame.columns[0])
    if value_header in (None, term_header) or len(table.frame) > MAX_TERMS:
        raise InputError(
            f"{path.name} is not a model: give XGBoost's JSON, a skops file, or a table with the "
            "columns `term` and `coefficient` (log-odds, not odds ratios)"
        )
    coefficients = read_columns(table, {value_header: Field(type="number")}, declared_only=True)[
        value_header
    ]
    term_names = table.frame[term_header].astype(str)
    if (
        is_invalid := (
            coefficients.isna() | (term_names == "") | term_names.duplicated()
        ).to_numpy()
    ).any():
        raise InputError(
            f"row {table.lines[is_invalid][0]} of {path.name} needs a term of its own and a "
            "coefficient: complete it or remove it"
        )
    if _is_exponentiated(table, coefficients.to_numpy()):
        coefficients = np.log(coefficients)
    return dict(zip(term_names, coefficients, strict=True))


def _is_exponentiated(table: Table, estimates: FloatArray) -> bool:
    """Return whether the table's Wald statistics show that `estimates` are odds or rate ratios.

    `broom::tidy(fit, exponentiate = TRUE)` leaves its other columns on the log scale.
    """
    headers = [table.find_header(*names) for names in (STANDARD_ERROR_HEADERS, STATISTIC_HEADERS)]
    fields = {header: Field(type="number") for header in headers if header}
    if len(fields) < 2 or (estimates <= 0).any():
        return False
    columns = read_columns(table, fields, declared_only=True)
    log_ratios = np.prod([columns[header] for header in fields], axis=0)
    return bool(
        np.allclose(np.log(estimates), log_ratios, rtol=0.1, atol=0.02)  # allows for rounding
    )
