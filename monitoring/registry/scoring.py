"""Scores each case with the version that was live on the day of surgery."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from monitoring.domain.cohort import (
    REVISION,
    BoolArray,
    DeployedModel,
    FloatArray,
    IntArray,
    get_operation_days,
)
from monitoring.domain.dictionary import Dictionary
from monitoring.models.base import Model
from monitoring.registry import model_versions
from monitoring.registry.model_cards import ModelCard
from monitoring.registry.model_versions import ModelLineage, UnusableModelError
from monitoring.registry.phases import is_missing_intraoperative_data
from monitoring.store import models, predictions
from monitoring.store.database import Store
from monitoring.store.models import ModelVersion
from monitoring.store.tables import Db

CHUNK_SIZE = 50_000


@dataclass(frozen=True)
class FailSafePredictor:
    """A stored model that scores no case if it fails, so that it stops no monitor or report.

    The scoring step raises the alarm for the failure.
    """

    version: ModelVersion
    model: Model | None

    @classmethod
    def from_version(cls, db: Db, version: ModelVersion, dictionary: Dictionary) -> Self:
        try:
            return cls(version, model_versions.load_model(db, version, dictionary))
        except UnusableModelError:
            return cls(version, None)

    @property
    def variables(self) -> list[str]:
        return self.model.variables if self.model else list(self.version.card["variables"])

    def predict(self, cases: pd.DataFrame) -> FloatArray:
        if self.model:
            with suppress(UnusableModelError), model_versions.report_model_errors(self.version):
                return self.model.predict(cases)
        return np.full(len(cases), np.nan)

    def compute_contributions(self, cases: pd.DataFrame) -> pd.DataFrame | None:
        if self.model:
            with suppress(UnusableModelError), model_versions.report_model_errors(self.version):
                return self.model.compute_contributions(cases)
        return None


def predict_cases(model: Model, cases: pd.DataFrame, dictionary: Dictionary) -> FloatArray:
    """Return predictions, with NaN where all of `model`'s intra-operative inputs are missing."""
    risk = np.empty(len(cases))
    for start in range(0, len(cases), CHUNK_SIZE):
        risk[start : start + CHUNK_SIZE] = model.predict(cases.iloc[start : start + CHUNK_SIZE])
    return np.where(
        is_missing_intraoperative_data(model.variables, cases, dictionary), np.nan, risk
    )


def is_outside_training_window(
    days: np.ndarray, trained_from: date | None, trained_to: date | None
) -> BoolArray:
    """Return a mask of the `days` that are outside `trained_from` to `trained_to`."""
    if trained_to is None:
        return np.ones(len(days), bool)
    return (days < np.datetime64(trained_from or date.min)) | (days > np.datetime64(trained_to))


def score_revisions(store: Store, name: str, revisions: pd.DataFrame) -> None:
    """Store the missing predictions for `revisions`, including shadow predictions.

    A version that fails raises `UnusableModelError`, after the others have been scored.
    """
    with store.begin_read() as db:
        lineage = ModelLineage.from_database(db, name)
    days = get_operation_days(revisions)
    scoring_versions = _get_scoring_versions(lineage, days)
    version_masks = [(version, scoring_versions == version.version) for version in lineage.versions]
    if candidate := lineage.candidate:
        registration_date = lineage.get_registration_event(candidate).effective
        is_after_registration = days > np.datetime64(registration_date or date.min)
        version_masks.append(
            (
                candidate,
                is_after_registration
                & is_outside_training_window(days, candidate.trained_from, candidate.trained_to),
            )
        )
    errors = []
    for version, row_mask in version_masks:
        try:
            if row_mask.any():
                _store_missing_predictions(store, version, revisions, row_mask)
        except UnusableModelError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _store_missing_predictions(
    store: Store, version: ModelVersion, revisions: pd.DataFrame, row_mask: BoolArray
) -> None:
    revision_ids = revisions[REVISION].to_numpy()
    dictionary = store.workspace.dictionary
    id_range = revision_ids[row_mask].min(), revision_ids[row_mask].max()
    with store.begin_read() as db:
        scored_ids = predictions.load_predictions(db, version, *id_range).index
        unscored_mask = row_mask & ~np.isin(revision_ids, scored_ids)
        if not unscored_mask.any():
            return
        model = model_versions.load_model(db, version, dictionary)
    required_columns = revisions.columns.intersection(
        list(dictionary.get_source_fields(model.variables))
    )
    with model_versions.report_model_errors(version):
        risks = pd.Series(
            predict_cases(model, revisions.loc[unscored_mask, required_columns], dictionary),
            revision_ids[unscored_mask],
        )
    with store.begin_write() as db:
        # A concurrent writer.
        if predictions.count_predictions(db, version, *id_range) != len(scored_ids):
            risks = risks.drop(
                predictions.load_predictions(db, version, *id_range).index, errors="ignore"
            )
        predictions.add_predictions(db, version, risks)


