"""An in-memory index with a box per track and a box per group of eight steps, and the searches on it."""

from typing import NamedTuple, Self

import numpy as np

from contra_db.concurrency import run_parallel
from contra_db.geometry.ball_tree import build_indexed_line
from contra_db.geometry.bvh import (
    EMPTY_BOX,
    Box,
    Boxes,
    expand_box,
    include_point,
    intersects_box,
    read_box,
    write_box,
)
from contra_db.geometry.coordinates import get_fix, get_point
from contra_db.geometry.free_space import QueryLine, SearchWindow, append_passes, has_pass, make_pass_matcher
from contra_db.geometry.segment import compute_sagitta_bound
from contra_db.geometry.subtrajectory import Subtrajectories, make_subtrajectory_list, pack_subtrajectories
from contra_db.geometry.tracks import (
    Flags,
    Floats,
    Ints,
    TrackArrays,
    Tracks,
    compute_offsets,
    split_into_chunks,
)
from contra_db.geometry.vector import compute_squared_chord
from contra_db.jit import CancelFlag, as_readonly, call_cancellable, compiled, inline

SAMPLE_COUNT = 64  # the boxes that `find_tracks_near_samples` tests at once, with one bit each
GROUP_SIZE = 8  # steps
_MAX_WAYPOINTS = 6


class SegmentBoxes(NamedTuple):
    track_boxes: Boxes
    group_boxes: Boxes  # in track order
    group_offsets: Ints  # each track's first group


