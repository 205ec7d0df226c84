"""Runs traj-dist-rs in its own interpreter, since it has no wheel for Python 3.14 or later.

This file is also the program that runs there, so it must be valid Python 3.13 and import nothing of ours.
Calls are timed inside that process, which excludes start-up and the transfer of the arrays.
"""

import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

REQUIREMENT = "traj-dist-rs==1.0.0rc5"
_MIN_SAMPLE_SECONDS = 0.01  # a repeated call that is faster is timed in a loop


class PeerMetric(NamedTuple):
    """Stands for `traj_dist_rs.Metric.<name>(*arguments)`."""

    name: str
    arguments: tuple[Any, ...]


class PeerCall(NamedTuple):
    """Stands for `traj_dist_rs.<function>(*arguments, **keywords)`. Its time is the median of `repeat`."""

    function: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    repeat: int = 1


def call_peer(python: str, environment: Path, calls: Sequence[PeerCall]) -> list[tuple[float, Any]]:
    """Return the seconds and the result of each call. Creates `environment` with `python` if needed."""
    interpreter, marker = environment / "bin" / "python", environment / REQUIREMENT
    if not marker.exists():
        subprocess.run([python, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", REQUIREMENT], check=True)
        marker.touch()
    command = [str(interpreter.absolute()), "-c", "from benchmarks.peer import serve_calls; serve_calls()"]
    root = Path(__file__).parents[1]
    completed = subprocess.run(
        command, input=pickle.dumps(calls), stdout=subprocess.PIPE, cwd=root, check=True
    )
    return pickle.loads(completed.stdout)


def serve_calls() -> None:
    pickle.dump([_time_call(call) for call in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)


def _time_call(call: PeerCall) -> tuple[float, Any]:
    peer = import_module("traj_dist_rs")
    function, times, loop_count = getattr(peer, call.function), [], 1
    arguments = [
        getattr(peer.Metric, value.name)(*value.arguments) if isinstance(value, PeerMetric) else value
        for value in call.arguments
    ]
    for _ in range(call.repeat):
        start = time.perf_counter()
        for _ in range(loop_count):
            result = function(*arguments, **call.keywords)
        times.append((time.perf_counter() - start) / loop_count)
        loop_count = max(1, int(_MIN_SAMPLE_SECONDS / times[-1]))
    return statistics.median(times), getattr(result, "distance", result)
