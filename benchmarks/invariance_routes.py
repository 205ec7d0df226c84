"""Whether detours, segment times and routes survive thinning, drift at stands, and daily files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from sklearn.metrics import adjusted_rand_score

import contra_db
from benchmarks.harness import Bench
from benchmarks.invariance import VARIANTS, Variant, thin_tracks
from benchmarks.synthetic_data import METRES_PER_DEGREE
from contra_db.geometry.tracks import Floats, Ints, Tracks

TO_THE_AIRPORT = """contra_point_distance(start_x, start_y, -8.611, 41.148) < 1000
    AND contra_point_distance(end_x, end_y, -8.670, 41.237) < 1000"""
SEGMENT = [(-8.6432, 41.1683), (-8.6555, 41.1781)]
STEP_SECONDS, SPEED = 15, 8  # of a planted detour; metres per second
STAND_SECONDS = 300
DAY_SECONDS = 86_400
PLANTINGS = [(5, False), (5, True), (10, False), (10, True), (20, False), (20, True)]  # see `plant_detours`

type Trips = dict[str, Floats]  # longitude, latitude and seconds


class Planting(NamedTuple):
    trips: Trips
    detour_ids: list[str]


def run_benchmarks(bench: Bench) -> None:
    with contra_db.connect(bench.load_database(bench.get_sample("porto")), read_only=True) as db:
        airport_trips = read_trips(db, TO_THE_AIRPORT)
        passes, all_trips = db.passes(SEGMENT, 50)["traj_id"].to_pylist(), read_trips(db, "true")
        segment_trips = {traj_id: all_trips[traj_id] for traj_id in passes}
    plantings = [plant_detours(airport_trips, seed, *row) for seed, row in enumerate(PLANTINGS)]
    detour_count = sum(len(planting.detour_ids) for planting in plantings)
    print(f"\n{detour_count} detours in {len(plantings)} copies of {len(airport_trips)} airport trips")
    print("\n| Variant | Detour recall | Planted at the top | Segment times within 10% | Flight routes |")
    print("|---|--:|--:|--:|--:|")
    expected_durations = measure_segment_times(segment_trips, VARIANTS[0])
    with contra_db.connect(bench.load_database(bench.get_sample("flights_us")), read_only=True) as db:
        flights = read_trips(db, "true")
    query = "SELECT DISTINCT traj_id::VARCHAR, label FROM read_parquet(?)"
    labels = dict(duckdb.execute(query, [str(bench.get_sample("flights_us"))]).fetchall())
    for variant in VARIANTS:
        counts = [count_detours(planting, variant) for planting in plantings]
        recall, precision = np.sum(counts, axis=0) / detour_count
        durations = measure_segment_times(segment_trips, variant)
        errors = [abs(seconds / expected_durations[traj_id] - 1) for traj_id, seconds in durations.items()]
        times = f"{np.mean(np.array(errors) <= 0.1):.0%} of {len(errors)}" if errors else "no pass"
        rand_index = measure_routes(flights, labels, variant)
        print(f"| {variant.name} | {recall:.0%} | {precision:.0%} | {times} | {rand_index:.2f} |", flush=True)


def read_trips(db: contra_db.Database, where: str) -> Trips:
    rows = db.sql(
        f"""SELECT traj_id, list([x, y, epoch(t)] ORDER BY seq) FROM contra_points
        SEMI JOIN (FROM contra_trajectories WHERE {where}) USING (traj_id)
        GROUP BY traj_id ORDER BY traj_id"""
    ).fetchall()
    return {traj_id: np.array(fixes) for traj_id, fixes in rows}


def plant_detours(trips: Trips, seed: int, stride: int, is_triangle: bool) -> Planting:
    """In every `stride`-th trip, replace about 500 m by a rectangle or triangle that adds 1 to 3 km."""
    random, trips, planted = np.random.default_rng(seed), dict(trips), list(trips)[seed::stride]
    for traj_id in planted:
        trip = trips[traj_id]
        xy = trip[:, :2] * METRES_PER_DEGREE
        lengths = np.append(0, np.linalg.norm(np.diff(xy, axis=0), axis=1).cumsum())
        start = random.uniform(0.25, 0.7) * lengths[-1]
        first = lengths.searchsorted(start)
        last = lengths.searchsorted(lengths[first] + 500)
        dx, dy = xy[last] - xy[first]
        base, sign, half_extra = np.hypot(dx, dy), random.choice([-1, 1]), random.uniform(500, 1500)
        depth = np.sqrt(half_extra * (half_extra + base)) if is_triangle else half_extra
        feet = xy[[first, last]].mean(axis=0) if is_triangle else xy[[first, last]]
        corners = np.vstack([xy[first], feet + sign * depth * np.array([-dy, dx]) / base, xy[last]])
        seconds = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()) / SPEED
        times = np.arange(STEP_SECONDS, seconds[-1], STEP_SECONDS)
        detour = np.column_stack([np.interp(times, seconds, axis) for axis in corners.T]) / METRES_PER_DEGREE
        delay = times[-1] + STEP_SECONDS - (trip[last, 2] - trip[first, 2])
        parts = (
            trip[: first + 1],
            np.column_stack([detour, trip[first, 2] + times]),
            np.add(trip[last:], (0, 0, delay)),
        )
        trips[traj_id] = np.vstack(parts)
    return Planting(trips, planted)


def insert_stand(trip: Floats, target: Floats, noise: float, random: np.random.Generator) -> Floats:
    """Let `trip` stand, with a drift of `noise` metres on each axis, at its nearest point to `target`."""
    times = np.arange(trip[0, 2], trip[-1, 2] + 1)
    xy = np.column_stack([np.interp(times, trip[:, 2], axis) for axis in trip.T[:2]])
    index = np.linalg.norm((xy - target) * METRES_PER_DEGREE, axis=1).argmin()
    offsets = np.arange(0, STAND_SECONDS + 1, STEP_SECONDS)
    drift = random.normal(0, noise, (len(offsets), 2)) / METRES_PER_DEGREE
    stand = np.column_stack([xy[index] + drift, times[index] + offsets])
    after = trip[trip[:, 2] > times[index]] + (0, 0, STAND_SECONDS)
    return np.vstack([trip[trip[:, 2] < times[index]], stand, after])


@contextmanager
def load_variant(trips: Trips, variant: Variant, stand: Floats | None = None) -> Iterator[contra_db.Database]:
    """Load a variant of `trips`. They stand nearest to the point `stand`, or else at their middle fix."""
    random, arrays = np.random.default_rng(0), []
    for trip in trips.values():
        if variant.noise:
            trip = insert_stand(
                trip, trip[len(trip) // 2, :2] if stand is None else stand, variant.noise, random
            )
        thinned = thin_tracks(Tracks.from_arrays([trip], False), variant.interval)
        trip = np.column_stack([thinned.xy, np.asarray(thinned.seconds)])
        if variant.is_daily:  # midnight falls in the middle of each trip
            trip = np.add(trip, (0, 0, DAY_SECONDS - np.median(trip[:, 2]).round()))
        arrays.append(trip)
    lon, lat, seconds = np.vstack(arrays).T
    ids = np.repeat(list(trips), [len(trip) for trip in arrays])
    table = pa.table(
        {"traj_id": ids, "time": (seconds * 1e6).astype("datetime64[us]"), "lon": lon, "lat": lat}
    )
    with contra_db.connect() as db:
        for mask in (seconds < DAY_SECONDS, seconds >= DAY_SECONDS) if variant.is_daily else [seconds >= 0]:
            db.load(table.filter(mask))
        yield db


def count_detours(planting: Planting, variant: Variant) -> Ints:
    """Count the planted detours with over 100 m of extra length, and those among as many top rows."""
    with load_variant(planting.trips, variant) as db:
        rows = db.deviations().sort_by([("extra_length", "descending")])
    is_planted = np.isin(rows["traj_id"].to_pylist(), planting.detour_ids)
    is_detected = rows["extra_length"].to_numpy() > 100
    return np.array([(is_planted & is_detected).sum(), is_planted[: len(planting.detour_ids)].sum()])


def measure_segment_times(trips: Trips, variant: Variant) -> dict[str, float]:
    with load_variant(trips, variant, np.array(SEGMENT[0])) as db:
        rows = db.passes(SEGMENT, 50).to_pylist()
    return {row["traj_id"]: (row["exited"] - row["entered"]).total_seconds() for row in rows}


def measure_routes(trips: Trips, labels: dict[str, str], variant: Variant) -> float:
    """Return the adjusted Rand index against `labels`, with each noise trip on its own."""
    with load_variant(trips, variant) as db:
        result = db.cluster()
    clusters = result["cluster"].to_numpy()
    clusters = np.where(clusters < 0, -1 - np.arange(len(clusters)), clusters)
    return adjusted_rand_score([labels[traj_id] for traj_id in result["traj_id"].to_pylist()], clusters)
