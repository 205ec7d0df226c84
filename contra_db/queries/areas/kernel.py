"""Finds the intervals of tracks that lie in areas or on lines.

A location is a fractional number of steps from its track's start. On the sphere a step is a great-circle
arc. Near a boundary it is bisected into pieces that are straight in longitude and latitude within 1 cm.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.bvh import (
    compute_segment_box,
    find_next_overlap,
    intersects_box,
    read_box,
)
from contra_db.geometry.capsule import intersect_capsule
from contra_db.geometry.coordinates import get_fix, to_vector
from contra_db.geometry.gaps import compute_gap_threshold, find_next_gap
from contra_db.geometry.polygon import (
    OUTSIDE,
    UNKNOWN,
    Parts,
    Point,
    clip_piece,
    get_edge,
    make_flat_box,
    overlaps_part,
)
from contra_db.geometry.segment import (
    arc_to_sine,
    compute_surface_distance,
    compute_tolerance,
    interpolate_at_fraction,
    make_segment,
)
from contra_db.geometry.tracks import Floats, Ints, TrackArrays, Tracks, compute_offsets
from contra_db.index.segment_boxes import GROUP_SIZE, IndexedTracks, SegmentBoxes
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline, inline_no_refcount

_RADIANS = math.pi / 180
_MAX_DEVIATION = 0.01  # metres between an arc and the straight piece that replaces it
_MIN_PIECE = 2.0**-36  # of a step
_MAX_BUFFER_PIECE = 10_000.0  # metres; up to this length `intersect_capsule` errs by under 1e-6 of the radius
JOIN_DISTANCE = 1e-9  # steps; closer intervals differ only by rounding
_ROWS_PER_FIX = 4  # the initial capacity for rows; untouched memory costs nothing


class _Buffers(NamedTuple):
    """The output and the working memory of one task."""

    rows: Floats  # n x 6: the track, the area, the start, the end, and the sides before and after
    row_count: Ints  # one element, which exceeds the capacity if `rows` has overflowed
    cursors: Ints  # for each part: the last fix that was tested, the state there, and the part's last row
    intervals: Floats  # for `clip_piece`


class Intervals(NamedTuple):
    """Maximal intervals, ordered by track, start and area."""

    tracks: Ints
    areas: Ints
    starts: Floats
    ends: Floats
    directions: Ints  # for a line: 1 if the track goes from its left to its right, -1 if back, otherwise 0


def find_intervals(indexed: IndexedTracks, parts: Parts, wait_radius: float) -> Intervals:
    """Return the intervals in each area. `wait_radius` is the `within` of the gap rule."""
    offsets, intervals = indexed.tracks.offsets, np.empty((np.diff(parts.edge_offsets).max() + 1, 4))
    capacity = _ROWS_PER_FIX * (offsets[indexed.end] - offsets[indexed.start])
    while True:
        cursors = np.full((len(parts.bounds), 3), -1)
        buffers = _Buffers(np.empty((capacity, 6)), np.zeros(1, np.int64), cursors, intervals)
        call_cancellable(_find_rows, indexed, parts, float(wait_radius), buffers)
        if buffers.row_count[0] <= capacity:
            break
        capacity *= 4
    rows = buffers.rows[: buffers.row_count[0]]
    tracks, areas = rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64)
    rows = _merge_rows(rows, np.lexsort((rows[:, 2], tracks * len(parts.bounds) + areas)))
    tracks, areas, starts, ends, before, after = rows[np.lexsort((rows[:, 2], rows[:, 0]))].T.copy()
    directions = np.sign(before) * (np.sign(before) == -np.sign(after))
    return Intervals(
        tracks.astype(np.int64), areas.astype(np.int64), starts, ends, directions.astype(np.int64)
    )


def locate_points(xy: Floats, parts: Parts, planar: bool) -> tuple[Ints, Ints]:
    """Return the index of the point and of the area for each area that contains one of n x 2 points."""
    no_boxes = np.empty((0, 6), np.float32)  # a track of one fix has none
    boxes = SegmentBoxes(no_boxes, no_boxes, compute_offsets(np.zeros(len(xy), np.int64)))
    tracks = Tracks(xy, np.arange(len(xy) + 1), planar).get_view()
    intervals = find_intervals(IndexedTracks.from_rows(tracks, boxes, slice(0, len(xy))), parts, 0.0)
    return intervals.tracks, intervals.areas


@compiled
def _find_rows(
    cancel: CancelFlag, indexed: IndexedTracks, parts: Parts, wait_radius: float, buffers: _Buffers
) -> None:
    """Write unordered rows, which may overlap. Each group of steps visits only the parts near it."""
    tracks, mask, (track_boxes, group_boxes, group_offsets) = indexed.tracks, indexed.mask, indexed.boxes
    xy, offsets, planar = tracks.xy, tracks.offsets, tracks.planar
    (boxes, levels), part_count = parts.part_tree, len(parts.bounds)
    extent = read_box(boxes, len(boxes) - 1)
    for track in range(indexed.start, indexed.end):
        origin, group_count = offsets[track], group_offsets[track + 1] - group_offsets[track]
        if (group_count and not intersects_box(track_boxes, track, extent)) or (
            len(mask) and not mask[track]
        ):
            continue
        threshold, gap = math.nan, -1
        for group in range(max(group_count, 1)):
            if cancel[0] or buffers.row_count[0] > len(buffers.rows):
                return
            if group_count:
                low, high = read_box(group_boxes, group_offsets[track] + group)
                box = (
                    (low[0] + 0.0, low[1] + 0.0, low[2] + 0.0),
                    (high[0] + 0.0, high[1] + 0.0, high[2] + 0.0),
                )
            else:
                box = get_fix(xy, origin, planar), get_fix(xy, origin, planar)
            first = origin + group * GROUP_SIZE
            last, part, gap_bits = min(first + GROUP_SIZE, offsets[track + 1] - 1), -1, -1
            corners = (xy[first, 0], xy[first, 1]), (xy[first, 0], xy[first, 1])
            while True:
                part = find_next_overlap(boxes, levels, box, part + 1, part_count)
                if part >= part_count:
                    break
                if gap_bits < 0:
                    gap_bits, corners = 0, _compute_corners(xy, first, last)
                    threshold = compute_gap_threshold(tracks, track) if gap < 0 else threshold
                    while gap < last:
                        gap_bits |= 1 << gap - first if gap >= first else 0
                        gap = find_next_gap(tracks, track, max(gap + 1, first), threshold, wait_radius)
                # Away from the boundary, the whole group is inside or outside.
                is_uniform = not (
                    gap_bits or parts.within or _is_near_edge(parts, part, corners[0], corners[1], planar)
                )
                start, is_after_gap = first, False
                while True:  # a gap contributes its two fixes, and nothing between them
                    is_gap = not is_after_gap and gap_bits >> start - first & 1 == 1
                    end = start if is_gap or is_after_gap else last if is_uniform else min(start + 1, last)
                    _clip_step(xy, planar, parts, part, track, origin, start, end, buffers)
                    if parts.within:
                        _buffer_step(xy, planar, parts, part, track, origin, start, end, buffers)
                    start, is_after_gap = end + is_gap, is_gap
                    if end == last:
                        break


@inline_no_refcount
def _compute_corners(xy: Floats, first: int, last: int) -> tuple[Point, Point]:
    low = high = xy[first, 0], xy[first, 1]
    for fix in range(first + 1, last + 1):
        low = min(low[0], xy[fix, 0]), min(low[1], xy[fix, 1])
        high = max(high[0], xy[fix, 0]), max(high[1], xy[fix, 1])
    return low, high


@inline_no_refcount
def _find_turns(bounds: Floats, part: int, p: Point, q: Point, planar: bool) -> tuple[int, int]:
    """Return the range of multiples of 360 degrees by which a piece can be shifted onto a part."""
    if planar:
        return 0, 1
    first = math.ceil((bounds[part, 0] - max(p[0], q[0])) * (1 / 360) - 1e-12)
    return first, math.floor((bounds[part, 2] - min(p[0], q[0])) * (1 / 360) + 1e-12) + 1


@inline_no_refcount
def _is_near_edge(parts: Parts, part: int, p: Point, q: Point, planar: bool) -> bool:
    """Return whether a step with both ends in the box from `p` to `q` may touch the boundary of a part."""
    width = 0.0 if planar else abs(q[0] - p[0])
    if width >= 180:
        return True
    (boxes, levels), first, end = parts.edge_tree, parts.edge_offsets[part], parts.edge_offsets[part + 1]
    bulge = width * width * (_RADIANS / 6)  # an upper bound of how far an arc leaves the box, in degrees
    first_turn, end_turn = _find_turns(parts.bounds, part, p, q, planar)
    for turn in range(first_turn, end_turn):
        box = make_flat_box((p[0] + 360 * turn, p[1]), (q[0] + 360 * turn, q[1]), bulge)
        if overlaps_part(parts, part, box) and find_next_overlap(boxes, levels, box, first, end) < end:
            return True
    return False


@inline
def _compute_deviation(p: Point, q: Point) -> float:
    """Return about the most metres by which the arc from `p` to `q` leaves the straight line in degrees."""
    lon_span, lat_span = abs(q[0] - p[0]) * _RADIANS, abs(q[1] - p[1]) * _RADIANS
    sine = min(max(abs(p[1]), abs(q[1])) * _RADIANS, 1.0)
    cosine = min((90 - min(abs(p[1]), abs(q[1]))) * _RADIANS, 1.0)
    return EARTH_RADIUS / 8 * sine * lon_span * (2 * lat_span + cosine * lon_span)


@compiled
def _interpolate_degrees(a: Point, b: Point, fraction: float) -> Point:
    x, y, z = interpolate_at_fraction(
        to_vector(a[0], a[1], False), to_vector(b[0], b[1], False), fraction, False
    )
    return math.atan2(y, x) / _RADIANS, math.atan2(z, math.hypot(x, y)) / _RADIANS


@inline_no_refcount
def _clip_step(
    xy: Floats,
    planar: bool,
    parts: Parts,
    part: int,
    track: int,
    origin: int,
    start: int,
    end: int,
    buffers: _Buffers,
) -> None:
    """Add the intervals in or on a part of the step from fix `start` to fix `end`."""
    a, b = (xy[start, 0], xy[start, 1]), (xy[end, 0], xy[end, 1])
    cursors, scratch = buffers.cursors, buffers.intervals
    state = cursors[part, 1] if cursors[part, 0] == start else UNKNOWN
    p, fraction, size = a, 0.0, 1.0
    while fraction < 1:
        next_point = b if fraction + size == 1 else _interpolate_degrees(a, b, fraction + size)
        q = next_point
        if not planar:
            if abs(q[0] - p[0]) > 180:
                q = q[0] - math.copysign(360, q[0] - p[0]), q[1]
            is_curved = size > _MIN_PIECE and _compute_deviation(p, q) > _MAX_DEVIATION
            if is_curved and _is_near_edge(parts, part, p, q, planar):
                size /= 2
                continue
        first_turn, end_turn = _find_turns(parts.bounds, part, p, q, planar)
        state = state if end_turn > first_turn else OUTSIDE
        for turn in range(first_turn, end_turn):
            shifted = (p[0] + 360 * turn, p[1]), (q[0] + 360 * turn, q[1])
            is_only_turn = end_turn == first_turn + 1
            count, state = clip_piece(
                parts, part, shifted[0], shifted[1], state if is_only_turn else UNKNOWN, scratch
            )
            state = state if is_only_turn else UNKNOWN
            for row in range(count):
                low = start - origin + (end - start) * (fraction + size * scratch[row, 0])
                high = start - origin + (end - start) * (fraction + size * scratch[row, 1])
                _add_row(parts, part, track, (low, high), (scratch[row, 2], scratch[row, 3]), buffers)
        p, fraction = next_point, fraction + size
        size *= 2 if fraction < 1 and fraction % (2 * size) == 0 else 1
    cursors[part, 0], cursors[part, 1] = end, state


@inline_no_refcount
def _buffer_step(
    xy: Floats,
    planar: bool,
    parts: Parts,
    part: int,
    track: int,
    origin: int,
    start: int,
    end: int,
    buffers: _Buffers,
) -> None:
    """Add the intervals of a step that are at most `parts.within` from an edge of a part."""
    (boxes, levels), edge_end = parts.buffer_tree, parts.edge_offsets[part + 1]
    a, b = get_fix(xy, start, planar), get_fix(xy, end, planar)
    sine, q = arc_to_sine(parts.within + compute_tolerance(parts.within, a), planar), a
    piece_count = 1 if planar else int(compute_surface_distance(a, b, planar) / _MAX_BUFFER_PIECE) + 1
    for piece in range(piece_count):
        p, q = q, interpolate_at_fraction(a, b, (piece + 1) / piece_count, planar)
        box, index = compute_segment_box(p, q, planar, 0.0), parts.edge_offsets[part] - 1
        segment = make_segment(p, q, planar)
        while True:
            index = find_next_overlap(boxes, levels, box, index + 1, edge_end)
            if index >= edge_end:
                break
            c, d = get_edge(parts.edges, index)
            edge = make_segment(to_vector(c[0], c[1], planar), to_vector(d[0], d[1], planar), planar)
            low, high = intersect_capsule(segment, edge, sine)
            if low <= high:
                low, high = (low / segment.length, high / segment.length) if segment.length else (0.0, 1.0)
                first = start - origin + (end - start) * (piece + low) / piece_count
                last = start - origin + (end - start) * (piece + high) / piece_count
                _add_row(parts, part, track, (first, last), (0.0, 0.0), buffers)
                if high - low == 1:
                    break


@inline_no_refcount
def _add_row(
    parts: Parts,
    part: int,
    track: int,
    interval: tuple[float, float],
    sides: tuple[float, float],
    buffers: _Buffers,
) -> None:
    """Append a row, or extend the last row of the part if `interval` overlaps it."""
    (low, high), rows, index = interval, buffers.rows, buffers.cursors[part, 2]
    is_same_track = index >= 0 and rows[index, 0] == track
    if (
        is_same_track
        and (parts.is_polygon[part] or parts.within)
        and low <= rows[index, 3]
        and high >= rows[index, 2]
    ):
        rows[index, 2], rows[index, 3] = min(low, rows[index, 2]), max(high, rows[index, 3])
        return
    index = buffers.row_count[0]
    buffers.row_count[0] = index + 1
    if index < len(rows):
        buffers.cursors[part, 2] = index
        rows[index, 0], rows[index, 1], rows[index, 2], rows[index, 3] = (
            track,
            parts.area_indices[part],
            low,
            high,
        )
        rows[index, 4], rows[index, 5] = sides


@compiled
def _merge_rows(rows: Floats, order: Ints) -> Floats:
    """Join the overlapping rows of each track and area. `order` sorts them by those two and by start."""
    merged, last = np.empty_like(rows), -1
    for row in order:
        is_same = last >= 0 and merged[last, 0] == rows[row, 0] and merged[last, 1] == rows[row, 1]
        if is_same and rows[row, 2] <= merged[last, 3] + JOIN_DISTANCE:
            merged[last, 3] = max(merged[last, 3], rows[row, 3])
            merged[last, 4], merged[last, 5] = (
                merged[last, 4] or rows[row, 4],
                rows[row, 5] or merged[last, 5],
            )
        else:
            last += 1
            for column in range(6):
                merged[last, column] = rows[row, column]
    return merged[: last + 1]


@compiled
def compute_lengths(tracks: TrackArrays, rows: Ints, starts: Floats, ends: Floats) -> Floats:
    """Return the length of track `rows[i]` from `starts[i]` to `ends[i]`."""
    xy, planar, lengths = tracks.xy, tracks.planar, np.empty(len(rows))
    for index, row in enumerate(rows):
        origin, start, end, length = tracks.offsets[row], starts[index], ends[index], 0.0
        q = get_fix(xy, origin + int(start), planar)
        for step in range(int(start), math.ceil(end)):
            p, q = q, get_fix(xy, origin + step + 1, planar)
            length += compute_surface_distance(p, q, planar) * (min(end, step + 1) - max(start, step))
        lengths[index] = length
    return lengths