def build_segment_boxes(tracks: Tracks) -> SegmentBoxes:
    offsets, view = compute_offsets(-((1 - tracks.point_counts) // GROUP_SIZE)), tracks.get_view()
    boxes = SegmentBoxes(
        np.empty((len(tracks), 6), np.float32), np.empty((offsets[-1], 6), np.float32), offsets
    )
    run_parallel(
        lambda rows: _fill_boxes(view, rows.start, rows.stop, boxes), split_into_chunks(tracks.offsets)
    )
    return boxes


class IndexedTracks(NamedTuple):
    """The input of one search task: the tracks in `range(start, end)` that are set in `mask`."""

    tracks: TrackArrays
    boxes: SegmentBoxes
    start: int
    end: int
    mask: Flags  # one flag per track; empty to select all

    @classmethod
    def from_rows(
        cls, tracks: TrackArrays, boxes: SegmentBoxes, rows: slice, mask: Flags | None = None
    ) -> Self:
        return cls(
            tracks, boxes, rows.start, rows.stop, as_readonly(np.empty(0, bool) if mask is None else mask)
        )


@compiled
def _fill_boxes(tracks: TrackArrays, start: int, end: int, boxes: SegmentBoxes) -> None:
    xy, offsets, planar = tracks.xy, tracks.offsets, tracks.planar
    for track in range(start, end):
        first, track_box = offsets[track], EMPTY_BOX
        point = get_fix(xy, first, planar)
        for group in range(boxes.group_offsets[track], boxes.group_offsets[track + 1]):
            box = point, point
            for fix in range(first + 1, min(first + GROUP_SIZE + 1, offsets[track + 1])):
                point = get_fix(xy, fix, planar)
                box = include_point(box, point)
            box = expand_box(box, compute_sagitta_bound(compute_squared_chord(box[0], box[1]), planar))
            write_box(boxes.group_boxes, group, box)
            first, track_box = first + GROUP_SIZE, include_point(include_point(track_box, box[0]), box[1])
        write_box(boxes.track_boxes, track, track_box)


# Tracks that follow a whole line


@compiled
def make_waypoint_boxes(points: Floats, within: float) -> list[Box]:
    """Return boxes around a few of a line's n x 3 points. Every pass intersects them in order."""
    count, boxes = min(len(points), _MAX_WAYPOINTS), []
    for index in range(count):
        point = get_point(points, index * (len(points) - 1) // (count - 1))
        boxes.append(expand_box((point, point), within))
    return boxes


@compiled
def find_next_window(indexed: IndexedTracks, waypoints: list[Box], start: int) -> SearchWindow:
    """Find the first track from `start` on that intersects `waypoints` in order, or else `indexed.end`."""
    (track_boxes, boxes, group_offsets), offsets, mask = indexed.boxes, indexed.tracks.offsets, indexed.mask
    lows = highs = EMPTY_BOX
    for low, high in waypoints:
        lows, highs = include_point(lows, low), include_point(highs, high)
    inverted_box = lows[1], highs[0]  # a box intersects this one only if it intersects every waypoint
    for track in range(start, indexed.end):
        if not intersects_box(track_boxes, track, inverted_box) or (len(mask) and not mask[track]):
            continue
        first, last = group_offsets[track], group_offsets[track + 1] - 1
        for index in range(len(waypoints) - 1, -1, -1):  # backwards, to the last group where a pass can start
            while last >= first and not intersects_box(boxes, last, waypoints[index]):
                last -= 1
        if last >= first:
            while not intersects_box(boxes, first, waypoints[0]):
                first += 1
            origin = offsets[track] - group_offsets[track] * GROUP_SIZE
            end = min(origin + (last + 1) * GROUP_SIZE, offsets[track + 1] - 1)
            return SearchWindow(track, origin + first * GROUP_SIZE, end)
    return SearchWindow(indexed.end, 0, 0)


def find_passes(
    indexed: IndexedTracks, line: QueryLine, within: float, direction: int = 0
) -> Subtrajectories:
    """Return every pass along `line.directions[direction]`, ordered by track and location."""
    return call_cancellable(_find_passes, indexed, line.directions[direction], within, line.is_short(within))


@compiled
def _find_passes(
    cancel: CancelFlag, indexed: IndexedTracks, points: Floats, within: float, is_short: bool
) -> Subtrajectories:
    matcher = make_pass_matcher(points, indexed.tracks.planar, within, is_short)
    waypoints, passes = make_waypoint_boxes(points, within), make_subtrajectory_list()
    window = find_next_window(indexed, waypoints, indexed.start)
    while window.track < indexed.end and not cancel[0]:
        append_passes(cancel, matcher, indexed.tracks, window, passes)
        window = find_next_window(indexed, waypoints, window.track + 1)
    return pack_subtrajectories(passes)


def count_passing_tracks(indexed: IndexedTracks, line: QueryLine, within: float) -> int:
    """Return the number of tracks for which `find_passes` finds a pass."""
    return call_cancellable(_count_passing_tracks, indexed, line.directions[0], within, line.is_short(within))


@compiled
def _count_passing_tracks(
    cancel: CancelFlag, indexed: IndexedTracks, points: Floats, within: float, is_short: bool
) -> int:
    line, waypoints, count = (
        build_indexed_line(points, indexed.tracks.planar),
        make_waypoint_boxes(points, within),
        0,
    )
    window = find_next_window(indexed, waypoints, indexed.start)
    while window.track < indexed.end and not cancel[0]:
        count += has_pass(cancel, indexed.tracks, window, line, within, is_short, True)
        window = find_next_window(indexed, waypoints, window.track + 1)
    return count


# Tracks that follow a part of a line


@inline
def _intersect_samples(boxes: Boxes, index: int, samples: Boxes) -> int:
    """Return a bit for each box of `samples` that `boxes[index]` intersects."""
    (low, high), bits = read_box(boxes, index), 0
    for bit in range(SAMPLE_COUNT):
        starts_below = (low[0] <= samples[3, bit]) & (low[1] <= samples[4, bit]) & (low[2] <= samples[5, bit])
        ends_above = (
            (high[0] >= samples[0, bit]) & (high[1] >= samples[1, bit]) & (high[2] >= samples[2, bit])
        )
        bits |= int(starts_below & ends_above) << bit
    return bits


@inline
def _has_consecutive_bits(bits: int, count: int) -> bool:
    run_length = 1
    while run_length < count:
        shift = min(run_length, count - run_length)
        bits, run_length = bits & (bits << shift), run_length + shift
    return bits != 0


@compiled
def find_tracks_near_samples(indexed: IndexedTracks, samples: Boxes, run_length: int) -> Ints:
    """Return the tracks that intersect `run_length` consecutive boxes of `samples`.

    `samples` is transposed, 6 x SAMPLE_COUNT, so that the test of one box against all is vectorized.
    """
    (track_boxes, boxes, group_offsets), mask = indexed.boxes, indexed.mask
    tracks, count = np.empty(indexed.end - indexed.start, np.int64), 0
    for track in range(indexed.start, indexed.end):
        if len(mask) and not mask[track]:
            continue
        if _has_consecutive_bits(_intersect_samples(track_boxes, track, samples), run_length):
            bits = 0
            for group in range(group_offsets[track], group_offsets[track + 1]):
                bits |= _intersect_samples(boxes, group, samples)
            tracks[count], count = track, count + _has_consecutive_bits(bits, run_length)
    return tracks[:count]