def load_deployed_models(
    store: Store,
    revisions: pd.DataFrame,
    as_of: date,
    last_event: int | None = None,
    *,
    names: Collection[str] | None = None,
    predict_unscored: bool = False,
) -> dict[str, DeployedModel]:
    """Return each model live on `as_of`, or those in `names`, with predictions for `revisions`.

    With `predict_unscored`, a revision with no stored prediction is scored in memory.
    """
    days, dictionary = get_operation_days(revisions), store.workspace.dictionary
    with store.begin_read() as db:
        events = models.list_model_events(db, last_event=last_event)
        lineages = [
            ModelLineage.from_database(db, name, last_event)
            for name in models.list_live_model_names(db, last_event)
        ]
        live_versions = [lineage.get_live_version_on(as_of) for lineage in lineages]
        benchmarks = model_versions.resolve_benchmarks(events, live_versions)
        deployed_models = {}
        for lineage, version in zip(lineages, live_versions, strict=True):
            if names is not None and version.name not in names:
                continue
            held_out_metrics = ModelCard.model_validate(version.card).held_out
            scoring_versions = _get_scoring_versions(lineage, days)
            risk = _fetch_predictions(
                db, lineage, revisions, scoring_versions, dictionary if predict_unscored else None
            )
            deployed_models[version.name] = DeployedModel(
                name=version.name,
                outcome=version.outcome,
                version=version.version,
                predictor=FailSafePredictor.from_version(db, version, dictionary),
                risk=risk,
                scored_by=np.where(np.isnan(risk), 0, scoring_versions),
                benchmark=benchmarks.get(version.outcome) == version.name,
                threshold=held_out_metrics.threshold,
                reference=held_out_metrics.figures,
            )
    return deployed_models


def _fetch_predictions(
    db: Db,
    lineage: ModelLineage,
    revisions: pd.DataFrame,
    scoring_versions: IntArray,
    dictionary: Dictionary | None,
) -> FloatArray:
    """Return the stored predictions. Given `dictionary`, compute those that are not stored."""
    revision_ids = revisions[REVISION].to_numpy()
    risk = np.full(len(revision_ids), np.nan)
    for version in lineage.versions:
        if (row_mask := scoring_versions == version.version).any():
            stored_risks = predictions.load_predictions(
                db, version, revision_ids[row_mask].min(), revision_ids[row_mask].max()
            )
            risk[row_mask] = stored_risks.reindex(revision_ids[row_mask]).to_numpy()
            if dictionary:
                rows = np.flatnonzero(row_mask & np.isnan(risk))
                if len(rows := rows[~np.isin(revision_ids[rows], stored_risks.index)]):
                    model = model_versions.load_model(db, version, dictionary)
                    with model_versions.report_model_errors(version):
                        risk[rows] = predict_cases(model, revisions.iloc[rows], dictionary)
    return risk


def _get_scoring_versions(lineage: ModelLineage, days: np.ndarray) -> IntArray:
    """Return the version number live on each day, or 0 within its training window."""
    version_numbers = np.zeros(len(days), np.int64)
    for start, version in lineage.live_periods:
        row_mask = days >= np.datetime64(start)
        version_numbers[row_mask] = version.version * is_outside_training_window(
            days[row_mask], version.trained_from, version.trained_to
        )
    return version_numbers
