"""SIMD lengths and projections of segments. With `spherical`, a segment is a great-circle arc."""

from contra_db.geometry import EARTH_RADIUS
from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import reduce_any, sqrt, where
from contra_db.jit.simd_math import asin
from contra_db.jit.simd_types import Lanes, Vectors

INVERSE_SQUARED_DIAMETER = 1 / (2 * EARTH_RADIUS) ** 2  # times a squared chord: sin(angle / 2) squared


@inline
def from_squared_chord(square: Lanes, spherical: bool) -> Lanes:
    """Convert a squared Euclidean distance to the distance along the surface."""
    chord = sqrt(square)
    if not spherical:
        return chord
    return 2 * EARTH_RADIUS * asin(chord * (0.5 / EARTH_RADIUS), square * INVERSE_SQUARED_DIAMETER)


@inline
def compute_length(offset: Vectors, spherical: bool) -> Lanes:
    """Return the surface distance between two points that differ by `offset`."""
    return from_squared_chord(offset @ offset, spherical)


@inline
def compute_squared_length(offset: Vectors, spherical: bool) -> Lanes:
    square = offset @ offset
    if not spherical:
        return square
    squared_sine = square * INVERSE_SQUARED_DIAMETER
    result = square * (1 + squared_sine * (1 / 3 + squared_sine * (8 / 45)))  # the series of (asin(x) / x)^2
    if reduce_any(squared_sine > 1e-5):
        arc = from_squared_chord(square, spherical)
        result = where(squared_sine > 1e-5, arc * arc, result)
    return result


@inline
def project_onto_segment(
    target: Vectors, start: Vectors, end: Vectors, spherical: bool
) -> tuple[Lanes, Vectors]:
    """Return the nearest point to `target` as a fraction of the chord, and as an offset from `start`."""
    step, offset = end - start, target - start
    step_square = step @ step
    if not spherical:
        fraction = min(max((offset @ step) / max(step_square, 1e-300), 0), 1)
        return fraction, step * fraction
    # The target's coordinates along the inward tangents at both ends are positive if it projects inside.
    end_offset, squared_sine = end - target, step_square * INVERSE_SQUARED_DIAMETER
    start_square, end_square = offset @ offset, end_offset @ end_offset
    from_start = offset @ step - squared_sine * start_square
    from_end = end_offset @ step - squared_sine * end_square
    nearest_end = where(end_square < start_square, 1, 0)
    fraction = where(min(from_start, from_end) > 0, from_start / (from_start + from_end), nearest_end)
    # That point of the chord lies below the surface, at sqrt(1 - depth) times the radius.
    depth = 4 * squared_sine * fraction * (1 - fraction)
    radial_correction = depth * (0.5 + 0.375 * depth)
    if reduce_any(depth > 1e-5):
        radial_correction = where(depth > 1e-5, 1 / sqrt(max(1 - depth, 1e-30)) - 1, radial_correction)
    chord_offset = step * fraction
    return fraction, chord_offset + (start + chord_offset) * radial_correction


@inline
def compute_squared_chord_to_segment(target: Vectors, start: Vectors, end: Vectors, spherical: bool) -> Lanes:
    offset = target - start - project_onto_segment(target, start, end, spherical)[1]
    return offset @ offset
