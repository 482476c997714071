import os
from typing import NoReturn

import pytest


def skip_missing_dependency(reason) -> NoReturn:
    """Skip the test, or fail it under .ci/run, which should have installed every dependency."""
    if os.environ.get("RISKWATCH_TEST_ALL_INSTALLED"):
        pytest.fail(reason)
    pytest.skip(reason)
