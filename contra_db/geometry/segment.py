"""Scalar geometry of one segment, for algorithms that branch too much for SIMD.

On the sphere a segment is a great-circle arc. An *offset* is a distance along a segment from its start.
"""

import math
from typing import NamedTuple

from contra_db.errors import LimitError
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import compute_arc_length
from contra_db.geometry.vector import (
    Vector,
    add_scaled_vector,
    compute_chord,
    cross,
    dot,
    scale_vector,
    subtract_vectors,
)
from contra_db.jit import compiled, inline

MAX_WITHIN = 5_000_000.0  # metres; `intersect_ball` needs a radius well under a quarter of the circumference
_CURVATURE = 1 / EARTH_RADIUS
_SMALL_ANGLE = 1e-3  # radians; below this, two terms of a Taylor series are accurate to 1e-12

Interval = tuple[float, float]  # (low, high); empty if low > high
EMPTY_INTERVAL = math.inf, -math.inf


class Segment(NamedTuple):
    start: Vector
    end: Vector
    tangent: Vector  # the unit direction at `start`
    normal: Vector  # the unit vector along the surface that points to the left
    length: float
    planar: bool


def validate_within(within: float, planar: bool) -> float:
    """Return `within` as a float, or raise LimitError if it is too large for `intersect_ball`."""
    if not planar and within > MAX_WITHIN:
        raise LimitError(f"`within` is {within:,.0f} m; it can be {MAX_WITHIN:,.0f} m at most.")
    return float(within)


@inline
def compute_tolerance(distance: float, point: Vector) -> float:
    """Return the floating-point error of `distance` near `point`. Thresholds are inclusive by this amount."""
    return 1e-9 * distance + 1e-14 * (abs(point[0]) + abs(point[1]) + abs(point[2]))


@inline
def chord_to_arc(chord: float, planar: bool) -> float:
    """Convert a straight-line distance to the distance along the surface."""
    if planar:
        return chord
    angle = chord * _CURVATURE
    return chord * (1 + angle * angle * (1 / 24)) if angle < _SMALL_ANGLE else compute_arc_length(chord)


@inline
def arc_to_chord(arc: float, planar: bool) -> float:
    """Convert a distance along the surface to the straight-line distance."""
    return arc if planar else 2 * EARTH_RADIUS * math.sin(min(arc / (2 * EARTH_RADIUS), math.pi / 2))


@inline
def arc_to_sine(arc: float, planar: bool) -> float:
    """Return `R * sin(arc / R)`, the form in which `intersect_ball` takes its radius."""
    return arc if planar else EARTH_RADIUS * math.sin(arc * _CURVATURE)


@inline
def _sine_to_arc(sine: float, planar: bool) -> float:
    if planar:
        return sine
    angle = sine * _CURVATURE
    if angle < _SMALL_ANGLE:
        return sine * (1 + angle * angle * (1 / 6))
    return EARTH_RADIUS * math.asin(min(angle, 1.0))


@inline
def compute_surface_distance(a: Vector, b: Vector, planar: bool) -> float:
    return chord_to_arc(compute_chord(a, b), planar)


@inline
def compute_sagitta_bound(squared_chord: float, planar: bool) -> float:
    """Return an upper bound of the distance between an arc and its chord."""
    return 0.0 if planar else squared_chord * (_CURVATURE / 4)


@inline
def make_segment(start: Vector, end: Vector, planar: bool) -> Segment:
    up = (0.0, 0.0, 1.0) if planar else scale_vector(start, _CURVATURE)
    delta = subtract_vectors(end, start)
    squared_chord, normal = dot(delta, delta), cross(up, delta)
    if dot(normal, normal) <= 1e-28 * squared_chord + 1e-300:  # equal or antipodal ends: pick any normal
        normal = cross(up, (0.0, 0.0, 1.0) if abs(up[2]) < 0.5 else (1.0, 0.0, 0.0))
    normal = scale_vector(normal, 1 / math.sqrt(dot(normal, normal)))
    length = chord_to_arc(math.sqrt(squared_chord), planar)
    return Segment(start, end, cross(normal, up), normal, length, planar)


