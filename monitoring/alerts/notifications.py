"""The content of a message, independent of its receiver, as plain text or Markdown."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from monitoring.domain.workspace import Workspace

Urgency = Literal["critical", "error", "info"]

# Only characters that could start markup, since Teams displays some needless backslashes.
_MARKUP_PATTERN = re.compile(r"[\\*`~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(:]")
_TAG_START_PATTERN = re.compile(r"<(?=[^\s\d=])")


@dataclass(frozen=True)
class Notification:
    title: str
    text: str
    urgency: Urgency = "info"
    urls_by_label: Mapping[str, str] = field(default_factory=dict)
    dedup_key: str | None = None  # equal for all messages about one incident

    def format_plain_body(self) -> str:
        links = "\n".join(f"{label}: {url}" for label, url in self.urls_by_label.items())
        return f"{self.text}\n\n{links}".rstrip()

    def format_markdown_body(self) -> str:
        links = " | ".join(f"[{label}]({url})" for label, url in self.urls_by_label.items())
        return f"{escape_markdown(self.text)}\n\n{links}".rstrip()


def escape_markdown(text: str) -> str:
    return _TAG_START_PATTERN.sub("&lt;", _MARKUP_PATTERN.sub(r"\\\g<0>", text))


def make_dedup_key(workspace: Workspace, name: str) -> str:
    """Return a key for `name` that differs between workspaces, whose incident ids may be equal."""
    workspace_id = hmac.new(workspace.secret_key, b"dedup key", "sha256").hexdigest()[:8]
    return f"riskwatch-{workspace_id}-{name}"
