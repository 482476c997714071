"""Compiles the monitors' per-case loops, without loading numba when their modules are imported."""

from collections.abc import Callable
from functools import cache, wraps


def compile_on_first_call[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` as a numba kernel, which checks no index.

    It may use only its own file's constants, because numba's cache detects no other file's change.
    """

    @cache
    def get_kernel() -> Callable[Parameters, Result]:
        from monitoring.metrics.kernels import compile_kernel

        return compile_kernel(function)

    @wraps(function)
    def call_kernel(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return get_kernel()(*args, **kwargs)

    return call_kernel
