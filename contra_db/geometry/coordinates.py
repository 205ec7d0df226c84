"""Conversion between (lon, lat) or (x, y) coordinates and 3-D Cartesian points.

On the sphere a point is a vector from the Earth's centre, in metres. The plane is z = 0. Arrays named
`points` are n x 3. Arrays named `columns` are 3 x n, which lets loops over one axis be vectorized.
"""

import math

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import Vector, compute_chord
from contra_db.jit import compiled, inline

# Taylor coefficients, highest power first. Within 45 degrees of zero the error is at most about 2 ulp.
_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1))
_COSINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k) for k in range(8, -1, -1))


@inline
def sin_cos(degrees: float) -> tuple[float, float]:
    """Several times faster than the C library, and exact at right angles, so a pole is a single point."""
    quadrant = math.floor(degrees * (1 / 90) + 0.5)
    angle = (degrees - 90.0 * quadrant) * (math.pi / 180)
    sine = cosine = 0.0
    for coefficient in _SINE_COEFFICIENTS:
        sine = sine * (angle * angle) + coefficient
    for coefficient in _COSINE_COEFFICIENTS:
        cosine = cosine * (angle * angle) + coefficient
    sine *= angle
    sine, cosine = (cosine, -sine) if quadrant & 1 else (sine, cosine)
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)


@inline
def to_vector(x: float, y: float, planar: bool) -> Vector:
    """Return the Cartesian point of (lon, lat) or (x, y)."""
    if planar:
        return x, y, 0.0
    sin_lon, cos_lon = sin_cos(x)
    sin_lat, cos_lat = sin_cos(y)
    return EARTH_RADIUS * cos_lat * cos_lon, EARTH_RADIUS * cos_lat * sin_lon, EARTH_RADIUS * sin_lat


@compiled
def compute_arc_length(chord: float) -> float:
    """Return the great-circle distance between two points whose straight-line distance is `chord`."""
    return 2 * EARTH_RADIUS * math.asin(min(1.0, chord / (2 * EARTH_RADIUS)))


@compiled
def compute_distance(x1: float, y1: float, x2: float, y2: float, planar: bool) -> float:
    """Return the Euclidean distance if `planar`, or else the great-circle distance in metres."""
    chord = compute_chord(to_vector(x1, y1, planar), to_vector(x2, y2, planar))
    return chord if planar else compute_arc_length(chord)


def to_cartesian(xy: Floats, planar: bool) -> Floats:
    """Convert n x 2 coordinates to n x 3 points."""
    columns = np.empty((3, len(xy)))
    write_cartesian(xy, planar, columns, 0)
    return columns.T.copy()


def from_cartesian(points: Floats, planar: bool) -> Floats:
    """Project n x 3 points onto the surface, and return their n x 2 coordinates."""
    x, y, z = points.T
    if planar:
        return np.column_stack([x, y])
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


@compiled
def write_cartesian(xy: Floats, planar: bool, columns: Floats, start: int) -> None:
    """Write the Cartesian x, y and z of `xy` to the first three rows of `columns`, from index `start` on."""
    xs, ys, zs = columns[0, start:], columns[1, start:], columns[2, start:]
    for index in range(len(xy)):
        xs[index], ys[index], zs[index] = get_fix(xy, index, planar)


@compiled
def write_cartesian_columns(x: Floats, y: Floats, planar: bool, columns: Floats) -> None:
    """Like `write_cartesian`, for coordinates in two arrays."""
    xs, ys, zs = columns[0], columns[1], columns[2]
    for index in range(len(x)):
        xs[index], ys[index], zs[index] = to_vector(x[index], y[index], planar)


@inline
def get_max_point_count(offsets: Ints) -> int:
    """Return the point count of the longest track, which is the capacity that a per-track buffer needs."""
    max_count = 0
    for track in range(len(offsets) - 1):
        max_count = max(max_count, offsets[track + 1] - offsets[track])
    return max_count


@inline
def get_fix(xy: Floats, index: int, planar: bool) -> Vector:
    """Return the Cartesian point of `xy[index]`."""
    return to_vector(xy[index, 0], xy[index, 1], planar)


@inline
def get_point(points: Floats, index: int) -> Vector:
    return points[index, 0], points[index, 1], points[index, 2]


@inline
def set_point(points: Floats, index: int, point: Vector) -> None:
    points[index, 0], points[index, 1], points[index, 2] = point


@inline
def get_column_point(columns: Floats, index: int) -> Vector:
    column = np.uint64(index)  # unsigned, so that numba emits no check for a negative index
    return columns[0, column], columns[1, column], columns[2, column]
