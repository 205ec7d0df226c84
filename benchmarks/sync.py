"""`sync` after 1% of the trips changed, against a whole load of the same table."""

import tempfile
from pathlib import Path

import contra_db
from benchmarks.harness import Bench, time_call

TRIP_COUNT = 100_000


def run_benchmarks(bench: Bench) -> None:
    trips = bench.generate_trips(trip_count := min(TRIP_COUNT, bench.largest))
    with (
        tempfile.TemporaryDirectory(dir=bench.directory) as directory,
        contra_db.connect(Path(directory, "sync.duckdb")) as db,
    ):
        db.sql("CREATE TABLE gps AS FROM read_parquet(?)", [str(trips)])
        db.sql("CALL contra_load('gps')")  # compiles the kernels
        load_times, sync_times = [], []
        for round_number in range(3):
            db.sql("UPDATE gps SET lat = lat + 0.0001 WHERE hash(traj_id) % 100 = ?", [round_number])
            sync_times.append(time_call(lambda: db.sql("CALL contra_load('gps', options := {sync: true})")))
            load_times.append(time_call(lambda: db.sql("CALL contra_load('gps', collection := 'fresh')")))
            db.sql("DROP SCHEMA fresh CASCADE")
    label = f"`sync` after 1% of {trip_count:,} trips changed"
    bench.print_result(label, min(sync_times), "a whole load", min(load_times), "at least 3 times faster")
