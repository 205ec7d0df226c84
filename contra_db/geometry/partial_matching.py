"""Partial matching in the free-space diagram: the longest parts of a line that a track follows.

A path is as in `geometry.free_space`, but may also start and end anywhere on the line. One sweep along a
track moves all paths through the cells. Where paths meet, the one that started earliest on the line
continues. So each cell edge has a few arrivals, and the further along the edge an arrival is, the earlier
its path started. In the diagram, the track runs to the right and the line upwards.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.ball_tree import (
    MIN_SKIP,
    IndexedLine,
    build_indexed_line,
    compute_inner_chord,
    skip_inner_segments,
)
from contra_db.geometry.bvh import (
    EMPTY_BOX,
    Box,
    Boxes,
    compute_segment_box,
    find_next_leaf,
    read_box,
    write_box,
)
from contra_db.geometry.coordinates import get_fix, set_point
from contra_db.geometry.free_space import compute_gate_excess
from contra_db.geometry.gaps import compute_gap_threshold, find_next_gap
from contra_db.geometry.path_table import (
    PATH_RECORD,
    Path,
    Records,
    compact_paths,
    extend_path,
    pop_longest_path,
    select_earlier_path,
    start_path,
)
from contra_db.geometry.polyline import (
    Polyline,
    build_polyline,
    compute_line_tolerance,
    find_segment,
    interpolate_polyline,
    make_segments,
)
from contra_db.geometry.segment import (
    Interval,
    Segment,
    arc_to_sine,
    interpolate_at_distance,
    intersect_ball,
    make_segment,
    project_onto_line,
)
from contra_db.geometry.subtrajectory import (
    Subtrajectories,
    Subtrajectory,
    TrackLocation,
    interpolate_location,
    make_location,
    make_subtrajectory_list,
    pack_subtrajectories,
)
from contra_db.geometry.tracks import Flags, Floats, Ints, TrackArrays
from contra_db.geometry.vector import Vector, compute_chord, compute_squared_chord, dot, subtract_vectors
from contra_db.jit import CancelFlag, compiled, inline, inline_no_refcount


class OverlapQuery(NamedTuple):
    points: Floats  # n x 3
    is_gap: Flags  # for each segment
    within: float
    min_length: float


# `path` reaches an edge of a cell of `segment`, from `offset` on. With an offset of 0, it may be the only
# path on the same edge of each cell up to the segment `last`.
_ARRIVAL = np.dtype([("segment", "i8"), ("last", "i8"), ("offset", "f8"), ("path", "i8")])


class _Edge(NamedTuple):
    """The arrivals on a cell edge, as a range of rows of the arrival table."""

    start: int
    end: int


class _Matcher(NamedTuple):
    """The line, and the scratch tables of a sweep."""

    line: IndexedLine
    reversed_segments: list[Segment]
    radius: float  # `within`, plus `tolerance`
    tolerance: float
    min_length: float
    paths: Records
    arrivals: Records  # four buffers: two alternate for left and right edges, and two for bottom and top


@compiled
def sample_line(points: Floats, planar: bool, count: int) -> tuple[Floats, float]:
    """Return `count` evenly spaced points of a line, and its length."""
    line, samples = build_polyline(points, planar), np.empty((count, 3))
    for index in range(count):
        set_point(samples, index, interpolate_polyline(line, line.lengths[-1] * index / (count - 1)))
    return samples, line.lengths[-1]


@inline
def _find_side_contact(segment: Segment, step: Segment, sine: float) -> tuple[float, float]:
    """Return the offsets on `segment` and `step` at which `segment` enters the strip beside `step`.

    The first is infinite if it never does. On the sphere it solves a quadratic in the half-angle tangent.
    """
    cross_track = dot(subtract_vectors(segment.start, step.start), step.normal)
    approach = -dot(segment.tangent, step.normal)
    cross_track, approach = (cross_track, approach) if cross_track > 0 else (-cross_track, -approach)
    if cross_track <= sine:
        return math.inf, 0.0
    curvature_term = 0.0 if segment.planar else (cross_track - sine) * (cross_track + sine) / EARTH_RADIUS**2
    offset = 2 * (cross_track - sine) / (approach + math.sqrt(approach**2 + curvature_term))
    if not segment.planar and offset > 1e-4 * EARTH_RADIUS:
        offset = 2 * EARTH_RADIUS * math.atan(offset / (2 * EARTH_RADIUS))
    if not 0 <= offset <= segment.length:
        return math.inf, 0.0
    step_offset = project_onto_line(interpolate_at_distance(segment, offset), step)
    return offset if 0 <= step_offset <= step.length else math.inf, step_offset


@inline
def _find_first_contact(segment: Segment, step: Segment, sine: float) -> tuple[float, float]:
    """Return the first offset of `segment` within the radius of `step`, or infinity; and that of `step`."""
    low, high = intersect_ball(segment.start, step, sine)
    if low <= high:
        return 0.0, low
    contact = _find_side_contact(segment, step, sine)
    if contact[0] == math.inf:
        for end, step_offset in ((step.start, 0.0), (step.end, step.length)):
            low, high = intersect_ball(end, segment, sine)
            if low <= high and low < contact[0]:
                contact = low, step_offset
    return contact


@inline
def _write_arrival(arrival: Any, segment: int, offset: float, path: int) -> None:
    arrival.segment, arrival.last, arrival.offset, arrival.path = segment, segment, offset, path


@inline
def _cross_cell(
    paths: Records,
    arrivals: Records,
    opposite: _Edge,
    adjacent: int,
    free: Interval,
    segment: int,
    start: int,
) -> _Edge:
    """Write the arrivals on the `free` interval of an exit edge, from the row `start` on.

    The path `adjacent` reaches all of `free`, but paths from the `opposite` edge cannot move backwards.
    """
    offset, path, end = free[0], adjacent, start
    for row in range(opposite.start, opposite.end):
        arrival = arrivals[row]
        if arrival.offset <= free[1] and select_earlier_path(paths, path, arrival.path) != path:
            if path >= 0 and arrival.offset > offset:
                _write_arrival(arrivals[end], segment, offset, path)
                end += 1
            offset, path = max(offset, arrival.offset), arrival.path
    _write_arrival(arrivals[end], segment, offset, path)
    return _Edge(start, end + (path >= 0))


@inline_no_refcount
def _merge_arrivals(arrivals: Records, edge: _Edge, base: int) -> _Edge:
    """Merge a right `edge` into the row before it, if one path has all of both. `base` is the first row."""
    if edge.end - edge.start == 1 and edge.start > base:
        before, arrival = arrivals[edge.start - 1], arrivals[edge.start]
        is_adjacent = before.last == arrival.segment - 1 and before.offset == arrival.offset == 0
        if is_adjacent and before.path == arrival.path:
            before.last = arrival.segment
            return _Edge(edge.start - 1, edge.start)
    return edge


@inline_no_refcount
def _is_near_box(boxes: Boxes, index: int, query: tuple[Box, float]) -> bool:
    """Return whether `boxes[index]` is within a distance of a box. `query` holds that box and distance."""
    ((low, high), radius), (node_low, node_high) = query, read_box(boxes, index)
    dx = max(node_low[0] - high[0], low[0] - node_high[0], 0.0)
    dy = max(node_low[1] - high[1], low[1] - node_high[1], 0.0)
    dz = max(node_low[2] - high[2], low[2] - node_high[2], 0.0)
    return dx * dx + dy * dy + dz * dz <= radius * radius


@compiled
def _sweep_track(cancel: CancelFlag, matcher: _Matcher, xy: Floats, start: int, end: int) -> int:
    """Write the paths between the fixes `start` and `end`. Returns their count, or -1 if a table is full."""
    line, reversed_segments, radius, tolerance, min_length, paths, arrivals = matcher
    (segments, lengths, (boxes, levels)), balls = line
    planar, segment_count, capacity = segments[0].planar, len(segments), len(arrivals) // 4
    point, sine, count, right = get_fix(xy, start, planar), arc_to_sine(radius, planar), 0, _Edge(0, 0)
    inner_chord = compute_inner_chord(radius, tolerance, planar)
    for fix in range(start, end):
        if cancel[0]:
            break
        step_start, point = point, get_fix(xy, fix + 1, planar)
        reach, base = (
            (compute_segment_box(step_start, point, planar, 0.0), radius * (1 + 1e-6)),
            fix % 2 * capacity,
        )
        left, lefts_end, right = _Edge(capacity - base, capacity - base), right.end, _Edge(base, base)
        index = find_next_leaf(boxes, levels, _is_near_box, reach, 0, segment_count)
        if index >= segment_count:
            continue
        if 2 * count > len(paths):
            count = compact_paths(paths, count, arrivals, (left.start, lefts_end), min_length)
            if 4 * count > len(paths):
                return -1
        step, top, previous, top_base = make_segment(step_start, point, planar), _Edge(0, 0), -1, 2 * capacity
        while index < segment_count:
            segment, first = segments[index], left.start
            while first < lefts_end and arrivals[first].last < index:
                first += 1
            left = _Edge(first, first)
            while left.end < lefts_end and arrivals[left.end].segment <= index:
                left = _Edge(first, left.end + 1)
            bottom, top_base = top if previous == index - 1 else _Edge(0, 0), 5 * capacity - top_base
            required = 4 + max(right.end - base + left.end - left.start, bottom.end - bottom.start)
            if count + 2 > len(paths) or required > capacity:
                return -1
            from_left = arrivals[left.end - 1].path if left.end > left.start else -1
            if bottom.start == bottom.end:  # a new path starts at the cell's earliest free point of the line
                offset, step_offset = _find_first_contact(segment, step, sine)
                if offset < (arrivals[left.start].offset if from_left >= 0 else math.inf):
                    bottom = _Edge(5 * capacity - top_base, 5 * capacity - top_base + 1)
                    start_path(paths[count], lengths[index] + offset, make_location(step, fix, step_offset))
                    _write_arrival(arrivals[bottom.start], index, step_offset, count)
                    count += 1
            from_bottom, top = arrivals[bottom.end - 1].path if bottom.end > bottom.start else -1, _Edge(0, 0)
            if max(from_left, from_bottom) >= 0:
                free = intersect_ball(point, segment, sine)
                if free[0] <= free[1]:
                    right = _cross_cell(paths, arrivals, left, from_bottom, free, index, right.end)
                    for row in range(right.start, right.end):
                        location = TrackLocation(fix, 1.0)
                        extend_path(paths[arrivals[row].path], lengths[index] + free[1], location, tolerance)
                    right = _merge_arrivals(arrivals, right, base)
                free = intersect_ball(segment.end, step, sine)
                if free[0] <= free[1]:
                    top = _cross_cell(paths, arrivals, bottom, from_left, free, index, top_base + 1)
                    for row in range(top.start, top.end):
                        location = make_location(step, fix, arrivals[row].offset)
                        extend_path(paths[arrivals[row].path], lengths[index + 1], location, tolerance)
                    if top.start == top.end or arrivals[top.start].offset > free[0]:
                        top = _Edge(top_base, top.end)  # a new path starts on the part that none reaches
                        start_path(paths[count], lengths[index + 1], make_location(step, fix, free[0]))
                        _write_arrival(arrivals[top_base], index, free[0], count)
                        count += 1
                else:  # the furthest reachable point of the line is inside the cell
                    remainder, step_offset = _find_first_contact(reversed_segments[-1 - index], step, sine)
                    path = from_left
                    for row in range(bottom.start, bottom.end):
                        if arrivals[row].offset <= step_offset + tolerance:
                            path = select_earlier_path(paths, path, arrivals[row].path)
                    if path >= 0:
                        location = make_location(step, fix, step_offset)
                        extend_path(paths[path], lengths[index + 1] - remainder, location, tolerance)
            if from_left >= 0 and arrivals[left.start].last - index > MIN_SKIP and top.end - top.start == 1:
                # One path has all edges of the cells that follow, for as long as their right edges are free.
                run, arrival = arrivals[max(right.end - 1, base)], arrivals[top.start]
                if (
                    right.end > base
                    and run.last == index
                    and run.offset == 0
                    and run.path == arrival.path == from_left
                ):
                    last = arrivals[left.start].last
                    index = run.last = (
                        skip_inner_segments(balls, levels, (point, inner_chord), index + 1, last) - 1
                    )
                    arrival.offset = intersect_ball(segments[index].end, step, sine)[0]
            previous, index = (
                index,
                find_next_leaf(boxes, levels, _is_near_box, reach, index + 1, segment_count),
            )
    return count


@compiled
def _find_closest_approach(
    tracks: TrackArrays,
    target: Vector,
    start: TrackLocation,
    end: TrackLocation,
    sine: float,
    min_gain: float,
) -> TrackLocation:
    """Return the location nearest to `target`, from `start` until the track leaves the radius or hits `end`.

    A later location must be nearer by `min_gain`, so the last of ties wins if that is negative.
    """
    xy, planar, nearest, min_distance = tracks.xy, tracks.planar, start, math.inf
    for fix in range(start.fix, end.fix + 1):
        step = make_segment(get_fix(xy, fix, planar), get_fix(xy, fix + 1, planar), planar)
        low = start.fraction * step.length if fix == start.fix else 0.0
        high = end.fraction * step.length if fix == end.fix else step.length
        offset = min(max(project_onto_line(target, step), low), high)
        distance = compute_chord(interpolate_at_distance(step, offset), target)
        if distance < min_distance - min_gain:
            nearest, min_distance = make_location(step, fix, offset), min(min_distance, distance)
        low, high = intersect_ball(target, step, sine)
        if low > high or high < step.length:
            break
    return nearest


@inline
def _compute_extent(line: Polyline, path: Path, start: Vector, end: Vector, limit: float) -> float:
    """Return the greatest chord from `start` or `end` to the path's part of the line. Stops above `limit`."""
    squared_extent = compute_squared_chord(start, end)
    for index in range(
        find_segment(line.lengths, path.line_start), find_segment(line.lengths, path.line_end)
    ):
        if squared_extent > limit**2:
            break
        vertex = line.segments[index].end
        squared_extent = max(
            squared_extent, compute_squared_chord(vertex, start), compute_squared_chord(vertex, end)
        )
    return math.sqrt(squared_extent)


