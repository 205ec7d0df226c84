"""The cost of kept columns in a load, and of the views that have a row for each fix."""

from pathlib import Path

import duckdb
import numpy as np

import contra_db
from benchmarks.harness import Bench, time_call

KEPT_COLUMNS = {
    "two numeric columns": "speed,altitude",
    "a text column that is constant along a trip": "taxi",
}


def run_benchmarks(bench: Bench) -> None:
    source, path = write_source(bench), bench.directory / "columns.duckdb"
    sizes = {}

    def time_load(keep: str | None) -> float:
        def load_source() -> None:
            with contra_db.connect(path) as db:
                db.load(source, keep=keep)

        path.unlink(missing_ok=True)
        seconds = time_call(load_source)
        sizes[keep] = path.stat().st_size / 1e6
        return seconds

    times = [[time_load(keep) for keep in (None, *KEPT_COLUMNS.values())] for _ in range(3)]
    baseline, *medians = np.median(times, axis=0)
    for (label, keep), seconds in zip(KEPT_COLUMNS.items(), medians, strict=True):
        peer = f"with none; {sizes[None]:.0f} MB"
        bench.print_result(f"Loading with {label}; {sizes[keep]:.0f} MB", seconds, peer, baseline, "0.77 x")
    with contra_db.connect(path, read_only=True) as db:
        query = "SELECT max(speed), count_if(is_gap) FROM contra_steps"
        bench.print_result("Scanning contra_steps", time_call(lambda: db.sql(query).fetchall(), 3))
    path.unlink()


def write_source(bench: Bench) -> Path:
    """Write up to 100,000 synthetic trips with a speed, an altitude and a taxi for each fix."""
    trip_count = min(bench.largest, 100_000)
    path = bench.directory / f"columns-{trip_count}.parquet"
    if not path.exists():
        duckdb.read_parquet(str(bench.generate_trips(trip_count))).select(
            "*, (hash(t, lon) % 300 / 10)::DOUBLE AS speed, round(50 + lat * 1000 % 100, 1) AS altitude, "
            "'taxi-' || hash(traj_id) % 400 AS taxi"
        ).write_parquet(str(path))
    return path
