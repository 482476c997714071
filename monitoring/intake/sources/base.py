"""The interface between the poller and each kind of source."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from monitoring.domain.credentials import Credentials
from monitoring.domain.settings.sources import SourceSettings
from monitoring.domain.workspace import Workspace
from monitoring.store.source_checkpoints import Checkpoint

DIGEST_BYTES = 12


@dataclass(frozen=True)
class FetchRequest:
    workspace: Workspace
    name: str
    source: SourceSettings
    credentials: Credentials
    checkpoints: Mapping[str, Checkpoint]
    output_directory: Path

    def compute_digest(self, value: object) -> str:
        """Return a keyed hash of `value`, which may identify a patient."""
        return hmac.digest(self._digest_key, repr(value).encode(), "sha256")[:DIGEST_BYTES].hex()

    @cached_property
    def _digest_key(self) -> bytes:
        return hmac.digest(self.workspace.secret_key, b"source checkpoints", "sha256")


@dataclass(frozen=True)
class FetchedItem:
    """A complete local copy, and the checkpoint to save once it has been submitted."""

    key: str
    path: Path | None  # None if only the checkpoint changed
    checkpoint: Checkpoint
    checkpoint_if_rejected: Checkpoint | None = None  # None fetches it again at the next poll
    rows_path: Path | None = None  # every row that a query returned, changed or not
    is_complete: bool = False  # `rows_path` was not limited to recent updates
