"""The polyline type, with linear referencing, nearest-segment search and continuous Hausdorff distance."""

import math
from typing import Any, NamedTuple

import numpy as np

from contra_db.errors import InputError
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.bvh import (
    BoxTree,
    allocate_tree,
    build_inner_nodes,
    compute_segment_box,
    find_next_leaf,
    intersects_ball,
    write_box,
)
from contra_db.geometry.coordinates import get_point
from contra_db.geometry.segment import (
    Segment,
    compute_segment_distance,
    compute_surface_distance,
    compute_tolerance,
    interpolate_at_distance,
    interpolate_at_fraction,
    make_segment,
)
from contra_db.geometry.tracks import Floats
from contra_db.geometry.vector import Vector
from contra_db.jit import CancelFlag, compiled, inline
from contra_db.jit.algorithms import bisect_right

_RELATIVE_ERROR = 1e-7  # of a Hausdorff distance that is attained between vertices


class Polyline(NamedTuple):
    """A line of at least one segment. It holds a list, so build it inside the kernel that uses it."""

    segments: list[Segment]
    lengths: Floats  # cumulative: from the start to each vertex
    tree: BoxTree  # leaf i is the box of segment i


class _Probe(NamedTuple):
    """A point of a segment, and a segment of the other polyline that is near it."""

    offset: float
    distance: float
    nearest: int


def validate_line(xy: Floats) -> Floats:
    """Return the rows of `xy` without consecutive duplicates. Raises InputError if only one remains."""
    xy = xy[np.append(True, (xy[1:] != xy[:-1]).any(axis=1))]
    if len(xy) < 2:
        raise InputError("The line has no length; give at least two different points.")
    return xy


@compiled
def make_segments(points: Floats, planar: bool) -> list[Segment]:
    """Return the segments between consecutive n x 3 points."""
    return [
        make_segment(get_point(points, i), get_point(points, i + 1), planar) for i in range(len(points) - 1)
    ]


@compiled
def compute_cumulative_lengths(points: Floats, planar: bool) -> Floats:
    """Return the distance along the line from its start to each of its n x 3 points."""
    lengths = np.empty(len(points))
    lengths[0] = 0.0
    for index in range(1, len(points)):
        length = compute_surface_distance(get_point(points, index - 1), get_point(points, index), planar)
        lengths[index] = lengths[index - 1] + length
    return lengths


@compiled
def build_polyline(points: Floats, planar: bool) -> Polyline:
    """Build the polyline through at least two n x 3 points."""
    segments, tree = make_segments(points, planar), allocate_tree(len(points) - 1)
    for index, segment in enumerate(segments):
        write_box(tree.boxes, index, compute_segment_box(segment.start, segment.end, planar, 0.0))
    build_inner_nodes(tree)
    return Polyline(segments, compute_cumulative_lengths(points, planar), tree)


@inline
def find_segment(lengths: Floats, distance: float) -> int:
    """Return the index of the segment at `distance` along a line, clamped to its first and last."""
    return bisect_right(lengths, distance, 1, len(lengths) - 1) - 1


@inline
def interpolate_polyline(line: Polyline, distance: float) -> Vector:
    """Return the point at `distance` along `line`."""
    index = find_segment(line.lengths, distance)
    return interpolate_at_distance(line.segments[index], distance - line.lengths[index])


def slice_line(points: Floats, start: float, end: float, planar: bool) -> Floats:
    """Return the part of a line of n x 3 points between two distances, extrapolated beyond its ends."""
    lengths = compute_cumulative_lengths(points, planar)
    first, last = lengths[1:-1].searchsorted(start, "right"), lengths[1:-1].searchsorted(end)
    result = points[first : last + 2].copy()
    for row, index, distance in (0, first, start), (-1, last, end):
        fraction = (distance - lengths[index]) / (lengths[index + 1] - lengths[index])
        result[row] = interpolate_at_fraction(
            get_point(points, index), get_point(points, index + 1), fraction, planar
        )
    return result


@compiled
def compute_line_tolerance(segments: list[Segment], distance: float) -> float:
    """Return the greatest floating-point error of `distance` anywhere near the line."""
    tolerance = compute_tolerance(distance, segments[0].start)
    for segment in segments:
        tolerance = max(tolerance, compute_tolerance(distance, segment.end))
    return tolerance


@compiled
def find_nearest_segment(point: Vector, line: Polyline, hint: int, threshold: float) -> tuple[float, int]:
    """Return the distance and index of the segment nearest to `point`, or of any within `threshold`.

    A local descent from the segment `hint` gives a first bound, so that few tree nodes are visited.
    """
    segments, _, (boxes, levels) = line
    min_distance, nearest = compute_segment_distance(point, segments[hint]), hint
    for direction in (1, -1):
        while min_distance > threshold and 0 <= nearest + direction < len(segments):
            distance = compute_segment_distance(point, segments[nearest + direction])
            if distance >= min_distance:
                break
            min_distance, nearest = distance, nearest + direction
    index = -1
    while min_distance > threshold:
        index = find_next_leaf(
            boxes, levels, intersects_ball, (point, min_distance), index + 1, len(segments)
        )
        if index >= len(segments):
            break
        distance = compute_segment_distance(point, segments[index])
        if distance < min_distance:
            min_distance, nearest = distance, index
    return min_distance, nearest


