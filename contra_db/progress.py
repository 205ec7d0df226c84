"""Progress reporting for long tasks. The default listener does nothing; the CLI's draws progress bars."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

type ProgressCallback = Callable[[float], None]
type ProgressListener = Callable[[str, float | None], AbstractContextManager[ProgressCallback]]


def ignore_task(description: str, total: float | None) -> AbstractContextManager[ProgressCallback]:
    return nullcontext(lambda amount: None)


listener: ContextVar[ProgressListener] = ContextVar("listener", default=ignore_task)


def track_task(description: str, total: float | None = None) -> AbstractContextManager[ProgressCallback]:
    """Return a context manager for one task. Call its value with each completed amount, out of `total`."""
    return listener.get()(description, total)
