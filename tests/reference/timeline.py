"""Positions and totals by time, computed literally. A track is a list of (seconds, x, y)."""

import math
import statistics
from collections import defaultdict
from datetime import datetime
from itertools import pairwise

import numpy as np

RADIUS = 6_371_008.8


def to_unit_vector(lon, lat):
    lon, lat = math.radians(lon), math.radians(lat)
    return np.array([math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)])


def compute_distance(a, b, planar):
    if planar:
        return math.dist(a, b)
    return 2 * RADIUS * math.asin(math.dist(to_unit_vector(*a), to_unit_vector(*b)) / 2)


def list_known_steps(track, planar, max_gap=None, wait_radius=100):
    """Return the pairs of consecutive fixes that are not gaps."""
    steps = list(pairwise(track))
    if max_gap is not None:
        return [(a, b) for a, b in steps if b[0] - a[0] <= max_gap]
    threshold = max(900, 5 * statistics.median([b[0] - a[0] for a, b in steps] or [0]))
    return [
        (a, b)
        for a, b in steps
        if b[0] - a[0] <= threshold or compute_distance(a[1:], b[1:], planar) <= wait_radius
    ]


def interpolate_step(a, b, time, planar):
    fraction = (time - a[0]) / (b[0] - a[0])
    if planar or a[1:] == b[1:]:
        return a[1] + fraction * (b[1] - a[1]), a[2] + fraction * (b[2] - a[2])
    angle = compute_distance(a[1:], b[1:], planar) / RADIUS
    x, y, z = math.sin((1 - fraction) * angle) * to_unit_vector(*a[1:]) + math.sin(
        fraction * angle
    ) * to_unit_vector(*b[1:])
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))


def resample_track(track, interval, planar, max_gap=None):
    """Return the position at each multiple of the integer `interval` at which it is known."""
    positions = {time: (x, y) for time, x, y in track if time % interval == 0}
    for a, b in list_known_steps(track, planar, max_gap):
        for time in range(a[0] + 1, b[0]):
            if time % interval == 0:
                positions[time] = interpolate_step(a, b, time, planar)
    return dict(sorted(positions.items()))


def sum_by_period(track, hours, zone):
    """Return [length, moving seconds, stopped seconds] by period start, for a planar track without noise.

    Times are whole minutes. Each minute belongs to the period that the local clock shows.
    """

    def get_key(time):
        local = datetime.fromtimestamp(time, zone)
        is_repeated = (
            local.fold
            and hours == 1
            and local.replace(minute=0, fold=0).utcoffset() != local.replace(minute=0).utcoffset()
        )
        return local.date(), local.hour // hours, bool(is_repeated)

    starts, totals = {}, defaultdict(lambda: [0, 0, 0])
    for time in range(track[0][0] - 26 * 3600, track[-1][0], 60):
        starts.setdefault(get_key(time), time)
    for a, b in list_known_steps(track, True):
        for time in range(a[0], b[0], 60):
            row, length = totals[starts[get_key(time)]], math.dist(a[1:], b[1:])
            row[0] += length * 60 / (b[0] - a[0])
            row[1 if length else 2] += 60
    return dict(totals)
