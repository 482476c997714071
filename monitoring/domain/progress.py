"""The progress callback for long loops, independent of any user interface."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class ProgressCallback(Protocol):
    """Wraps the items of a long loop: `for month in progress(months, "Replaying")`."""

    def __call__[T](self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


def ignore_progress[T](items: Sequence[T], description: str, /) -> Iterable[T]:
    return items
