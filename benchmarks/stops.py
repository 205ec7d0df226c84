"""Stops in ten million stored fixes, and the cost of outlier removal in a load."""

import time
from pathlib import Path
from typing import Any

import duckdb
import fastmob
import numpy as np
import pyarrow as pa

import contra_db
from benchmarks.harness import Bench, run_command, time_call

FIXES, BAD_FIXES = 10_000_000, 240_000


def run_benchmarks(bench: Bench) -> None:
    time_stops(bench, "taxis", bench.generate_trips(210_000))
    time_stops(bench, "ships", write_fleet(bench))
    time_outlier_removal(bench)


def write_fleet(bench: Bench) -> Path:
    """Write shifted copies of the harbour's ships. Nearly half of their fixes are in a stop."""
    path = bench.directory / "fleet.parquet"
    if not path.exists():
        ships = duckdb.read_parquet(str(bench.get_sample("ais_nyharbor")))
        copies = duckdb.table_function("range", [round(FIXES / len(ships))])
        shifted = ships.cross(copies).select(
            "traj_id || '-' || range AS traj_id, t, lon + range / 100 AS lon, lat"
        )
        shifted.order("traj_id, t").write_parquet(str(path))
    return path


def time_stops(bench: Bench, name: str, source: Path) -> None:
    fixes = duckdb.read_parquet(str(source)).filter("t IS NOT NULL")
    frame = fixes.select("traj_id AS uid, t AS datetime, lat, lon AS lng").df()
    frame["uid"] = frame["uid"].factorize()[0]  # the peer is faster with integer ids
    theirs = time_call(
        lambda: fastmob.preprocessing.stay_locations(frame, minutes_for_a_stop=5, spatial_radius_km=0.1), 5
    )
    path, label = bench.load_database(source), f"Stops in {len(frame):,} fixes of {name}"
    with contra_db.connect(path, read_only=True) as db:
        count = len(db.stops())
        bench.print_result(
            f"{label}, Python; {count:,} rows", time_call(db.stops, 5), "fastmob", theirs, "2 x"
        )
        in_sql = time_call(lambda: db.sql("FROM contra_stops()").to_arrow_table(), 5)
        bench.print_result(f"{label}, SQL", in_sql, "fastmob", theirs)
    bench.print_result(f"{label}, command line", time_call(lambda: run_command("stops", path), 3))


def time_outlier_removal(bench: Bench) -> None:
    def time_load(source: Any, **options: Any) -> float:
        with contra_db.connect() as db:
            start = time.perf_counter()
            db.load(source, **options)
            return time.perf_counter() - start

    source = bench.generate_trips(100_000)
    cleaned, kept = np.median(
        [[time_load(source), time_load(source, keep_spikes=True)] for _ in range(5)], axis=0
    )
    bench.print_result("Loading 100,000 trips", cleaned, "with keep_spikes", kept, "0.93 x")

    lon, lat = np.random.default_rng(0).uniform(1, 50, (2, BAD_FIXES))
    times = (1_700_000_000 + np.arange(BAD_FIXES)).astype("datetime64[s]")
    scattered = pa.table({"time": times, "lon": lon, "lat": lat})
    limited = time_call(lambda: time_load(scattered, max_speed=50), 3)
    bench.print_result(f"Loading {BAD_FIXES:,} fixes that nearly all break max_speed", limited)
