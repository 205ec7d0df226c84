"""Visits and crossings by Shapely and by sampling, without an index. Locations are fractional steps."""

from itertools import pairwise

import numpy as np
import shapely

EARTH_RADIUS = 6_371_008.8


def merge_intervals(intervals):
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + 1e-9:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged


def find_planar_visits(track, area):
    """Intersect each step with `area`."""
    if len(track) == 1:
        return [[0, 0]] if area.intersects(shapely.Point(track[0])) else []
    intervals = []
    for step, (p, q) in enumerate(pairwise(np.asarray(track, float))):
        if (p == q).all():
            intervals += [(step, step + 1)] * area.intersects(shapely.Point(p))
            continue
        for part in shapely.get_parts(area.intersection(shapely.LineString([p, q]))):
            if len(fractions := (shapely.get_coordinates(part) - p) @ (q - p) / ((q - p) @ (q - p))):
                intervals.append((step + fractions.min(), step + fractions.max()))
    return merge_intervals(intervals)


def interpolate_planar(track, location):
    return np.array([np.interp(location, np.arange(len(track)), axis) for axis in np.transpose(track)])


def find_ring_crossings(track, ring):
    """Return the location and direction of each crossing of a counterclockwise ring, whose left is inside."""
    polygon, crossings = shapely.Polygon(ring), []
    for start, end in find_planar_visits(track, polygon.exterior):
        if start > 0 and end < len(track) - 1:
            before, after = (
                polygon.contains(shapely.Point(interpolate_planar(track, location)))
                for location in (start - 1e-5, end + 1e-5)
            )
            crossings += [(start, 1 if before else -1)] * (before != after)
    return crossings


def to_unit_vectors(xy):
    lon, lat = np.radians(np.asarray(xy, float)).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def sample_great_circles(track, sample_count):
    """Return the locations and the (lon, lat) of `sample_count` points along each step."""
    fractions, points = (np.arange(sample_count)[:, None] + 0.5) / sample_count, []
    for p, q in pairwise(to_unit_vectors(track)):
        angle = np.arccos(min(p @ q, 1.0))
        points.append(np.sin((1 - fractions) * angle) * p + np.sin(fractions * angle) * q)
    x, y, z = np.concatenate(points).T
    locations = (np.arange(len(x)) + 0.5) / sample_count
    return locations, np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def compute_sphere_distances(xy, targets):
    """Return the metres from each of `xy` to the nearest of `targets`."""
    return EARTH_RADIUS * np.arccos(
        (to_unit_vectors(xy) @ to_unit_vectors(targets).T).max(axis=1).clip(-1, 1)
    )
