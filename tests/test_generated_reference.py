"""Checks the generated reference pages against the commands and settings."""

from typing import Literal

import pytest
from pydantic import Field

from monitoring.domain.config_files import StrictModel
from scripts.generate_reference import DOCS_DIRECTORY, PAGE_RENDERERS, iter_setting_lines


class ExampleRule(StrictModel):
    side: Literal["low", "high"]
    """The side to test."""


class ExampleSettings(StrictModel):
    rules: tuple[ExampleRule, ...] = ()
    months: int = Field(default=12, ge=1, le=36)
    """The length of
    the window.
    """


class UndescribedSettings(StrictModel):
    months: int = 12


@pytest.mark.parametrize("page_name", PAGE_RENDERERS)
def test_committed_reference_page_is_current(page_name):
    committed_text = (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")
    assert committed_text == PAGE_RENDERERS[page_name](), "run `make docs`"


def test_settings_reference_gives_defaults_ranges_choices_and_tables():
    assert list(iter_setting_lines(ExampleSettings)) == [
        "- `months` (default `12`; 1 to 36): The length of the window.",
        "\n### `[[rules]]`\n",
        "- `side` (`low|high`; required): The side to test.",
    ]


def test_setting_without_docstring_is_refused():
    with pytest.raises(ValueError, match=r"UndescribedSettings\.months has no docstring"):
        list(iter_setting_lines(UndescribedSettings))
