"""Renames or merges hospitals in a workspace's settings file."""

import tomllib

import tomli_w

from monitoring.domain.workspace import SETTINGS_FILE, Workspace
from monitoring.store.database import Store


def rename_hospitals(store, code, former_codes):
    """Make `code` the only configured hospital, and return a store with the new settings."""
    path = store.workspace.root / SETTINGS_FILE
    hospitals = {code: {"former_codes": list(former_codes)}}
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | {"hospitals": hospitals}))
    return Store(Workspace.open(path.parent))
