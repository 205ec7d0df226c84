"""The part of a segment that is within a distance of another segment."""

from contra_db.geometry.segment import EMPTY_INTERVAL, Interval, Segment, intersect_ball
from contra_db.geometry.vector import dot, subtract_vectors
from contra_db.jit import compiled, inline


@inline
def _clip_to_non_negative(
    interval: Interval, length: float, start_value: float, end_value: float
) -> Interval:
    """Clip `interval` to where a function that is linear along a segment of `length` is at least 0."""
    if start_value < 0 and end_value < 0:
        return EMPTY_INTERVAL
    if start_value >= 0 and end_value >= 0:
        return interval
    (low, high), root = interval, length * start_value / (start_value - end_value)
    return (max(low, root), high) if start_value < 0 else (low, min(high, root))


@compiled
def intersect_capsule(segment: Segment, other: Segment, sine: float) -> Interval:
    """Return the interval of `segment` within a radius of `other`: beside it, or near one of its ends."""
    start, end = subtract_vectors(segment.start, other.start), subtract_vectors(segment.end, other.start)
    cross_track = dot(start, other.normal), dot(end, other.normal)
    along_track, length = (dot(start, other.tangent), dot(end, other.tangent)), segment.length
    strip = _clip_to_non_negative((0.0, length), length, sine - cross_track[0], sine - cross_track[1])
    strip = _clip_to_non_negative(strip, length, sine + cross_track[0], sine + cross_track[1])
    if strip[0] > strip[1]:
        return strip
    strip = _clip_to_non_negative(strip, length, along_track[0], along_track[1])
    strip = _clip_to_non_negative(strip, length, other.length - along_track[0], other.length - along_track[1])
    first, last = EMPTY_INTERVAL
    for low, high in (
        strip,
        intersect_ball(other.start, segment, sine),
        intersect_ball(other.end, segment, sine),
    ):
        if low <= high:
            first, last = min(first, low), max(last, high)
    return first, last
