"""Keeps a form that was sent after its session ended, until its user has signed in again."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from monitoring.domain.files import write_atomically
from monitoring.domain.workspace import Workspace
from monitoring.intake import archive

MAX_DRAFTS_PER_USER = 10

type NamedFile = tuple[BinaryIO, str]


@dataclass(frozen=True)
class Draft:
    fields: dict[str, str]
    files: list[tuple[Path, str]]  # each file's stored path, and its name on the client


@dataclass(frozen=True)
class DraftSlot:
    """The location of the one draft that `user_name` may have for the page at `page_url`."""

    workspace: Workspace
    user_name: str
    page_url: str

    @property
    def directory(self) -> Path:
        name = f"{_hash_text(self.user_name)}-{_hash_text(self.page_url)}"
        return archive.get_draft_directory(self.workspace) / name

    def save_draft(self, fields: dict[str, str], files: Sequence[NamedFile]) -> None:
        self.delete_draft()
        parent = self.directory.parent
        parent.mkdir(mode=0o700, exist_ok=True)
        other_drafts = parent.glob(f"{_hash_text(self.user_name)}-*")
        newest_first = sorted(other_drafts, key=lambda path: -path.stat().st_mtime)
        for directory in newest_first[MAX_DRAFTS_PER_USER - 1 :]:
            shutil.rmtree(directory, ignore_errors=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        for index, (content, _) in enumerate(files):
            with (self.directory / str(index)).open("wb") as output_file:
                shutil.copyfileobj(content, output_file)
        document = {"fields": fields, "file_names": [name for _, name in files]}
        write_atomically(self.directory / archive.DRAFT_FORM_FILE, json.dumps(document).encode())

    def load_draft(self) -> Draft | None:
        try:
            document = json.loads((self.directory / archive.DRAFT_FORM_FILE).read_bytes())
        except FileNotFoundError:
            return None
        files = [
            (self.directory / str(index), name) for index, name in enumerate(document["file_names"])
        ]
        return Draft(document["fields"], files)

    def delete_draft(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


def get_page_url(request: Request) -> str:
    """Return the local URL of `request`, without its page number."""
    url = request.url.remove_query_params("page")
    return f"{url.path}?{url.query}" if url.query else url.path


def split_form(form: FormData) -> tuple[dict[str, str], list[NamedFile]]:
    """Return the text fields of `form`, without its CSRF token, and its files."""
    fields = {
        name: value.replace("\0", "")
        for name, value in form.items()
        if isinstance(value, str) and name != "csrf_token"
    }
    uploads = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
    return fields, [(upload.file, upload.filename) for upload in uploads if upload.filename]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
