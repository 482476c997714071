"""An on-disk cache of computed results, keyed by a hash of all their dependencies."""

import hashlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np
from filelock import FileLock
from pydantic import BaseModel

from monitoring.domain.files import write_atomically

NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class CheckpointStore:
    directory: Path

    def ensure_checkpoint(self, dependencies: object, compute: Callable[[], NamedArrays]) -> str:
        """Return the checkpoint key for `dependencies`, calling `compute` on a cache miss.

        A file lock prevents two workers from computing the same checkpoint.
        """
        key = hashlib.sha256(
            _serialise_dependencies([_get_library_versions(), dependencies]).encode()
        ).hexdigest()[:32]
        path = self.directory / f"{key}.npz"
        if not is_zipfile(path):
            with FileLock(path.with_suffix(".lock")):
                if not is_zipfile(path):
                    content = io.BytesIO()
                    np.savez_compressed(content, allow_pickle=False, **compute())
                    write_atomically(path, content.getvalue())
        return key

    def read_array(self, key: str, name: str) -> np.ndarray:
        with np.load(self.directory / f"{key}.npz", allow_pickle=False) as arrays:
            return arrays[name]

    def get_or_compute(self, dependencies: object, compute: Callable[[], Any]) -> Any:
        """Return the cached result of `compute`, which must be JSON-serialisable."""
        key = self.ensure_checkpoint(dependencies, lambda: {"value": encode_json_array(compute())})
        return decode_json_array(self.read_array(key, "value"))


def encode_json_array(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json_array(encoded_array: np.ndarray) -> Any:
    return json.loads(encoded_array.tobytes())


@cache
def _get_library_versions() -> list[str]:
    import sklearn
    import xgboost

    return [version("riskwatch"), version("gpboost"), sklearn.__version__, xgboost.__version__]


def _serialise_dependencies(value: object) -> str:
    def encode_object(item: object) -> object:
        if isinstance(item, np.ndarray):
            return hashlib.sha256(item.tobytes()).hexdigest()
        return item.model_dump() if isinstance(item, BaseModel) else str(item)

    return json.dumps(value, default=encode_object, sort_keys=True)
