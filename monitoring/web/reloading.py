"""Reloads the settings and the dictionary when their files change, without a restart."""

import copy
import threading

from monitoring.domain.errors import Refusal
from monitoring.domain.workspace import DICTIONARY_FILE, SETTINGS_FILE, Workspace
from monitoring.store.database import Store


class ConfigReloader:
    """Keeps the last valid configuration while a file is invalid, so sign-in still works."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._loaded_mtimes: list[int] = []
        self.error_message = ""

    def get_store(self) -> Store:
        with self._lock:
            root = self._store.workspace.root
            paths = root / SETTINGS_FILE, root / DICTIONARY_FILE
            mtimes = [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]
            if mtimes != self._loaded_mtimes:
                self._loaded_mtimes = mtimes
                self._reload_workspace()
            return self._store

    def _reload_workspace(self) -> None:
        previous_workspace = self._store.workspace
        try:
            workspace = Workspace.open(previous_workspace.root, previous_workspace.database_url)
            _ = workspace.dictionary
        except Refusal as error:
            self.error_message = str(error)
            return
        # The copy shares its connections.
        self._store, self.error_message = copy.copy(self._store), ""
        self._store.workspace = workspace
