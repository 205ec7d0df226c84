"""A pointer-based view of one track, and point distances on the plane or the sphere.

Points are 3-D vectors. Their squared Euclidean distance, called a square here, is cheap and monotonic in the
true distance. Kernels therefore compare squares, and convert only the values that they sum or return.
"""

import math
from typing import NamedTuple

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.segment_simd import compute_length, compute_squared_length, from_squared_chord
from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import (
    extract_lane,
    iota,
    load,
    pack_xyz,
    reduce_max,
    reduce_sum,
    splat,
    where,
)
from contra_db.jit.simd_types import WIDTH, Lanes, Pointer, Vectors
from contra_db.measures.point_batch import EAST, NORTH, SPEED

SLACK = 1 + 1e-9  # widens a limit, so that rounding never prunes a pair that is exactly at the limit


class KernelSettings(NamedTuple):
    spherical: bool
    weighted: bool
    constants: tuple[float, float, float]  # from `Kernel.constants`
    cancel_flag: Pointer


class TrackView(NamedTuple):
    """Field f of point i is `values[start + f * stride + i]`. Reads may overrun either end by PADDING."""

    values: Pointer
    stride: int
    start: int
    size: int


class Vertices(NamedTuple):
    position: Vectors
    motion: Vectors  # heading (east, north) and speed, scaled by their weights
    point_index: Lanes


class Segments(NamedTuple):
    start: Vectors
    end: Vectors


@inline
def get_field(track: TrackView, field: int, index: int) -> float:
    return track.values[track.start + field * track.stride + index]


@inline
def load_field(track: TrackView, field: int, first: int) -> Lanes:
    return load(track.values, track.start + field * track.stride + first)


@inline
def load_points(track: TrackView, first: int) -> Vectors:
    """Load consecutive points, one per lane."""
    return pack_xyz(load_field(track, 0, first), load_field(track, 1, first), load_field(track, 2, first))


@inline
def broadcast_point(track: TrackView, index: int) -> Vectors:
    return pack_xyz(get_field(track, 0, index), get_field(track, 1, index), get_field(track, 2, index))


@inline
def load_vertices(track: TrackView, first: int, settings: KernelSettings) -> Vertices:
    motion = pack_xyz(0.0, 0.0, 0.0)
    if settings.weighted:
        east, north = load_field(track, EAST, first), load_field(track, NORTH, first)
        motion = pack_xyz(east, north, load_field(track, SPEED, first))
    return Vertices(load_points(track, first), motion, iota(first))


@inline
def load_shifted_vertices(track: TrackView, first: int, settings: KernelSettings) -> Vertices:
    """For a table whose first row or column is the empty prefix. That vertex, at index -1, is arbitrary."""
    return load_vertices(track, first - 1, settings)


@inline
def broadcast_vertex(track: TrackView, index: int, settings: KernelSettings) -> Vertices:
    motion = pack_xyz(0.0, 0.0, 0.0)
    if settings.weighted:
        east, north = get_field(track, EAST, index), get_field(track, NORTH, index)
        motion = pack_xyz(east, north, get_field(track, SPEED, index))
    return Vertices(broadcast_point(track, index), motion, splat(index))


@inline
def compute_squares(a: Vertices, b: Vertices, settings: KernelSettings) -> Lanes:
    """Return the squared chord, or with weights the squared surface distance plus the motion term."""
    offset, change = a.position - b.position, a.motion - b.motion
    if settings.weighted:
        return compute_squared_length(offset, settings.spherical) + change @ change
    return offset @ offset


@inline
def from_squares(squares: Lanes, settings: KernelSettings) -> Lanes:
    return from_squared_chord(squares, settings.spherical and not settings.weighted)


@inline
def from_square(square: float, settings: KernelSettings) -> float:
    return extract_lane(from_squares(splat(square), settings), 0) if square < math.inf else square


@inline
def compute_distances(a: Vertices, b: Vertices, settings: KernelSettings) -> Lanes:
    return from_squares(compute_squares(a, b, settings), settings)


@inline
def to_square(distance: float, as_chord: bool) -> float:
    """Invert `from_square`. `as_chord` must be true on the sphere, unless there are weights."""
    if not as_chord:
        return distance * distance
    diameter = 2 * EARTH_RADIUS
    return (diameter * math.sin(distance / diameter)) ** 2 if distance < math.pi * EARTH_RADIUS else math.inf


@inline
def to_square_limit(limit: float, settings: KernelSettings) -> float:
    """Return the maximum square whose distance may be within `limit`."""
    return SLACK * to_square(limit, settings.spherical and not settings.weighted)


@inline
def count_segments(track: TrackView) -> int:
    """A single point counts as one segment of length zero."""
    return max(1, track.size - 1)


@inline
def load_segments(track: TrackView, first: int, settings: KernelSettings) -> Segments:
    """Load consecutive segments, one per lane."""
    return Segments(load_points(track, first), load_points(track, first + min(1, track.size - 1)))


@inline
def compute_segment_lengths(track: TrackView, first: int, settings: KernelSettings) -> Lanes:
    """Lanes past the last segment are 0."""
    start, end = load_segments(track, first, settings)
    return where(iota(first) < track.size - 1, compute_length(end - start, settings.spherical), 0)


@inline
def compute_mean_segment_length(track: TrackView, settings: KernelSettings) -> float:
    lengths = splat(0)
    for first in range(0, track.size, WIDTH):
        lengths += compute_segment_lengths(track, first, settings)
    return reduce_sum(lengths) / count_segments(track)


@inline
def compute_max_segment_length(track: TrackView, settings: KernelSettings) -> float:
    max_lengths = splat(0)
    for first in range(0, track.size, WIDTH):
        max_lengths = max(max_lengths, compute_segment_lengths(track, first, settings))
    return reduce_max(max_lengths)
