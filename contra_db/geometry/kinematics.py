"""The heading and the speed at each fix."""

import math

import numpy as np

from contra_db.geometry.coordinates import compute_distance, sin_cos, to_vector
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.jit import compiled


@compiled
def _compute_heading(x1: float, y1: float, x2: float, y2: float, planar: bool) -> tuple[float, float]:
    """Return a step's initial direction as a unit vector (east, north), or (0, 0) if its length is zero."""
    if to_vector(x1, y1, planar) == to_vector(x2, y2, planar):
        return 0.0, 0.0
    east, north = x2 - x1, y2 - y1
    if not planar:
        sin_half, cos_half = sin_cos(east / 2)
        cos_lat = sin_cos(y2)[1]
        east = 2 * sin_half * cos_half * cos_lat
        north = sin_cos(north)[0] + 2 * sin_half**2 * sin_cos(y1)[0] * cos_lat
    norm = math.hypot(east, north)
    return (east / norm, north / norm) if norm else (0.0, 0.0)


@compiled
def _fill_forward(values: Floats, is_valid: Flags) -> None:
    """Replace each invalid value by the previous valid one, or at the start by the first valid one."""
    source = int(np.argmax(is_valid))
    for index in range(len(values)):
        source = index if is_valid[index] else source
        values[index] = values[source]


@compiled
def write_headings(xy: Floats, offsets: Ints, planar: bool, east: Floats, north: Floats) -> None:
    """Write the direction of each fix's outgoing step as a unit vector; zeros for a stationary track."""
    for track in range(len(offsets) - 1):
        start, end = offsets[track], offsets[track + 1]
        is_valid = np.zeros(end - start, np.bool_)
        east[end - 1] = north[end - 1] = 0
        for i in range(start, end - 1):
            east[i], north[i] = _compute_heading(xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1], planar)
            is_valid[i - start] = east[i] != 0 or north[i] != 0
        _fill_forward(east[start:end], is_valid)
        _fill_forward(north[start:end], is_valid)


@compiled
def write_speeds(xy: Floats, offsets: Ints, planar: bool, seconds: Floats, speeds: Floats) -> None:
    """Write the speed of each fix's outgoing step. A step of zero duration repeats the previous speed."""
    for track in range(len(offsets) - 1):
        start, end = offsets[track], offsets[track + 1]
        is_valid = np.zeros(end - start, np.bool_)
        speeds[start:end] = 0
        for i in range(start, end - 1):
            elapsed = seconds[i + 1] - seconds[i]
            if elapsed > 0:
                speeds[i] = compute_distance(xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1], planar) / elapsed
                is_valid[i - start] = True
        _fill_forward(speeds[start:end], is_valid)