@compiled
def compute_hausdorff(cancel: CancelFlag, a: Polyline, b: Polyline, tolerance: float) -> float:
    """Return the Hausdorff distance between all points of two polylines, not only their vertices."""
    bound = compute_max_vertex_distance(cancel, b.segments, a, 0.0)
    bound = compute_max_vertex_distance(cancel, a.segments, b, bound)
    bound = _refine_hausdorff(cancel, a.segments, b, bound, tolerance)
    return _refine_hausdorff(cancel, b.segments, a, bound, tolerance)


@inline
def compute_directed_hausdorff(
    cancel: CancelFlag, segments: list[Segment], line: Polyline, tolerance: float
) -> float:
    """Return the greatest distance from any point of `segments`, which need not be connected, to `line`."""
    bound = compute_max_vertex_distance(cancel, segments, line, 0.0)
    return _refine_hausdorff(cancel, segments, line, bound, tolerance)


@compiled
def compute_max_vertex_distance(
    cancel: CancelFlag, segments: list[Segment], line: Polyline, bound: float
) -> float:
    """Return the greatest distance from a vertex of `segments` to `line`, or `bound` if that is greater.

    Only a new maximum needs a full search. A coarse sample of the vertices goes first, because in their own
    order every vertex of a track that moves away from `line` would be a new maximum.
    """
    distance, nearest = find_nearest_segment(segments[-1].end, line, len(line.segments) - 1, bound)
    bound = max(bound, distance)
    for stride in (64, 8, 1):
        hint_stride = (stride * len(line.segments) + len(segments) // 2) // len(segments)
        for index in range((len(segments) - 1) // stride * stride, -1, -stride):
            if cancel[0]:
                break
            hint = max(nearest - hint_stride, 0)  # in a stand, a descent from `nearest` itself goes astray
            distance, nearest = find_nearest_segment(segments[index].start, line, hint, bound)
            bound = max(bound, distance)
    return bound


@compiled
def _refine_hausdorff(
    cancel: CancelFlag, segments: list[Segment], line: Polyline, bound: float, tolerance: float
) -> float:
    """Raise `bound` to the directed Hausdorff distance. A bound from the vertices prunes most of the work."""
    stack = [_Probe(0.0, 0.0, 0) for _ in range(0)]
    distance, previous_end = 0.0, (math.nan, math.nan, math.nan)
    nearest: Any = np.int64(0)  # with a literal, numba would compile `find_nearest_segment` twice
    for segment in segments:
        if segment.start != previous_end:
            distance, nearest = find_nearest_segment(segment.start, line, nearest, bound)
        first, previous_end = _Probe(0.0, distance, nearest), segment.end
        distance, nearest = find_nearest_segment(segment.end, line, nearest, bound)
        bound = max(bound, first.distance, distance)
        stack.append(_Probe(segment.length, distance, nearest))
        while stack:
            if cancel[0]:
                return bound
            limit = bound * (1 + _RELATIVE_ERROR) + tolerance
            offset = _choose_probe(segment, first, stack[-1], line.segments, limit, tolerance)
            if math.isnan(offset):
                first = stack.pop()
            else:
                point = interpolate_at_distance(segment, offset)
                probe_distance, probe_nearest = find_nearest_segment(point, line, first.nearest, bound)
                bound = max(bound, probe_distance)
                stack.append(_Probe(offset, probe_distance, probe_nearest))
    return bound


@inline
def _choose_probe(
    segment: Segment, first: _Probe, last: _Probe, others: list[Segment], limit: float, tolerance: float
) -> float:
    """Return an offset between two probes where the distance may exceed `limit`, or NaN if there is none.

    The distance to one segment is convex along another, so it peaks at a probe. The distance to the whole
    line can also peak where the nearest segment changes. On the sphere, long arcs also curve apart.
    """
    width = last.offset - first.offset
    if width <= tolerance + 1e-14 * segment.length:
        return math.nan
    if not segment.planar:
        limit *= 1 - (width / EARTH_RADIUS) ** 2 / 8
    if max(first.distance, last.distance) > limit:
        return first.offset + width / 2
    if first.nearest == last.nearest:
        return math.nan
    # The distance from each probe to the segment that is near the other one.
    from_last = compute_segment_distance(interpolate_at_distance(segment, last.offset), others[first.nearest])
    from_first = compute_segment_distance(
        interpolate_at_distance(segment, first.offset), others[last.nearest]
    )
    if min(from_last, from_first) <= limit:
        return math.nan
    first_excess, last_excess = from_first - first.distance, from_last - last.distance
    return first.offset + width * min(max(first_excess / (first_excess + last_excess), 0.01), 0.99)
