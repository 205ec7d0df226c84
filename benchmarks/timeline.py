"""Positions at one time, resampling and totals, and the accuracy of the totals."""

from itertools import product

import duckdb
import fastmob
import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import contra_db
from benchmarks.harness import Bench, time_call

_METRES_PER_DEGREE = 111_195
_ASOF_QUERY = """
WITH bounds AS (
    SELECT traj_id, epoch(min(t))::BIGINT AS first, epoch(max(t))::BIGINT AS last FROM fixes GROUP BY 1
), grid AS (
    SELECT traj_id, make_timestamp(1000000 * unnest(range((first + $1 - 1) // $1 * $1, last + 1, $1))) AS t
    FROM bounds
)
SELECT traj_id, t, lon + fraction * (next_lon - lon) AS x, lat + fraction * (next_lat - lat) AS y FROM (
    SELECT grid.*, a.lon, a.lat, b.lon AS next_lon, b.lat AS next_lat,
           coalesce(epoch(grid.t - a.t) / nullif(epoch(b.t - a.t), 0), 0) AS fraction
    FROM grid ASOF JOIN fixes a ON grid.traj_id = a.traj_id AND grid.t >= a.t
    ASOF JOIN fixes b ON grid.traj_id = b.traj_id AND grid.t <= b.t
)"""
_MOORED_QUERY = """
WITH hours AS (
    SELECT traj_id, date_trunc('hour', t) AS period_start FROM contra_points GROUP BY ALL
    HAVING count(*) > 15 AND contra_point_distance(min(x), min(y), max(x), max(y)) < 50
), lines AS (
    SELECT traj_id, date_trunc('hour', start_time) AS period_start, sum(length) AS length
    FROM contra_steps GROUP BY ALL
)
SELECT count(*), sum(length), sum(moving_length), count_if(moving_length = 0)
FROM hours NATURAL JOIN lines NATURAL JOIN contra_summarize_trips('1h')"""


def run_benchmarks(bench: Bench) -> None:
    time_queries(bench)
    measure_walks()
    with contra_db.connect(bench.load_database(bench.get_sample("ais_nyharbor")), read_only=True) as db:
        [(hours, line, moved, still)] = db.sql(_MOORED_QUERY).fetchall()
    print(
        f"\n{hours} moored hours: {line:,.0f} m of line, {moved:,.0f} m moved, {still} hours without movement"
    )


def time_queries(bench: Bench) -> None:
    source, peer = bench.generate_trips(min(bench.largest, 100_000)), duckdb.connect()
    peer.execute("CREATE TABLE fixes AS FROM read_parquet(?) WHERE t IS NOT NULL", [str(source)])
    frame = peer.sql("SELECT traj_id AS uid, t AS datetime, lat, lon AS lng FROM fixes").df()
    frame["uid"] = frame["uid"].factorize()[0]  # the peer is faster with integer ids
    time, label = frame["datetime"].median(), f"{len(frame):,} fixes"
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        theirs = time_call(lambda: fastmob.trajectory.interpolate_at(frame, time), 5)
        ours = time_call(lambda: db.interpolate_positions(time), 15)
        bench.print_result(f"`interpolate_positions` in {label}", ours, "fastmob", theirs, "2 x")
        theirs = time_call(lambda: peer.sql(_ASOF_QUERY, params=[10]).to_arrow_table(), 3)
        ours = time_call(lambda: db.resample_trips(10), 5)
        bench.print_result(f"`resample_trips` of {label} to 10 s", ours, "two ASOF joins", theirs, "5 x")
        ours = time_call(lambda: db.summarize_trips("1h", "Europe/Lisbon"), 3)
        bench.print_result(f"`summarize_trips` of {label} by local hour", ours)


def measure_walks() -> None:
    """Print the median totals of 20 walks of 2,000 m at 1.4 m/s, each with a rest of 2,700 s."""
    angles = np.concatenate([np.full(714, 1.4), np.zeros(2700), np.full(715, 1.4)]).cumsum() / 300
    path, rng = 300 * np.column_stack([np.sin(angles), np.cos(angles)]), np.random.default_rng(0)
    print("\n| Noise | Correlation time | Interval | `length` | `moving_length` | `stopped_time` |")
    print("|--:" * 6 + "|")
    for (noise, correlation_time), interval in product([(3, 1), (5, 60), (10, 30)], [1, 15, 60]):
        decay = np.exp(-1 / correlation_time)
        errors = lfilter(
            [(1 - decay**2) ** 0.5], [1, -decay], rng.normal(0, noise, (20, *path.shape)), axis=1
        )
        lon, lat = (path + errors)[:, ::interval].reshape(-1, 2).T / _METRES_PER_DEGREE
        times = np.arange(0, len(path), interval).astype("datetime64[s]")
        fixes = {
            "id": np.arange(20).repeat(len(times)),
            "time": np.tile(times, 20),
            "lon": lon + 9,
            "lat": lat,
        }
        with contra_db.connect() as db:
            db.load(pa.table(fixes))
            [(line, moved, stopped)] = db.sql(
                "SELECT median(length), median(moving_length), median(stopped_time) "
                "FROM contra_summarize_trips() JOIN contra_trajectories USING (traj_id)"
            ).fetchall()
        print(
            f"| {noise} m | {correlation_time} s | {interval} s "
            f"| {line:,.0f} m | {moved:,.0f} m | {stopped:,.0f} s |"
        )
