"""Logs the start and end of each pipeline step."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def log_step(name: str) -> Iterator[None]:
    """Log the duration of step `name`, or only the type of its exception.

    An exception's message could contain a patient's value.
    """
    logger.info("Step %s started", name)
    start_time = time.monotonic()
    try:
        yield
    except Exception as error:
        logger.info("Step %s failed with %s", name, type(error).__name__)
        raise
    logger.info("Step %s finished in %.1f s", name, time.monotonic() - start_time)