@compiled
def match_tracks(cancel: CancelFlag, query: OverlapQuery, tracks: TrackArrays, rows: Ints) -> Subtrajectories:
    """Return the overlaps of the tracks at `rows`. The score is the fraction of the line's length."""
    xy, planar, within, overlaps = tracks.xy, tracks.planar, query.within, make_subtrajectory_list()
    indexed_line = build_indexed_line(query.points, planar)
    line, reversed_segments = indexed_line.polyline, make_segments(query.points[::-1].copy(), planar)
    for index, is_gap in enumerate(query.is_gap):
        if is_gap:
            write_box(line.tree.boxes, index, EMPTY_BOX)
    tolerance = compute_line_tolerance(line.segments, within)
    sine, short_extent = arc_to_sine(within + 3 * tolerance, planar), 2 * (within + 3 * tolerance)
    min_length = max(
        query.min_length - 2 * tolerance, 1e4 * tolerance
    )  # rounding gives any crossing a length
    paths, arrivals = np.empty(256, PATH_RECORD), np.empty(256, _ARRIVAL)
    for track in rows:
        gap_threshold, first = compute_gap_threshold(tracks, track), tracks.offsets[track]
        while first < tracks.offsets[track + 1] - 1 and not cancel[0]:
            last = find_next_gap(tracks, track, first, gap_threshold, within)
            matcher = _Matcher(
                indexed_line, reversed_segments, within + tolerance, tolerance, min_length, paths, arrivals
            )
            count = _sweep_track(cancel, matcher, xy, first, last)
            if count < 0:
                paths, arrivals = np.empty(4 * len(paths), PATH_RECORD), np.empty(4 * len(arrivals), _ARRIVAL)
                continue
            while count and not cancel[0]:
                path, count = pop_longest_path(paths, count, min_length, 2 * within)
                length, track_end = path.line_end - path.line_start, TrackLocation(last - 1, 1.0)
                if length < min_length:
                    break
                start, end = (
                    interpolate_polyline(line, path.line_start),
                    interpolate_polyline(line, path.line_end),
                )
                entry = _find_closest_approach(tracks, start, path.entry, path.exit, sine, -tolerance)
                exit = _find_closest_approach(tracks, end, path.exit, track_end, sine, tolerance)
                extent = _compute_extent(line, path, start, end, short_extent)
                if extent > short_extent or (  # as for passes, a track must move along a short part
                    compute_squared_chord(start, end) > extent**2 / 4
                    and compute_gate_excess(interpolate_location(xy, planar, entry), start, end) <= 0
                    and compute_gate_excess(interpolate_location(xy, planar, exit), end, start) <= 0
                ):
                    overlaps.append(Subtrajectory(track, entry, exit, length / line.lengths[-1]))
            first = last + 1
    return pack_subtrajectories(overlaps)
