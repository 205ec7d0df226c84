"""The thread pool for all parallel work. Compiled code releases the GIL, so threads can use every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from numbers import Integral

from contra_db.errors import InputError

_PROCESS_CANCEL_FLAG = bytearray(1)  # shared by every thread outside a pool
_thread_state = threading.local()


def resolve_thread_count(threads: int | None = None) -> int:
    """Validate `threads`. The default is the number of CPUs that this process may run on."""
    if threads is None:
        return os.process_cpu_count() or 1
    if not isinstance(threads, Integral) or threads < 1:
        raise InputError(f"`threads` is {threads!r}; give an integer of 1 or more.")
    return int(threads)


def get_cancel_flag() -> bytearray:
    """Return the byte that is set to 1 when this thread's work is cancelled. Long kernels poll it."""
    return getattr(_thread_state, "cancel_flag", _PROCESS_CANCEL_FLAG)


def cancel_process_work() -> None:
    """Permanently cancel work outside the pools, such as on DuckDB's threads, which Ctrl-C does not reach."""
    _PROCESS_CANCEL_FLAG[0] = 1


def raise_if_cancelled() -> None:
    """Raise CancelledError if the cancel flag is set, so that a kernel's partial result is discarded."""
    if get_cancel_flag()[0]:
        raise CancelledError


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int | None = None
) -> Iterator[R]:
    """Map lazily and in order on a thread pool, with at most two buffered tasks per thread.

    The calling thread only waits, so it receives Ctrl-C at once. Ctrl-C, an error or closing the iterator
    drops the pending tasks and sets the cancel flag of the running ones. Nested pools share the outer flag.
    """
    worker_count = resolve_thread_count(threads)
    raise_if_cancelled()
    is_outermost = get_cancel_flag() is _PROCESS_CANCEL_FLAG
    cancel_flag = bytearray(1) if is_outermost else get_cancel_flag()
    pool = ThreadPoolExecutor(worker_count, "contra-db", setattr, (_thread_state, "cancel_flag", cancel_flag))
    try:
        for result in pool.map(function, items, buffersize=2 * worker_count):
            yield result
            raise_if_cancelled()
    finally:
        if is_outermost:
            cancel_flag[0] = 1
        pool.shutdown(cancel_futures=True)


def is_main_thread() -> bool:
    """Only the main thread receives Ctrl-C, and only it is certain not to be a worker of another pool."""
    return threading.current_thread() is threading.main_thread()


def map_sequence[T, R](
    function: Callable[[T], R], items: Sequence[T], threads: int | None = None
) -> Iterator[R]:
    """Like `map_ordered`, but run a single item on the calling thread to save starting a pool."""
    return map(function, items) if len(items) < 2 else map_ordered(function, items, threads)


def run_parallel[T](function: Callable[[T], object], items: Sequence[T], threads: int | None = None) -> None:
    """Call `function` on every item for its side effects."""
    deque(map_sequence(function, items, threads), maxlen=0)


def run_interruptible[R](function: Callable[[], R]) -> R:
    """Run one long compiled call off the main thread, so that Ctrl-C can cancel it."""
    if not is_main_thread():
        return function()
    (result,) = map_ordered(lambda task: task(), [function], threads=1)
    return result
