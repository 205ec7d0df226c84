"""Moving along tracks in fixed strides: one track to vote for its stretches, or many to trace their centre.

A stride ends where the track first leaves a circle, so neither jitter nor the sampling rate affects it.
Distances are chords. `is_break` is from `find_breaks`.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import get_fix, set_point
from contra_db.geometry.segment import interpolate_at_distance, intersect_ball, make_segment
from contra_db.geometry.subtrajectory import TrackLocation, TrackLocations, interpolate_location
from contra_db.geometry.tracks import Flags, Floats, Ints, TrackArrays
from contra_db.geometry.vector import (
    Vector,
    add_scaled_vector,
    compute_chord,
    compute_squared_chord,
    dot,
    scale_vector,
)
from contra_db.jit import CancelFlag, compiled, inline

MIN_EXTENT_STRIDES = 2.5  # a stretch that stays nearer to its start is drift
_CELL_STRIDES = 3  # stretches share a key if their starts, middles and ends share grid cells of this size
_HASH_MULTIPLIER = -0x61C8864680B583EB  # 2^64 divided by the golden ratio

# A slot of the vote table: its key, its votes, the track that voted last, and the start of one stretch.
SLOT = np.dtype([("key", "i4"), ("votes", "i4"), ("voter", "i4"), ("fraction", "f4"), ("fix", "i8")])


class _TrackCursor(NamedTuple):
    """A location on a track: a fraction of the step from `fix` to the next fix in the cursor's direction."""

    fix: int  # -1 once the cursor has reached a break
    fraction: float
    point: Vector


@inline
def _advance_cursor(
    xy: Floats,
    is_break: Flags,
    planar: bool,
    cursor: _TrackCursor,
    direction: int,
    center: Vector,
    radius: float,
) -> _TrackCursor:
    """Move to the boundary of a circle that contains the cursor. `direction` is 1, or -1 for backwards."""
    fix, fraction, _ = cursor
    while not is_break[min(fix, fix + direction)]:
        end = get_fix(xy, fix + direction, planar)
        if compute_squared_chord(center, end) >= radius * radius:
            step = make_segment(get_fix(xy, fix, planar), end, planar)
            sine = radius if planar else radius * math.sqrt(max(1 - (radius / (2 * EARTH_RADIUS)) ** 2, 0.0))
            min_offset = fraction * step.length + 1e-6 * radius  # guarantees progress despite rounding
            offset = min(max(intersect_ball(center, step, sine)[1], min_offset), step.length)
            if offset < step.length:
                return _TrackCursor(fix, offset / step.length, interpolate_at_distance(step, offset))
            return _TrackCursor(fix + direction, 0.0, end)
        fix, fraction = fix + direction, 0.0
    return _TrackCursor(-1, 0.0, center)


@compiled
def compute_total_length(tracks: TrackArrays, is_break: Flags, rows: Ints) -> float:
    """Return the total length of the tracks at `rows`, without their gaps."""
    xy, offsets, planar, total = tracks.xy, tracks.offsets, tracks.planar, 0.0
    for track in rows:
        start = get_fix(xy, offsets[track], planar)
        for fix in range(offsets[track], offsets[track + 1] - 1):
            end = get_fix(xy, fix + 1, planar)
            total, start = total + (0.0 if is_break[fix] else compute_chord(start, end)), end
    return total


@inline
def _hash_cell(key: int, point: Vector, cell_size: float) -> int:
    for coordinate in point:
        cell = math.floor(coordinate / cell_size + 0.37)  # shifted, so that no border is at a round number
        key = (key ^ (key >> 32) ^ cell) * _HASH_MULTIPLIER
    return key


