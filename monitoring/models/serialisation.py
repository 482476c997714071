"""Riskwatch's own model file: JSON, with a checksum of its content."""

import hashlib
import json
from datetime import date
from pathlib import Path
from typing import Literal

from monitoring.domain.config_files import StrictModel
from monitoring.domain.errors import InputError
from monitoring.domain.files import write_atomically

# Importing a model class registers it, so that a file's `type` can refer to it.
from monitoring.models import (  # noqa: F401
    adjusted,
    estimators,
    external,
    external_pipeline,
    levels,
    linear,
    published,
)
from monitoring.models.base import AnyModel, Model


class ModelFile(StrictModel):
    format: Literal["riskwatch model 1"] = "riskwatch model 1"
    model: AnyModel
    trained_from: date | None = None
    trained_to: date | None = None  # cases between these dates are excluded from evaluation
    notes: str = ""


def serialise_model(model: Model) -> bytes:
    return ModelFile(model=model).model_dump_json(exclude_none=True).encode()


def deserialise_model(content: bytes) -> Model:
    return ModelFile.from_dict(json.loads(content), "the stored model").model


def save_model_file(
    model: Model,
    path: Path,
    *,
    trained_from: date | None = None,
    trained_to: date | None = None,
    notes: str = "",
) -> None:
    """Write `model` to `path` in the format that `riskwatch models add` accepts."""
    model_file = ModelFile(
        model=model, trained_from=trained_from, trained_to=trained_to, notes=notes
    )
    content = model_file.model_dump(mode="json", exclude_none=True)
    write_atomically(path, json.dumps({"sha256": _compute_checksum(content), **content}).encode())


def parse_model_file(content: dict[str, object], source: str) -> ModelFile:
    """Verify the checksum of JSON written by `save_model_file`, and parse the content."""
    body = {key: value for key, value in content.items() if key != "sha256"}
    if content.get("sha256") != _compute_checksum(body):
        raise InputError(f"{source} has been altered since it was saved: use the original file")
    return ModelFile.from_dict(body, source)


def _compute_checksum(content: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
