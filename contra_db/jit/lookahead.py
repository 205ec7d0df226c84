"""While this process compiles, an idle core compiles what this command or the next is likely to need."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
lazy import subprocess
lazy import tempfile

from contra_db.concurrency import resolve_thread_count

LOOKAHEAD_VARIABLE = "CONTRA_DB_LOOKAHEAD"  # the value "0" disables the child process
LOOKAHEAD_JOB = "lookahead"


@contextmanager
def start_job(job_name: str) -> Iterator[subprocess.Popen[str]]:
    """Run a job of `contra_db.precompile` in a child process, which is killed on exit from the context."""
    with (
        tempfile.TemporaryDirectory(prefix="contra-db-") as directory,  # for the files that a kill leaves
        subprocess.Popen(
            [sys.executable, "-P", "-m", "contra_db.precompile", job_name],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {LOOKAHEAD_VARIABLE: "0", "TMPDIR": directory},
        ) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@cache
def start_lookahead() -> None:
    """Start the child process, once. It only writes to the cache, and it ends with this process."""
    is_useful = resolve_thread_count() > 1 and "contra_db.database" in sys.modules
    is_interpreter = Path(sys.executable).name.lower().startswith("python")  # not a host such as QGIS
    if is_useful and is_interpreter and os.environ.get(LOOKAHEAD_VARIABLE) != "0":
        atexit.register((stack := ExitStack()).close)
        with suppress(OSError):  # this process compiles whatever the child does not
            stack.enter_context(start_job(LOOKAHEAD_JOB))
