"""Visits to one district, and visits and flows for layers of zones."""

from functools import partial

import numpy as np
import shapely

import contra_db
from benchmarks.harness import Bench, read_arrays, time_call

DISTRICT_RADIUS = 0.008  # degrees; about 800 m
MAX_TRIPS_FOR_ZONES = 100_000  # each trip visits dozens of zones, and the rows must fit in memory
ZONE_COUNTS = 10, 100, 1000


def run_benchmarks(bench: Bench) -> None:
    source = bench.generate_trips(bench.largest)
    trips = [trip for trip in read_arrays(source) if len(trip) > 1]
    ends = np.array([trip[-1] for trip in trips])
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        time_district(bench, db, trips, np.median(ends, axis=0))
    trip_count = min(bench.largest, MAX_TRIPS_FOR_ZONES)
    with contra_db.connect(bench.load_database(bench.generate_trips(trip_count)), read_only=True) as db:
        for zone_count in ZONE_COUNTS:
            seeds = np.random.default_rng(0).choice(np.unique(ends, axis=0), zone_count, replace=False)
            zones = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds)))
            for query in db.find_visits, db.count_flows:
                label = f"`{query.__name__}`, {zone_count:,} zones, {trip_count:,} trips"
                label += f"; {len(query(zones)):,} rows"
                bench.print_result(label, time_call(partial(query, zones), 3), target="follows the rows")


def time_district(bench: Bench, db: contra_db.Database, trips: list[np.ndarray], center: np.ndarray) -> None:
    """The district has 200 vertices. Shapely's tree is built beforehand, and it computes no times."""
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radii = DISTRICT_RADIUS * (1 + 0.2 * np.sin(5 * angles) + 0.05 * np.sin(23 * angles))
    district = shapely.Polygon(center + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    indices = np.arange(len(trips)).repeat([len(trip) for trip in trips])
    tree = shapely.STRtree(shapely.linestrings(np.concatenate(trips), indices=indices))
    theirs = time_call(
        lambda: shapely.intersection(tree.geometries[tree.query(district, "intersects")], district)
    )
    for _ in range(4):  # until the cache policy keeps the index
        row_count = len(db.find_visits(district))
    label = f"Visits to a district, {bench.largest:,} trips; {row_count:,} rows"
    ours = time_call(lambda: db.find_visits(district), 5)
    bench.print_result(label, ours, "Shapely's STRtree and `intersection`", theirs, "10 x")