@inline
def interpolate_at_distance(segment: Segment, offset: float) -> Vector:
    """Return the point at distance `offset` from the segment's start."""
    if segment.planar:
        return add_scaled_vector(segment.start, segment.tangent, offset)
    angle = offset * _CURVATURE
    if angle < _SMALL_ANGLE:
        sine = offset * (1 - angle * angle * (1 / 6))
        versine = angle * angle * (0.5 - angle * angle * (1 / 24))
    else:
        sine, versine = EARTH_RADIUS * math.sin(angle), 2 * math.sin(angle / 2) ** 2
    return add_scaled_vector(add_scaled_vector(segment.start, segment.tangent, sine), segment.start, -versine)


@compiled
def _interpolate_long_arc(start: Vector, end: Vector, fraction: float) -> Vector:
    segment = make_segment(start, end, False)
    return interpolate_at_distance(segment, fraction * segment.length)


@inline
def interpolate_at_fraction(start: Vector, end: Vector, fraction: float, planar: bool) -> Vector:
    """Return the point at `fraction` of the length of the segment from `start` to `end`."""
    delta = subtract_vectors(end, start)
    point = add_scaled_vector(start, delta, fraction)
    if planar:
        return point
    squared_angle = dot(delta, delta) * _CURVATURE**2
    if squared_angle > 1e-8:  # 640 m; for a shorter chord, scaling the point to the surface is within 0.1 µm
        return _interpolate_long_arc(start, end, fraction)
    return add_scaled_vector(point, point, 0.5 * squared_angle * fraction * (1 - fraction))


@inline
def project_onto_line(point: Vector, segment: Segment) -> float:
    """Return the offset of the projection of `point` onto the segment's infinite line or great circle."""
    delta = subtract_vectors(point, segment.start)
    along_track = dot(delta, segment.tangent)
    if segment.planar:
        return along_track
    if dot(delta, delta) < (_SMALL_ANGLE * EARTH_RADIUS) ** 2:
        cross_track = dot(delta, segment.normal)
        correction = along_track * along_track * (1 / 6) + cross_track * cross_track * 0.5
        return along_track * (1 + correction * _CURVATURE**2)
    offset = EARTH_RADIUS * math.atan2(along_track, dot(point, segment.start) * _CURVATURE)
    is_wrapped = offset < segment.length / 2 - math.pi * EARTH_RADIUS
    return offset + 2 * math.pi * EARTH_RADIUS if is_wrapped else offset


@inline
def compute_segment_distance(point: Vector, segment: Segment) -> float:
    """Return the distance from `point` to the nearest point of `segment`."""
    offset = project_onto_line(point, segment)
    if 0 < offset < segment.length:
        return _sine_to_arc(abs(dot(subtract_vectors(point, segment.start), segment.normal)), segment.planar)
    return compute_surface_distance(point, segment.start if offset <= 0 else segment.end, segment.planar)


@inline
def intersect_ball(center: Vector, segment: Segment, radius_sine: float) -> Interval:
    """Return the offsets of `segment` within a radius of `center`. `radius_sine` is from `arc_to_sine`."""
    cross_track = dot(subtract_vectors(center, segment.start), segment.normal)
    squared_sine = (radius_sine - cross_track) * (radius_sine + cross_track)
    if squared_sine < 0:
        return EMPTY_INTERVAL
    if not segment.planar:
        squared_sine /= 1 - (cross_track * _CURVATURE) ** 2
    offset = project_onto_line(center, segment)
    half_width = _sine_to_arc(math.sqrt(squared_sine), segment.planar)
    return max(offset - half_width, 0.0), min(offset + half_width, segment.length)
