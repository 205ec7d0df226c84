"""Bridging: evenly spaced points along a track's long steps, so that Contra marks the line between fixes.

docs/how-it-works.md states the rule. sql/features.sql does the same arithmetic in the same order, so both put
every point in the same cell.
"""

import math

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import compiled, inline

_MAX_STEP_CELLS = 5000  # a longer step is not bridged
_MAX_STEP_METRES = 20_000_000  # no unique great circle joins antipodes
_MAX_POINTS, _MAX_POINTS_PER_FIX = 100_000, 10  # a track that would exceed both is not bridged

# Only a jump can be an outlier: a step that is much longer than a cell, and than half of the adjacent steps.
_MIN_JUMP_CELLS = 10
_MIN_JUMP_RATIO = 5
_WINDOW_RADIUS = 8  # adjacent steps on each side
_MAX_SPIKE_FIXES = 5  # consecutive outlier fixes

# A jump near an end, or a very long one, is an outlier only in a recorded track: a drawn line can have both.
# A track counts as recorded if several adjacent steps are shorter than the jump by a still larger ratio.
_MAX_END_SPIKE_FIXES = 3
_LONG_JUMP_CELLS = 300
_MIN_RECORDED_STEPS = 6
_MIN_RECORDED_RATIO = 10

# Over this longitude range, a great circle is linear in longitude and latitude, to 1 part in 10,000.
_MAX_LINEAR_DEGREES = 0.02
_DEGREE = math.pi / 180  # in radians


@inline
def _is_linear(xy: Floats, a: int, b: int, planar: bool) -> bool:
    return planar or abs(xy[b, 0] - xy[a, 0]) < _MAX_LINEAR_DEGREES


@compiled
def _compute_length(xy: Floats, a: int, b: int, planar: bool) -> float:
    """Return the distance between the fixes `a` and `b`, in metres or planar units."""
    east, north = xy[b, 0] - xy[a, 0], xy[b, 1] - xy[a, 1]
    if planar:
        return math.sqrt(east * east + north * north)
    if _is_linear(xy, a, b, planar):
        east *= math.cos((xy[a, 1] + xy[b, 1]) / 2 * _DEGREE)
        return math.sqrt(east * east + north * north) * _DEGREE * EARTH_RADIUS
    sin_east, sin_north = math.sin(east / 2 * _DEGREE), math.sin(north / 2 * _DEGREE)
    cosines = math.cos(xy[a, 1] * _DEGREE) * math.cos(xy[b, 1] * _DEGREE)
    haversine = sin_north * sin_north + cosines * (sin_east * sin_east)
    return math.asin(math.sqrt(min(haversine, 1.0))) * 2 * EARTH_RADIUS


@inline
def _is_outlier(
    xy: Floats, lengths: Floats, step: int, start: int, end: int, cell_size: float, planar: bool
) -> bool:
    """Whether `step` of the track `xy[start:end]` belongs to a spike, or is an implausible jump."""
    length, shorter_count, much_shorter_count = lengths[step], 0, 0
    if length <= _MIN_JUMP_CELLS * cell_size:
        return False
    window = range(max(start, step - _WINDOW_RADIUS), min(end - 1, step + _WINDOW_RADIUS + 1))
    for other in window:
        shorter_count += _MIN_JUMP_RATIO * lengths[other] < length
        much_shorter_count += _MIN_RECORDED_RATIO * lengths[other] < length
    if 2 * shorter_count < len(window):
        return False
    is_near_end = min(step + 1 - start, end - 1 - step) <= _MAX_END_SPIKE_FIXES
    if much_shorter_count >= _MIN_RECORDED_STEPS and (is_near_end or length > _LONG_JUMP_CELLS * cell_size):
        return True
    for before in range(max(start, step - _MAX_SPIKE_FIXES), step + 1):
        for after in range(step + 1, min(end, step + _MAX_SPIKE_FIXES + 2)):
            if 2 * _compute_length(xy, before, after, planar) < length:  # the track returns
                return True
    return False


@compiled
def compute_bridge_indices(xy: Floats, offsets: Ints, cell_size: float, kernel: int, planar: bool) -> Ints:
    """Return the index of each fix after bridging, followed by the total number of points.

    A step is divided into an even number of segments, so its midpoint is always marked. That is about where a
    recording at twice the sampling rate has a fix.
    """
    spacing = max(kernel, 2 * kernel - 3) * cell_size  # a point's features are 2 * kernel - 1 cells wide
    max_length = min(_MAX_STEP_CELLS * cell_size, math.inf if planar else _MAX_STEP_METRES)
    lengths, indices = np.empty(len(xy)), np.zeros(len(xy) + 1, np.int64)
    for track in range(len(offsets) - 1):
        start, end = offsets[track], offsets[track + 1]
        for step in range(start, end - 1):
            lengths[step] = _compute_length(xy, step, step + 1, planar)
        lengths[end - 1] = 0
        for step in range(start, end):
            segment_count, is_long = 1, cell_size < lengths[step] <= max_length
            if is_long and not _is_outlier(xy, lengths, step, start, end, cell_size, planar):
                segment_count = 2 * math.ceil(lengths[step] / (2 * spacing))
            indices[step + 1] = indices[step] + segment_count
        if indices[end] - indices[start] > max(_MAX_POINTS, _MAX_POINTS_PER_FIX * (end - start)):
            for step in range(start, end):
                indices[step + 1] = indices[step] + 1
    return indices


@compiled
def insert_bridge_points(xy: Floats, indices: Ints, planar: bool) -> Floats:
    """Return the fixes and the points between them, given their slice of `compute_bridge_indices`."""
    points = np.empty((indices[-1] - indices[0], 2))
    for fix in range(len(xy)):
        row, segment_count = indices[fix] - indices[0], indices[fix + 1] - indices[fix]
        points[row, 0], points[row, 1] = xy[fix, 0], xy[fix, 1]
        for segment in range(1, segment_count):
            position = (2 * segment - segment_count) / segment_count
            points[row + segment, 0], points[row + segment, 1] = _interpolate_step(xy, fix, position, planar)
    return points


@inline
def _interpolate_step(xy: Floats, step: int, position: float, planar: bool) -> tuple[float, float]:
    """Return the point of `step` at `position`, which is -1 at its start and 1 at its end.

    Measuring from the midpoint gives a track and its reverse bit-identical points.
    """
    x1, y1, x2, y2 = xy[step, 0], xy[step, 1], xy[step + 1, 0], xy[step + 1, 1]
    middle_x, half_width = (x1 + x2) / 2, (x2 - x1) / 2
    if _is_linear(xy, step, step + 1, planar):
        return middle_x + half_width * position, (y1 + y2) / 2 + (y2 - y1) / 2 * position
    # Spherical linear interpolation, in a frame that is rotated to put `middle_x` at longitude 0.
    half_angle = _compute_length(xy, step, step + 1, planar) / (2 * EARTH_RADIUS)
    weight1, weight2 = math.sin((1 - position) * half_angle), math.sin((1 + position) * half_angle)
    radial1, radial2 = weight1 * math.cos(y1 * _DEGREE), weight2 * math.cos(y2 * _DEGREE)
    x = (radial1 + radial2) * math.cos(half_width * _DEGREE)
    y = (radial2 - radial1) * math.sin(half_width * _DEGREE)
    z = weight1 * math.sin(y1 * _DEGREE) + weight2 * math.sin(y2 * _DEGREE)
    lon = middle_x + math.atan2(y, x) / _DEGREE
    return lon - 360 * math.floor((lon + 180) / 360), math.atan2(z, math.sqrt(x * x + y * y)) / _DEGREE
