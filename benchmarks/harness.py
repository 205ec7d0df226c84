"""The data, timers and result table that the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from benchmarks.peer import PeerCall, call_peer
from benchmarks.synthetic_data import METRES_PER_DEGREE, write_synthetic_trips
from contra_db.geometry.tracks import Floats


@dataclass
class Bench:
    """`data` holds the real collections; `directory` caches generated files between runs."""

    data: Path
    directory: Path
    largest: int = 1_200_000
    peer_python: str = "python3.13"

    def get_sample(self, name: str) -> Path:
        """Return the path of a real collection, such as "porto" or "hurricanes"."""
        return self.data / f"{name}.parquet"

    def generate_trips(self, trips: int) -> Path:
        """Return a Parquet file of `trips` synthetic trips, generated from the Porto sample."""
        path = self.directory / f"grown-{trips}.parquet"
        if not path.exists():
            write_synthetic_trips(self.get_sample("porto"), trips, path)
        return path

    def load_database(self, source: Path) -> Path:
        """Return a database with `source` loaded under the default settings."""
        path = self.directory / f"{source.stem}.duckdb"
        if not path.exists():
            run_command("load", path, source)
        return path

    def run_peer(self, *calls: PeerCall) -> list[tuple[float, Any]]:
        """Return the seconds and the result of each call of traj-dist-rs."""
        return call_peer(self.peer_python, self.directory / "peer-venv", calls)

    def print_result(
        self, label: str, ours: float, peer: str = "", theirs: float | None = None, target: str = ""
    ) -> None:
        """Print one Markdown row. Times are in seconds."""
        versus = f"{peer}: {format_duration(theirs)} | {format_ratio(theirs / ours)}" if theirs else " | "
        print(f"| {label} | {format_duration(ours)} | {versus} | {target} |", flush=True)


def format_ratio(times: float) -> str:
    return f"{float(f'{times:.3g}'):,.10g}"


def format_duration(seconds: float) -> str:
    size, unit = next((pair for pair in [(1, "s"), (1e-3, "ms")] if seconds >= pair[0]), (1e-6, "µs"))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def time_call(function: Callable[[], Any], repeat: int = 1) -> float:
    """Return the median wall time of `function`."""
    return time_each(lambda _: function(), range(repeat))


def time_each(function: Callable[[Any], Any], inputs: Iterable[Any]) -> float:
    """Return the median wall time of `function` over `inputs`."""
    times = []
    for value in inputs:
        start = time.perf_counter()
        function(value)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_process(*arguments: object) -> tuple[float, float]:
    """Run a program. Returns its wall time, and its peak memory in GB.

    A small parent starts it, because a child's peak includes the memory of the process that forked it.
    """
    parent = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    completed = subprocess.run(
        [sys.executable, "-S", "-c", parent, *map(str, arguments)], capture_output=True, text=True
    )
    if completed.returncode:
        raise RuntimeError(completed.stderr)
    seconds, peak = map(float, completed.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_command(*arguments: object) -> tuple[float, float]:
    """Run the command line in a new process."""
    return run_process(Path(sys.executable).with_name("contra-db"), *arguments)


def read_arrays(path: Path, metres: bool = False) -> list[Floats]:
    """Read a geographic file's trajectories as arrays. `metres` projects them at Porto's latitude."""
    columns = duckdb.execute("SELECT traj_id, lon, lat FROM read_parquet(?)", [str(path)]).fetchnumpy()
    points = np.column_stack([columns["lon"], columns["lat"]])
    if metres:
        points = (points - points[0]) * METRES_PER_DEGREE
    return np.split(points, np.flatnonzero(columns["traj_id"][1:] != columns["traj_id"][:-1]) + 1)


def format_wkt(points: Floats) -> str:
    return "LINESTRING(" + ", ".join(f"{lon:.6f} {lat:.6f}" for lon, lat in points) + ")"
