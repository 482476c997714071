"""Reading the TOML files that users edit: settings, dictionaries and recipes."""

import tomllib
from pathlib import Path
from typing import Any, Self

from charset_normalizer import from_bytes
from pydantic import BaseModel, ConfigDict, ValidationError

from monitoring.domain.errors import ConfigurationError


class StrictModel(BaseModel):
    """A validated TOML table. A misspelt key is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            content = tomllib.loads(str(from_bytes(path.read_bytes()).best()))
        except OSError as error:
            raise ConfigurationError(f"cannot read {path}: {error.strerror}") from None
        except tomllib.TOMLDecodeError as error:
            raise ConfigurationError(f"{path} is not valid TOML: {error}") from None
        return cls.from_dict(content, str(path))

    @classmethod
    def from_dict(cls, content: dict[str, Any], source: str) -> Self:
        """Validate `content`, naming `source` and the invalid setting in any error."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first_error = error.errors()[0]
            setting_path = ".".join(map(str, first_error["loc"]))
            message = first_error["msg"].removeprefix("Value error, ")
            if first_error["type"] == "extra_forbidden":
                message = "there is no such setting"
            raise ConfigurationError(
                ": ".join(filter(None, [source, setting_path, message]))
            ) from None

    def build_file_content(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, exclude_none=True)

    def write_file(self, path: Path, header_comment: str) -> None:
        import tomli_w

        comment = "".join(f"# {line}\n" for line in header_comment.splitlines())
        content = tomli_w.dumps(self.build_file_content())
        path.write_text(f"{comment}\n{content}", encoding="utf-8")
