"""Tell an interactive user, once, why the first use of a query is slow."""

import os
import sys
import threading
import time

MESSAGE = (
    "Compiling for this processor, which happens once for each query and measure. "
    "`contra-db compile-kernels` compiles everything in advance."
)


class CompilationNotice:
    """Prints `MESSAGE` to standard error once compilations have taken `delay` seconds in total.

    Numba's global lock serializes compilations, and so the calls of these methods.
    """

    def __init__(self, delay: float = 1.0) -> None:
        self._remaining_seconds = delay
        self._start_time = 0.0
        self._timer: threading.Timer | None = None
        self._is_printed = False

    def start_timer(self) -> None:
        is_interactive = os.isatty(2) or "ipykernel" in sys.modules
        if is_interactive and self._timer is None and not self._is_printed:
            self._start_time = time.monotonic()
            self._timer = threading.Timer(self._remaining_seconds, self._print_message)
            self._timer.daemon = True
            self._timer.start()

    def stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
            self._timer = None
            self._remaining_seconds -= time.monotonic() - self._start_time

    def _print_message(self) -> None:
        self._is_printed = True
        print(MESSAGE, file=sys.stderr, flush=True)


compilation_notice = CompilationNotice()
