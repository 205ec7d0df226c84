"""Intersects a segment with the corridor of a route: all points within a radius of one of its segments."""

from typing import NamedTuple

from contra_db.geometry.bvh import FANOUT, Boxes, find_next_leaf, intersects_ball
from contra_db.geometry.capsule import intersect_capsule
from contra_db.geometry.polyline import Polyline
from contra_db.geometry.segment import (
    Interval,
    Segment,
    interpolate_at_distance,
)
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import Vector
from contra_db.jit import CancelFlag, compiled, inline, inline_no_refcount

_UNUSED_MARK = -2


class CorridorRadii(NamedTuple):
    """The radii of a corridor for one track, as the sines that `intersect_capsule` takes."""

    sines: Floats  # one for each segment of the route
    min_sine: float  # replaces any that is less
    max_sine: float


@compiled
def _merge_interval(intervals: list[Interval], low: float, high: float) -> None:
    """Add an interval to a sorted list of disjoint intervals."""
    if low > high:
        return
    index = len(intervals)
    while index and intervals[index - 1][1] >= low:
        index -= 1
        if intervals[index][0] <= high:
            overlapping = intervals.pop(index)
            low, high = min(low, overlapping[0]), max(high, overlapping[1])
    intervals.insert(index, (low, high))


@inline_no_refcount
def _is_unmarked_and_near(boxes: Boxes, node: int, query: tuple[tuple[Vector, float], Ints, int]) -> bool:
    ball, marks, mark = query
    return marks[node] != mark and intersects_ball(boxes, node, ball)


@inline_no_refcount
def _mark_leaf(marks: Ints, levels: Ints, index: int, mark: int) -> None:
    """Mark a leaf of a box tree, and each ancestor whose children are then all marked."""
    for level in range(len(levels) - 1):
        marks[levels[level] + index] = mark
        first = levels[level] + index - index % FANOUT
        for sibling in range(first, min(first + FANOUT, levels[level + 1])):
            if marks[sibling] != mark:
                return
        index //= FANOUT


@inline
def intersect_route(
    cancel: CancelFlag,
    segment: Segment,
    route: Polyline,
    radii: CorridorRadii,
    covered_by: Ints,
    row: int,
    on_route: list[Interval],
    covered: list[Interval],
) -> None:
    """Set `on_route` to the intervals of `segment` near `route`, and add those of `route` to `covered`.

    `covered_by` has `row` at the tree nodes that this track has fully covered. Skipping those makes a
    stationary track cheap.
    """
    route_segments, route_lengths, (boxes, levels) = route
    on_route.clear()
    radius = segment.length / 2 + radii.max_sine * (1 if segment.planar else 1.1)  # a chord exceeds its sine
    ball, index = (interpolate_at_distance(segment, segment.length / 2), radius), -1
    while not cancel[0]:
        is_all_on = len(on_route) == 1 and on_route[0][1] - on_route[0][0] >= segment.length
        query = ball, covered_by, row if is_all_on else _UNUSED_MARK
        index = find_next_leaf(boxes, levels, _is_unmarked_and_near, query, index + 1, len(route_segments))
        if index >= len(route_segments):
            break
        other, sine = route_segments[index], max(radii.sines[index], radii.min_sine)
        if not is_all_on:
            _merge_interval(on_route, *intersect_capsule(segment, other, sine))
        if covered_by[index] != row:
            low, high = intersect_capsule(other, segment, sine)
            _merge_interval(covered, route_lengths[index] + low, route_lengths[index] + high)
            if high - low >= other.length:
                _mark_leaf(covered_by, levels, index, row)
