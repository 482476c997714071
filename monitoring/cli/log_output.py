"""Configures logging for the command line, and so for the portal. Airflow configures its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


@contextmanager
def log_to_stderr(*, verbose: bool) -> Iterator[None]:
    """Write Riskwatch's warnings to standard error, and its progress too if `verbose`.

    Libraries' loggers are left alone, because their records could contain a patient's value.
    """
    logger = logging.getLogger("monitoring")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    logger.setLevel(logging.INFO if verbose else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
