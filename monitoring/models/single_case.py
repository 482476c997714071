"""Caching for low-latency scoring of one case, where reading columns dominates the time."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import pandas as pd


class SingleCase(pd.DataFrame):
    """A data frame that is never mutated, so its columns and derived values can be cached."""

    @cached_property
    def read_cache(self) -> dict[Any, Any]:
        return {}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.read_cache:
            self.read_cache[key] = super().__getitem__(key)
        return self.read_cache[key]


def cache_for_single_case[InstanceT, ResultT](
    method: Callable[[InstanceT, pd.DataFrame], ResultT],
) -> Callable[[InstanceT, pd.DataFrame], ResultT]:
    """Cache the result of `method` on a `SingleCase`, for its risk and contributions."""

    @wraps(method)
    def call_cached(instance: InstanceT, cases: pd.DataFrame) -> ResultT:
        if not isinstance(cases, SingleCase):
            return method(instance, cases)
        if id(instance) not in cases.read_cache:  # cached too, so its id is not reused
            cases.read_cache[id(instance)] = instance, method(instance, cases)
        return cases.read_cache[id(instance)][1]

    return call_cached
