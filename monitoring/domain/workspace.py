"""A workspace: the directory that contains one audit's settings, files and reports."""

import os
import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from monitoring.domain.dictionary import Dictionary
from monitoring.domain.errors import ConfigurationError, InputError, Refusal
from monitoring.domain.files import write_atomically
from monitoring.domain.settings import Settings

SETTINGS_FILE = "riskwatch.toml"
DICTIONARY_FILE = "dictionary.toml"
DATABASE_FILE = "riskwatch.db"
PROFILES_DIRECTORY = Path(__file__).parent / "profiles"


@dataclass(frozen=True)
class Workspace:
    root: Path
    settings: Settings
    database_url: str

    @classmethod
    def open(cls, root: Path, database_url: str | None = None) -> Self:
        root = root.expanduser().resolve()
        if not (root / SETTINGS_FILE).is_file():
            raise ConfigurationError(
                f"{root} is not a workspace: name one with --workspace, "
                "or make one with `riskwatch init` or `riskwatch audit`"
            )
        url = database_url or os.environ.get("RISKWATCH_DATABASE_URL")
        settings = Settings.from_file(root / SETTINGS_FILE)
        return cls(root, settings, url or f"sqlite:///{root / DATABASE_FILE}")

    @classmethod
    def create(cls, root: Path, settings: Settings, dictionary: Dictionary) -> Self:
        _create_directory_layout(root)
        dictionary.write_file(root / DICTIONARY_FILE, "What each column means. Review it.")
        settings.write_file(
            root / SETTINGS_FILE, "Riskwatch settings. Those left out have defaults."
        )
        return cls.open(root)

    @classmethod
    def from_profile(cls, root: Path, profile: str) -> Self:
        profile_names = sorted(path.name for path in PROFILES_DIRECTORY.iterdir() if path.is_dir())
        if profile not in profile_names:
            raise InputError(
                f"there is no profile {profile!r}: choose {' or '.join(profile_names)}"
            )
        _create_directory_layout(root)
        for name in (DICTIONARY_FILE, SETTINGS_FILE):
            write_atomically(root / name, (PROFILES_DIRECTORY / profile / name).read_bytes())
        return cls.open(root)

    @cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary.from_file(self.root / DICTIONARY_FILE)

    @property
    def inbox_directory(self) -> Path:
        return self.root / "inbox"

    @property
    def reports_directory(self) -> Path:
        return self.root / "reports"

    def get_review_directory(self, review_id: int) -> Path:
        """Return the directory of a yearly review's reports."""
        return self.reports_directory / "annual" / f"review-{review_id}"

    @property
    def private_directory(self) -> Path:
        """The directory for received files and keys."""
        return self.root / "private"

    @cached_property
    def secret_key(self) -> bytes:
        """The key for case pseudonyms. Derive any other key from it with an HMAC."""
        try:
            return bytes.fromhex((self.private_directory / "secret.key").read_text())
        except OSError, ValueError:
            raise ConfigurationError(
                f"{self.private_directory / 'secret.key'} is missing or damaged: "
                "restore it from a backup, "
                "since corrections cannot be matched to their cases without it"
            ) from None


def _create_directory_layout(root: Path) -> None:
    if (root / SETTINGS_FILE).exists():
        raise Refusal(f"{root} is already a workspace: choose another directory")
    if (root / DICTIONARY_FILE).exists():
        raise Refusal(f"{root} already has a {DICTIONARY_FILE}: choose another directory")
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o700)
    for name in ("inbox", "reports", "private"):
        (root / name).mkdir(mode=0o700, exist_ok=True)
    key_path = root / "private" / "secret.key"
    if not key_path.exists():
        write_atomically(key_path, secrets.token_hex(32).encode())
