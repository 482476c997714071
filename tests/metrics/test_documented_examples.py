import doctest
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["metrics.md", "scores.md"])
def test_documented_python_examples_pass_doctest(page):
    path = Path(__file__).parents[2] / "docs" / page
    failure_count, example_count = doctest.testfile(
        str(path), module_relative=False, encoding="utf-8"
    )
    assert example_count > 0
    assert failure_count == 0
