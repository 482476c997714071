"""Redacts unexpected exceptions, whose messages could put patient data in Airflow's logs."""

from collections.abc import Callable
from functools import wraps

from airflow.sdk.exceptions import AirflowException

from monitoring.domain.errors import Refusal


def redact_exceptions[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap `function` so that an unexpected exception keeps only its type and traceback."""

    @wraps(function)
    def call_with_redaction(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except AirflowException, Refusal, ImportError, MemoryError, OSError:
            raise
        except Exception as error:
            redacted_error = RuntimeError(
                f"{type(error).__name__}, whose message could hold a patient's value. "
                "`riskwatch run` takes the same steps and shows it"
            ).with_traceback(error.__traceback__)
        raise redacted_error  # outside `except`, so that the original is not its __context__

    return call_with_redaction
