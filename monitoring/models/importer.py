"""Converts an externally fitted model file into a model over a workspace's fields."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from monitoring.domain.dictionary import Dictionary, normalize_header
from monitoring.domain.errors import InputError, Refusal
from monitoring.domain.expressions.parser import get_field_names
from monitoring.domain.outcome_families import OutcomeKind, get_family
from monitoring.models import serialisation
from monitoring.models.boosting import export_best_trees
from monitoring.models.external import (
    CoefficientModel,
    ExternalXGBoostModel,
    Feature,
)
from monitoring.models.external_pipeline import ExternalPipelineModel
from monitoring.models.serialisation import ModelFile
from monitoring.models.skops_files import SavedEstimator, iter_components
from monitoring.models.terms import TermParser, format_field_reference

MAX_FILE_MEGABYTES = 200
INTERCEPT_NAMES = ("(intercept)", "intercept", "const", "constant", "(constant)", "cons")
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib", ".sav"}
_TRAIN_ON_EXPORT_HINT = "fit it on a data frame from `riskwatch export cases`"


@dataclass(frozen=True)
class ModelImporter:
    dictionary: Dictionary
    cases: pd.DataFrame  # the workspace's cases, for medians and the levels in use
    kind: OutcomeKind

    def read_model_file(self, path: Path) -> ModelFile | None:
        """Return the model at `path`, or None if the file may be a table of coefficients."""
        try:
            if path.stat().st_size > MAX_FILE_MEGABYTES * 1e6:
                raise InputError(
                    f"{path.name} is over {MAX_FILE_MEGABYTES} MB: send its risks as a column"
                )
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if re.match(b"\x80[\x02-\x05]", content) or _PICKLE_SUFFIXES & set(path.suffixes):
            raise InputError(
                f"{path.name} is a pickle, which can run any code when loaded. Load it where you "
                "trust it, and save it again with skops.io.dump(model, 'model.skops'), or for "
                "XGBoost with model.save_model('model.json')"
            )
        if path.suffix.lower() in (".rds", ".rdata", ".rda"):
            raise InputError(
                f"{path.name} is an R object: save it with write.csv(broom::tidy(fit))"
            )
        if content.startswith(b"PK") and _is_skops(content, path.name):
            return ModelFile(model=self._import_pipeline(content, path.name))
        if content.startswith(b"{L"):  # XGBoost's binary form of JSON
            return ModelFile(model=self._import_xgboost(content, path.name))
        if not re.match(rb"(\xef\xbb\xbf)?\s*\{", content):
            return None
        try:
            document = json.loads(content)
        except ValueError, RecursionError:
            raise _make_corrupt_file_error(path.name) from None
        if "learner" in document:
            return ModelFile(model=self._import_xgboost(json.dumps(document).encode(), path.name))
        if "format" in document or "sha256" in document:
            return serialisation.parse_model_file(document, path.name)
        raise InputError(f"{path.name} was not saved by Riskwatch or by XGBoost's save_model()")

    def build_coefficient_model(self, table: Mapping[str, float]) -> CoefficientModel:
        """Build a model from `table`, which maps each term to its coefficient.

        A missing number is imputed with the workspace's median, and a missing boolean with 0.
        """
        intercepts = [term for term in table if normalize_header(term) in INTERCEPT_NAMES]
        if len(intercepts) != 1 or len(table) < 2:
            raise InputError("the table needs one row called `intercept`, and one for each term")
        term_parser, features = TermParser(self.dictionary, self.cases), {}
        for term in (term for term in table if term not in intercepts):
            feature = Feature(name=term, expression=term_parser.parse_term(term))
            if feature.expression in features:
                raise InputError(f"the table has the term {term} twice: keep one")
            features[feature.expression] = feature.model_copy(
                update={"fill": self._compute_fill_value(feature)}
            )
        return CoefficientModel(
            kind=self.kind,
            intercept=table[intercepts[0]],
            features=tuple(features.values()),
            coefficients=tuple(table[feature.name] for feature in features.values()),
        )

    def _compute_fill_value(self, feature: Feature) -> float | None:
        values = feature.compute_values(self.cases)
        observed_values = values[~np.isnan(values)]
        if all(
            self.dictionary.fields[name].type == "boolean"
            for name in get_field_names(feature.expression)
        ):
            return 0
        return float(np.median(observed_values)) if len(observed_values) else None

    def _import_xgboost(self, content: bytes, source: str) -> ExternalXGBoostModel:
        import xgboost

        try:
            booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
        except xgboost.core.XGBoostError:
            raise _make_corrupt_file_error(source) from None
        objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        if not re.fullmatch(get_family(self.kind).importable_xgboost_objectives, objective):
            raise InputError(
                f"{source} was fitted as {objective}, which is not for a {self.kind} outcome"
            )
        if not booster.feature_names:
            raise InputError(f"{source} does not name its features: {_TRAIN_ON_EXPORT_HINT}")
        term_parser, features = TermParser(self.dictionary, self.cases), []
        feature_types = booster.feature_types or [""] * len(booster.feature_names)
        stored_categories = (
            booster.get_categories(export_to_arrow=True).to_arrow()
            if "c" in feature_types
            else None
        )
        for index, (name, feature_type) in enumerate(
            zip(booster.feature_names, feature_types, strict=True)
        ):
            if feature_type != "c":
                features.append(Feature(name=name, expression=term_parser.parse_term(name)))
                continue
            training_levels = stored_categories[index][1] if stored_categories else None
            levels = tuple(map(str, training_levels.to_pylist())) if training_levels else ()
            if not self._matches_field_levels(levels, term_parser.resolve_field(name)):
                raise InputError(
                    f"{source} does not hold the levels of {name} as this workspace writes them: "
                    f"{_TRAIN_ON_EXPORT_HINT}, with XGBoost 3.1 or later"
                )
            expression = format_field_reference(term_parser.resolve_field(name))
            features.append(Feature(name=name, expression=expression, levels=levels))
        return ExternalXGBoostModel(
            kind=self.kind, features=tuple(features), trees=export_best_trees(booster)
        )

    def _import_pipeline(self, content: bytes, source: str) -> ExternalPipelineModel:
        try:
            saved_estimator = SavedEstimator.from_bytes(content)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        except zipfile.BadZipFile, zlib.error:
            raise _make_corrupt_file_error(source) from None
        estimator = saved_estimator.fitted
        if not hasattr(estimator, "feature_names_in_"):
            raise InputError(f"{source} does not name its columns: {_TRAIN_ON_EXPORT_HINT}")
        classes = list(getattr(estimator, "classes_", []))
        if get_family(self.kind).is_event and (
            classes != [0, 1] or not hasattr(estimator, "predict_proba")
        ):
            raise InputError(f"{source} must give the probability of an outcome coded 0 and 1")
        if not get_family(self.kind).is_event and classes:
            raise InputError(f"{source} is a classifier, and the outcome is a duration")
        term_parser = TermParser(self.dictionary, self.cases)
        fields = {
            str(column): term_parser.resolve_field(column) for column in estimator.feature_names_in_
        }
        encoder_levels = [
            [level for level in categories if isinstance(level, str)]
            for component in iter_components(estimator)
            for categories in vars(component).get("categories_", ())
        ]
        text_fields = set()
        for levels in filter(None, encoder_levels):
            # An encoder that ignores unknown levels would otherwise silently give wrong risks.
            if not (
                matching_fields := {
                    name for name in fields.values() if self._matches_field_levels(levels, name)
                }
            ):
                raise InputError(
                    f"{source} knows levels that are not written that way here: "
                    f"{_TRAIN_ON_EXPORT_HINT}"
                )
            text_fields |= matching_fields
        return ExternalPipelineModel(
            kind=self.kind,
            estimator=saved_estimator,
            fields=fields,
            numbered=tuple(name for name in fields.values() if name not in text_fields),
        ).prepare_for_storage(self.cases)

    def _matches_field_levels(self, training_levels: Sequence[str], name: str) -> bool:
        """Return whether more than half of `training_levels` are levels of the field `name`.

        An exact match is too strict: an imputer may have added a level, and another may be
        obsolete.
        """
        column = self.cases[name]
        workspace_levels = set(column.cat.categories) if column.dtype == "category" else set()
        return 2 * len(workspace_levels.intersection(training_levels)) > len(training_levels)


def _is_skops(content: bytes, source: str) -> bool:
    """Return whether the zip archive `content` is a skops file. A workbook is a zip too."""
    try:
        entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except zipfile.BadZipFile:
        raise _make_corrupt_file_error(source) from None
    if sum(entry.file_size for entry in entries) > 5 * MAX_FILE_MEGABYTES * 1e6:
        raise InputError(f"{source} unpacks to too much: send its risks as a column")
    return any(entry.filename == "schema.json" for entry in entries)


def _make_corrupt_file_error(source: str) -> Refusal:
    return InputError(f"{source} is damaged or only partly copied: save it again")
