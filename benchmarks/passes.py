"""Passes along a street, the closest passes, and overlaps, in the largest collection and in stands."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

import contra_db
from benchmarks.harness import Bench, format_wkt, read_arrays, run_command, time_call, time_each
from benchmarks.synthetic_data import METRES_PER_DEGREE
from contra_db.collection.cache import CachePolicy
from contra_db.geometry.tracks import Floats, Tracks
from contra_db.index.segment_boxes import SegmentBoxes, build_segment_boxes

STREET_COUNT, PASS_METRES, WIDE_METRES, TRIP_COUNT = 15, 20, 50, 9
TIDAL_PERIOD, DRIFT_PERIOD, WEEK = 44_712, 300, 604_800  # seconds
STANDS = {  # in metres: the standard deviations of independent noise and of slow drift, and the swing radius
    "noise of 1 m": (1, 0, 0),
    "noise of 5 m": (5, 0, 0),
    "drift of 5 m": (0, 5, 0),
    "a swing of 30 m": (2, 0, 30),
}


def run_benchmarks(bench: Bench) -> None:
    path, lines = bench.load_database(bench.generate_trips(bench.largest)), sample_streets(bench, 1000)
    label = f"Passes along 1 km, {bench.largest:,} trips"
    run_command("passes", path, format_wkt(lines[0]), "--within", PASS_METRES)  # compiles
    in_cli = time_each(
        lambda line: run_command("passes", path, format_wkt(line), "--within", PASS_METRES), lines[:3]
    )
    bench.print_result(f"{label}, command line", in_cli)
    with contra_db.connect(path, read_only=True) as db:
        with patch.object(db._collection.cache, "policy", CachePolicy.ALWAYS_FILE):
            from_file = time_each(lambda line: db.passes(line, PASS_METRES), lines[:9])
        bench.print_result(f"{label}, Python, from the file", from_file, target="390 ms")
        time_passes(bench, db, lines, label)
        time_closest_passes(bench, db)
        time_overlaps(bench, db)
    time_stands(bench)


def sample_streets(bench: Bench, length: float) -> list[Floats]:
    """Cut lines from the middle of real trips, so that streets are sampled in proportion to traffic."""
    trips, lines = read_arrays(bench.get_sample("porto")), []
    for number in np.random.default_rng(0).permutation(len(trips)):
        half = trips[number][len(trips[number]) // 2 :]
        metres = np.append(0, np.linalg.norm(np.diff(half, axis=0) * METRES_PER_DEGREE, axis=1).cumsum())
        if metres[-1] > length:
            offsets = np.append(metres[metres < length], length)
            lines.append(np.column_stack([np.interp(offsets, metres, axis) for axis in half.T]))
        if len(lines) == STREET_COUNT:
            break
    return lines


def time_full_scan(search: Callable[[Any], Any], queries: list[Any]) -> float:
    """Time the same search on the same threads with infinite index boxes, which prune nothing."""

    def build_infinite_boxes(tracks: Tracks) -> SegmentBoxes:
        boxes = build_segment_boxes(tracks)
        boxes.track_boxes[:] = boxes.group_boxes[:] = np.repeat([-np.inf, np.inf], 3)
        return boxes

    expected = search(queries[0])
    with patch("contra_db.queries.subtrajectory_search.build_segment_boxes", build_infinite_boxes):
        for _ in range(4):  # until the cache policy keeps the new index
            assert search(queries[0]) == expected
        return time_each(search, queries)


def time_passes(bench: Bench, db: contra_db.Database, lines: list[Floats], label: str) -> None:
    rows = np.median([len(db.passes(line, PASS_METRES)) for line in lines])
    scan_time = time_full_scan(lambda line: db.passes(line, PASS_METRES), lines)
    ours = time_each(lambda line: db.passes(line, PASS_METRES), lines)
    bench.print_result(f"{label}, Python; a median of {rows:,.0f} rows", ours, "scan", scan_time, "24 ms")
    query = "FROM contra_passes(?::GEOMETRY, ?)"
    in_sql = time_each(lambda line: db.sql(query, [format_wkt(line), PASS_METRES]).to_arrow_table(), lines)
    bench.print_result(f"{label}, SQL", in_sql, "scan", scan_time)
    counts = [len(db.passes(line, WIDE_METRES, reverse=True)) for line in lines]
    busiest = time_call(lambda: db.passes(lines[np.argmax(counts)], WIDE_METRES, reverse=True), 3)
    description = f"the busiest street, both ways within {WIDE_METRES} m, {max(counts):,} rows"
    bench.print_result(f"{label}, Python; {description}", busiest, target="1 s")


def time_closest_passes(bench: Bench, db: contra_db.Database) -> None:
    lines = sample_streets(bench, 2000)
    scan_time, ours = time_full_scan(db.passes, lines[:3]), time_each(db.passes, lines)
    bench.print_result(
        f"The 10 closest passes of 2 km, {bench.largest:,} trips", ours, "scan", scan_time, "50 ms"
    )


def time_overlaps(bench: Bench, db: contra_db.Database) -> None:
    """Time trips of median length, with the defaults and with a long `min_length`."""
    middle = "SELECT traj_id, length FROM contra_trajectories ORDER BY length, traj_id LIMIT ? OFFSET ?"
    ids, lengths = zip(*db.sql(middle, [TRIP_COUNT, bench.largest // 2]).fetchall(), strict=True)
    for name, min_length in ("defaults", None), ("three quarters of it", 0.75 * lengths[0]):
        search = partial(db.overlaps, min_length=min_length)
        rows = np.median([len(search(id)) for id in ids])
        scan_time, ours = time_full_scan(search, list(ids)), time_each(search, ids)
        label = f"Overlaps of a median trip, {bench.largest:,} trips, {name}; a median of {rows:,.0f} rows"
        bench.print_result(label, ours, "scan", scan_time, "20 x, or in proportion to the rows")


def make_anchored_trips(fix_count: int, interval: int, noise: float, drift: float, radius: float) -> pa.Table:
    """Return two ships that sail 2 km, anchor at one position for `fix_count` fixes, and sail on."""
    random, decay = np.random.default_rng(0), np.exp(-interval / DRIFT_PERIOD)
    angles = np.arange(fix_count) * interval * 2 * np.pi / TIDAL_PERIOD
    channel, trips = np.column_stack([np.arange(50, 2001, 50), np.zeros(40)]), []
    for _ in range(2):
        stand = radius * np.column_stack([np.cos(angles), np.sin(angles) - 1])
        stand += lfilter([np.sqrt(1 - decay**2)], [1, -decay], random.normal(0, drift, stand.shape), axis=0)
        stand += random.normal(0, noise, stand.shape)
        trips.append(np.vstack([random.normal(-channel[::-1], 1), stand, random.normal(channel, 1)]))
    lon, lat = (np.vstack(trips) / METRES_PER_DEGREE + (-8.7, 41.15)).T
    times = np.tile(np.arange(len(trips[0])) * interval, 2).astype("datetime64[s]")
    return pa.table({"id": np.repeat(["a", "b"], len(trips[0])), "time": times, "lon": lon, "lat": lat})


def time_stands(bench: Bench) -> None:
    """Time a query with a stand against a trip with the same stand, for growing numbers of fixes."""
    searches: dict[str, Callable[[contra_db.Database], Any]] = {
        f"Passes within {PASS_METRES} m": lambda db: db.passes("a", PASS_METRES),
        "The closest passes": lambda db: db.passes("a"),
        f"Overlaps within {PASS_METRES} m": lambda db: db.overlaps("a", PASS_METRES),
    }
    for name, stand in STANDS.items():
        seconds: dict[str, list[float]] = {label: [] for label in searches}
        for fix_count, interval in (400, 10), (4000, 10), (WEEK // 60, 60):
            with contra_db.connect() as db:
                db.load(make_anchored_trips(fix_count, interval, *stand), cell_size=40, keep_spikes=True)
                for label, search in searches.items():
                    seconds[label].append(time_call(partial(search, db), 3 if fix_count == 400 else 1))
        for label, (short, long, week) in seconds.items():
            description = f"{label}, at anchor with {name}"
            bench.print_result(
                f"{description}; 4,000 fixes, {long / short:.1f} times 400", long, target="15 x"
            )
            bench.print_result(f"{description}; a week with a fix a minute", week, target="seconds")
