"""Imports a library without the slow dependencies of features that Riskwatch does not use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


class _ModuleProxy(ModuleType):
    """Imports its module on first use. `importlib.util.LazyLoader` does so on any `import`."""

    def __getattr__(self, name: str) -> Any:
        _unregister_proxy(self)
        return getattr(import_module(self.__name__), name)


@contextmanager
def defer_imports(*module_names: str) -> Iterator[None]:
    """Make imports of `module_names` in this block return proxies, unless already loaded."""
    proxies = [_ModuleProxy(name) for name in module_names]
    for proxy in proxies:
        sys.modules.setdefault(proxy.__name__, proxy)
    try:
        yield
    finally:
        for proxy in proxies:
            _unregister_proxy(proxy)


def _unregister_proxy(proxy: _ModuleProxy) -> None:
    if sys.modules.get(proxy.__name__) is proxy:
        sys.modules.pop(proxy.__name__, None)
