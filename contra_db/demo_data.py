"""Synthetic taxi trips for the demo: a warped street grid, a few common routes, and noisy irregular fixes."""

import numpy as np
import pyarrow as pa

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Ints

_CENTER = np.array([10.0, 50.0])
_METERS_PER_DEGREE = np.radians(EARTH_RADIUS) * np.array([np.cos(np.radians(_CENTER[1])), 1])
_GRID_SIZE, _BLOCK_METERS = 21, 330  # intersections per axis, and their spacing
_ROUTE_COUNT, _FRACTION_ON_ROUTES = 8, 0.9
_NOISE_METERS = 10
_FIRST_DEPARTURE = np.datetime64("2024-05-06T06:00:00", "s")

# For the default seed: a sketch of one route, and a filter for the trips between that route's ends.
SKETCH = "LINESTRING(9.956 49.977, 9.978 49.977, 9.981 49.995, 10.003 49.998, 10.009 50.031)"
A_TO_B = (
    "contra_point_distance(start_x, start_y, 9.956, 49.977) < 200 "
    "AND contra_point_distance(end_x, end_y, 10.011, 50.031) < 400"
)
BBOX = 9.945, 49.966, 10.055, 50.036  # the whole city
_SKETCHED_ROUTE_INDEX = 4
_DETOURS = (19, 4, -3), (7, 3, -2), (12, 3, -1)  # arguments of `_add_detour`


def generate_city_trips(trips: int = 1000, seed: int = 3, detours: bool = False) -> pa.Table:
    """Return a row per fix: traj_id, time, lon, lat, taxi. `detours` adds three trips for seed 3."""
    rng = np.random.default_rng(seed)
    intersections = _generate_intersections(rng)
    routes = [_generate_route(rng) for _ in range(_ROUTE_COUNT)]
    tables = []
    for index in range(trips + detours * len(_DETOURS)):
        if index >= trips:
            rows, columns = _add_detour(routes[_SKETCHED_ROUTE_INDEX], *_DETOURS[index - trips]).T
        else:
            is_on_route = index == 0 or rng.random() < _FRACTION_ON_ROUTES
            rows, columns = (routes[rng.integers(_ROUTE_COUNT)] if is_on_route else _generate_route(rng)).T
        seconds, meters = _simulate_fixes(rng, intersections[rows, columns])
        lon, lat = (_CENTER + meters / _METERS_PER_DEGREE).round(6).T
        ids, taxis = np.full(len(lon), f"trip-{index + 1}"), np.full(len(lon), str(201 + index % 20))
        times = _FIRST_DEPARTURE + (40 * index + seconds).astype("timedelta64[s]")
        tables.append(pa.table({"traj_id": ids, "time": times, "lon": lon, "lat": lat, "taxi": taxis}))
    return pa.concat_tables(tables).combine_chunks()


def _generate_intersections(rng: np.random.Generator) -> Floats:
    """Return each intersection's position by row and column, in metres from the centre."""
    offsets = (np.arange(_GRID_SIZE) - _GRID_SIZE // 2) * _BLOCK_METERS
    x, y = np.meshgrid(offsets, offsets)
    warped = np.stack([x + 250 * np.sin(y / 1400), y + 300 * np.sin(x / 1700)], axis=-1)
    return warped + rng.normal(0, 25, warped.shape)


def _generate_route(rng: np.random.Generator) -> Ints:
    """Return the grid indices along a path with a few turns between two distant intersections."""
    start = end = np.zeros(2, np.int64)
    while np.abs(end - start).sum() < _GRID_SIZE * 0.7:
        start, end = rng.integers(_GRID_SIZE, size=(2, 2))
    legs = np.array_split(np.repeat([0, 1], np.abs(end - start)), 5)
    axes = np.concatenate([legs[index] for index in rng.permutation(5)])
    return np.vstack([start, start + (np.eye(2, dtype=np.int64)[axes] * np.sign(end - start)).cumsum(axis=0)])


def _add_detour(route: Ints, start: int, block_count: int, offset: int) -> Ints:
    """Shift `block_count` straight blocks of `route`, from index `start`, sideways by `offset` streets."""
    normal = np.sign(offset) * np.abs(route[start + 1] - route[start])[::-1]
    steps, end = np.arange(abs(offset))[:, None] * normal, start + block_count
    shifted = route[start : end + 1] + abs(offset) * normal
    return np.vstack(
        [route[:start], route[start] + steps, shifted, route[end] + steps[::-1], route[end + 1 :]]
    )


def _simulate_fixes(rng: np.random.Generator, vertices: Floats) -> tuple[Ints, Floats]:
    """Return the times and positions from a receiver with a random interval that sometimes skips a fix."""
    speeds = rng.uniform(6, 14, len(vertices) - 1)
    arrivals = np.append(0, (np.hypot(*np.diff(vertices, axis=0).T) / speeds).cumsum())
    seconds = np.append(0, (rng.integers(5, 16) * rng.geometric(0.8, int(arrivals[-1]))).cumsum())
    seconds = seconds[seconds <= arrivals[-1]]
    positions = np.column_stack([np.interp(seconds, arrivals, axis) for axis in vertices.T])
    return seconds, positions + rng.normal(0, _NOISE_METERS, positions.shape)