@compiled
def cast_votes(
    cancel: CancelFlag,
    tracks: TrackArrays,
    is_break: Flags,
    rows: Ints,
    stride: float,
    count: int,
    table: np.ndarray,
) -> None:
    """Let each track at `rows` vote once for each of its stretches of `count` strides.

    A vote for a key other than the slot's removes one vote (Boyer and Moore's majority vote), so frequent
    stretches keep their slots however many rare ones there are. The size of `table` is a power of two.
    """
    xy, offsets, planar, cell_size, size = (
        tracks.xy,
        tracks.offsets,
        tracks.planar,
        _CELL_STRIDES * stride,
        count + 1,
    )
    ring_buffer = [_TrackCursor(0, 0.0, (0.0, 0.0, 0.0))] * size
    for track in rows:
        for first in range(offsets[track], offsets[track + 1]):
            if first > offsets[track] and not is_break[first - 1]:
                continue
            cursor, index = _TrackCursor(first, 0.0, get_fix(xy, first, planar)), 0
            while cursor.fix >= 0 and not cancel[0]:
                ring_buffer[index % size] = cursor
                start, end = ring_buffer[(index + 1) % size], cursor.point
                middle = ring_buffer[(index + size // 2 + 1) % size].point
                extent = max(
                    compute_squared_chord(start.point, middle), compute_squared_chord(start.point, end)
                )
                if index >= count and extent > (MIN_EXTENT_STRIDES * stride) ** 2:
                    key = _hash_cell(
                        _hash_cell(_hash_cell(0, start.point, cell_size), middle, cell_size), end, cell_size
                    )
                    slot, fingerprint = table[(key >> 36) & (len(table) - 1)], np.int32(key >> 4)
                    if slot.votes == 0:
                        slot.key, slot.votes, slot.voter = fingerprint, 1, track
                        slot.fix, slot.fraction = start.fix, start.fraction
                    elif slot.key != fingerprint:
                        slot.votes -= 1
                    elif slot.voter != track:
                        slot.votes, slot.voter = slot.votes + 1, track
                cursor, index = _advance_cursor(xy, is_break, planar, cursor, 1, end, stride), index + 1


@inline
def _compute_centroid(cursors: list[_TrackCursor], planar: bool) -> Vector:
    total = 0.0, 0.0, 0.0
    for cursor in cursors:
        total = add_scaled_vector(total, cursor.point, 1.0)
    return scale_vector(total, 1 / len(cursors) if planar else EARTH_RADIUS / math.sqrt(dot(total, total)))


@compiled
def trace_centerline(
    cancel: CancelFlag,
    tracks: TrackArrays,
    is_break: Flags,
    starts: TrackLocations,
    direction: int,
    stride: float,
    within: float,
    length: float,
    min_count: int,
) -> Floats:
    """Return the n x 3 centre line of several tracks, from one location on each.

    A track is dropped where it ends or is further than `within` from the centre. The line ends once it has
    `length`, or before fewer than `min_count` tracks remain.
    """
    xy, planar, cursors = tracks.xy, tracks.planar, []
    for index, fix in enumerate(starts.fixes):
        fraction = starts.fractions[index]
        point = interpolate_location(xy, planar, TrackLocation(fix, fraction))
        cursors.append(
            _TrackCursor(fix, fraction, point)
            if direction > 0
            else _TrackCursor(fix + 1, 1 - fraction, point)
        )
    line = [_compute_centroid(cursors, planar)]
    while length > 0 and not cancel[0]:
        center, advanced = line[-1], cursors[:0]
        for cursor in cursors:
            # This radius takes each cursor one stride past the centre, wherever it is relative to it.
            radius = math.sqrt(compute_squared_chord(center, cursor.point) + stride * stride)
            next_cursor = _advance_cursor(xy, is_break, planar, cursor, direction, center, radius)
            if next_cursor.fix >= 0:
                advanced.append(next_cursor)
        if len(advanced) < min_count:
            break
        centroid = _compute_centroid(advanced, planar)
        cursors = [
            cursor for cursor in advanced if compute_squared_chord(centroid, cursor.point) <= within * within
        ]
        if len(cursors) < min_count:
            break
        line.append(_compute_centroid(cursors, planar))
        length -= compute_chord(center, line[-1])
    points = np.empty((len(line), 3))
    for index, point in enumerate(line):
        set_point(points, index, point)
    return points
