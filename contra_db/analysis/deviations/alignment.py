"""Aligns a track with its route, for its direction and the route length that its excursions bypass.

A route may pass one location several times, so a point of the track has several candidate offsets along it.
The Viterbi algorithm selects one for each point, once for each direction. Moving against that direction costs
its distance, and so does advancing further than the track travelled.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from contra_db.geometry.bvh import find_next_leaf, intersects_ball
from contra_db.geometry.polyline import Polyline, find_nearest_segment
from contra_db.geometry.segment import compute_segment_distance, project_onto_line
from contra_db.geometry.tracks import Floats
from contra_db.geometry.vector import Vector, compute_chord
from contra_db.jit import CancelFlag, compiled, inline

_MAX_CANDIDATES = 32  # for one anchor
_ADVANCE_COST = 0.01  # per unit of length; among equally consistent alignments, the shortest wins
_OFFSET, _COST, _EXTRA_LENGTH = range(3)  # the rows of a state table; the last two repeat for each direction


class Anchor(NamedTuple):
    """A point of a track that is on the route, and the part of the track since the previous anchor."""

    point: Vector
    travelled: float
    excursion_length: float  # NaN unless that part is an excursion
    has_gap: bool


@inline
def allocate_states() -> Floats:
    """Return the scratch space of `align_anchors`: two state tables with one column per candidate."""
    return np.empty((2, 5, _MAX_CANDIDATES))


@inline
def _compute_offset(point: Vector, route: Polyline, index: int) -> float:
    """Return the distance along `route` of the point of its segment `index` that is nearest to `point`."""
    segment = route.segments[index]
    return route.lengths[index] + min(max(project_onto_line(point, segment), 0.0), segment.length)


@inline
def _compute_period(route: Polyline, radius: float) -> float:
    """Return the length of a lap if the route's ends are within `radius` of each other, and otherwise 0."""
    end_gap = compute_chord(route.segments[0].start, route.segments[-1].end)
    return route.lengths[-1] + end_gap if end_gap <= min(radius, route.lengths[-1] / 4) else 0.0


@inline
def _write_candidates(point: Vector, route: Polyline, radius: float, states: Floats, table: int) -> int:
    """Write the nearest offset of each connected part of `route` within `radius`, and return their count."""
    segments, _, (boxes, levels) = route
    count, index, previous, min_distance = 0, -1, -2, math.inf
    while True:
        index = find_next_leaf(boxes, levels, intersects_ball, (point, radius), index + 1, len(segments))
        if index >= len(segments):
            return count
        distance = compute_segment_distance(point, segments[index])
        if distance <= radius:
            if index != previous + 1 or compute_chord(point, segments[index].start) > radius:
                if count == _MAX_CANDIDATES:
                    return count
                count, min_distance = count + 1, math.inf
            if distance < min_distance:
                min_distance = distance
                states[table, _OFFSET, count - 1] = _compute_offset(point, route, index)
            previous = index


@inline
def _compute_transition_cost(advance: float, travelled: float) -> float:
    return max(-advance, advance - travelled, 0.0) + _ADVANCE_COST * abs(advance)


@compiled
def align_anchors(
    cancel: CancelFlag, anchors: list[Anchor], route: Polyline, radius: float, states: Floats
) -> tuple[float, bool]:
    """Return the length that a track's excursions add, and whether it runs against `route`.

    Every anchor is within `radius` of the route. A smaller net movement than that has no direction.
    """
    period, table, old_count = _compute_period(route, radius), 0, 0
    forward = backward = (0.0, 0.0)  # the least cost, and the extra length of that alignment
    for point, travelled, excursion_length, has_gap in anchors:
        if cancel[0]:
            break
        table = 1 - table
        count = _write_candidates(point, route, radius, states, table)
        for row in (0, 2):  # forwards, then backwards
            best = math.inf, 0.0
            for new in range(count):
                cost, extra_length = math.inf if old_count else 0.0, 0.0
                for old in range(old_count):
                    advance = (states[table, _OFFSET, new] - states[1 - table, _OFFSET, old]) * (1 - row)
                    transition_cost = _compute_transition_cost(advance, travelled)
                    wrapped = advance - math.copysign(period, advance)
                    if _compute_transition_cost(wrapped, travelled) < transition_cost:
                        advance, transition_cost = wrapped, _compute_transition_cost(wrapped, travelled)
                    if states[1 - table, _COST + row, old] + transition_cost < cost:
                        cost = states[1 - table, _COST + row, old] + transition_cost
                        extra_length = states[1 - table, _EXTRA_LENGTH + row, old]
                        added = excursion_length - advance  # a negative advance is travelled again
                        if added > 0 or (added < 0 and not has_gap):  # with a gap, it is only a lower bound
                            extra_length += added
                states[table, _COST + row, new], states[table, _EXTRA_LENGTH + row, new] = cost, extra_length
                if cost < best[0]:
                    best = cost, extra_length
            forward, backward = (forward, best) if row else (best, backward)
        old_count = count
    is_reversed = backward[0] + radius < forward[0]
    return backward[1] if is_reversed else forward[1], is_reversed


@inline
def is_reversed_by_ends(start: Vector, end: Vector, route: Polyline, radius: float) -> bool:
    """Return whether the route's nearest point to `end` is over `radius` before its nearest to `start`."""
    nearest: Any = np.int64(0)  # with a literal, numba would compile `find_nearest_segment` twice
    advance, period = 0.0, _compute_period(route, radius)
    for point in (start, end):
        _, nearest = find_nearest_segment(point, route, nearest, 0.0)
        advance = _compute_offset(point, route, nearest) - advance
    if 0 < period < 2 * abs(advance):
        advance -= math.copysign(period, advance)
    return advance < -radius
