"""Test regions, and encounters by dense sampling. Shares no code with the product."""

import math
from itertools import combinations

import numpy as np
import pyarrow as pa

from tests.reference.measures import EARTH_RADIUS, get_space

EPOCH = 1_700_000_000

# The origin and magnification of a scene drawn in metres: (lon, lat, factor), or None for the plane.
SCENES = {
    "plane": None,
    "city": (-8.6, 41.15, 1),
    "date line": (179.999, 65.0, 1),
    "pole": (30.0, 89.9995, 1),
    "ocean": (170.0, 50.0, 8000),
}


def get_scale(scene):
    return SCENES[scene][2] if SCENES[scene] else 1


def to_coordinates(points, scene):
    """Convert points in metres east and north of the scene's origin to coordinates."""
    points = np.array(points, float)
    if SCENES[scene] is None:
        return points
    (lon, lat), x, y = np.radians(SCENES[scene][:2]), *(points.T * get_scale(scene) / EARTH_RADIUS)
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    east = np.array([-np.sin(lon), np.cos(lon), 0])
    on_parallel = np.outer(np.cos(x), up) + np.outer(np.sin(x), east)
    x, y, z = (np.cos(y)[:, None] * on_parallel + np.outer(np.sin(y), np.cross(up, east))).T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def make_scene_table(trips, scene="plane", epoch=EPOCH):
    """Convert trips of (x, y, seconds), by id, to a table of fixes."""
    fixes = np.concatenate([np.array(trip, float) for trip in trips.values()])
    times = (np.rint(fixes[:, 2] * 1e6).astype(np.int64) + epoch * 1_000_000).astype("datetime64[us]")
    names = ("lon", "lat") if SCENES[scene] else ("x", "y")
    ids = [name for name, trip in trips.items() for _ in trip]
    return pa.table(
        {"id": ids, "time": times} | dict(zip(names, to_coordinates(fixes[:, :2], scene).T, strict=True))
    )


def to_rows_in_seconds(result, epoch=EPOCH):
    """Return the rows of `result`, with times in seconds since `epoch`."""

    def convert_column(column):
        if not pa.types.is_timestamp(column.type):
            return column.to_pylist()
        return [
            t if t is None else (t - epoch * 1_000_000) / 1e6 for t in column.cast(pa.int64()).to_pylist()
        ]

    return list(zip(*map(convert_column, result.columns), strict=True))


def compute_distances(a, b, planar):
    """Return the distances between two broadcastable arrays of points."""
    if planar:
        return np.linalg.norm(a - b, axis=-1)
    a, b = np.radians(a), np.radians(b)
    half_angles = np.sin((a - b) / 2) ** 2
    haversine = half_angles[..., 1] + np.cos(a[..., 1]) * np.cos(b[..., 1]) * half_angles[..., 0]
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(haversine))


def interpolate_positions(points, times, clock, max_gap, planar):
    """Return a trip's position at each time of `clock`, or NaN. Its `times` must be distinct."""
    space, locations = get_space(planar), np.full((len(clock), 2), math.nan)
    for index, time in enumerate(clock):
        fix = np.searchsorted(times, time, "right") - 1
        if fix >= 0 and times[fix] == time:
            locations[index] = points[fix]
        elif 0 <= fix < len(times) - 1 and times[fix + 1] - times[fix] <= max_gap:
            locations[index] = space.interpolate_point(
                points[fix], points[fix + 1], (time - times[fix]) / (times[fix + 1] - times[fix])
            )
    return locations


def interpolate_outside_gaps(points, times, clock, within, planar):
    """Interpolate positions, with NaN inside gaps under the default rule."""
    locations = interpolate_positions(points, times, clock, math.inf, planar)
    for fix, duration in enumerate(np.diff(times)):
        is_long = duration > 900 and duration > 5 * np.median(np.diff(times))
        if is_long and compute_distances(points[fix], points[fix + 1], planar) > within:
            locations[(times[fix] < clock) & (clock < times[fix + 1])] = math.nan
    return locations


def compute_separations(trips, clock, max_gap, planar):
    """Return the distance between each two trips of (points, times) at each time of `clock`."""
    locations = {name: interpolate_positions(*trip, clock, max_gap, planar) for name, trip in trips.items()}
    return {
        (a, b): compute_distances(locations[a], locations[b], planar)
        for a, b in combinations(sorted(trips), 2)
    }
