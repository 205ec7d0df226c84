"""The k tracks with the least *threshold*: the least `within` at which a track has a pass along a line.

The k-th least threshold so far bounds the search, so the index prunes more tracks as the search proceeds. A
track that has a pass at the bound gets its own threshold by bisection, which starts at an estimate.
Thresholds are quantized to floats with 26 fraction bits, so that they do not depend on the order in which
tracks are visited. A *level* is the integer bit pattern of such a float.
"""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np

from contra_db.geometry.ball_tree import IndexedLine, build_indexed_line
from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.free_space import SearchWindow, has_pass
from contra_db.geometry.polyline import (
    Polyline,
    build_polyline,
    compute_line_tolerance,
    compute_max_vertex_distance,
)
from contra_db.geometry.segment import compute_segment_distance, make_segment
from contra_db.geometry.subtrajectory import (
    Subtrajectories,
    Subtrajectory,
    TrackLocation,
    get_points_between,
    make_subtrajectory_list,
    pack_subtrajectories,
)
from contra_db.geometry.tracks import Floats, TrackArrays
from contra_db.index.segment_boxes import IndexedTracks, find_next_window, make_waypoint_boxes
from contra_db.jit import CancelFlag, compiled, inline

_DROPPED_BITS = 26  # of the 52 in a float's fraction
_MAX_DYNAMIC_SEGMENTS = 200  # the dynamic program of `_estimate_threshold` may visit all for each step


class Limits(NamedTuple):
    k: int
    max_within: float
    short_threshold: float  # the line is short at thresholds above this


@inline
def _quantize_threshold(threshold: float) -> Any:
    """Return the least level at or above `threshold`."""
    return -(-np.float64(threshold).view(np.int64) >> _DROPPED_BITS)


@inline
def _get_threshold(level: int, limits: Limits) -> float:
    return min(float(np.int64(level << _DROPPED_BITS).view(np.float64)), limits.max_within)


@compiled
def _has_pass_at_level(
    cancel: CancelFlag,
    tracks: TrackArrays,
    window: SearchWindow,
    line: IndexedLine,
    limits: Limits,
    level: int,
    is_exact: bool,
) -> bool:
    """Return whether there is a pass at `level` or below.

    A short line has stricter rules, so the greatest threshold at which it is not short is tried too.
    """
    within = _get_threshold(level, limits)
    is_short = within > limits.short_threshold
    if has_pass(cancel, tracks, window, line, within, is_short, is_exact):
        return True
    return is_short and has_pass(cancel, tracks, window, line, limits.short_threshold, not is_short, is_exact)


@compiled
def _estimate_threshold(
    cancel: CancelFlag, tracks: TrackArrays, window: SearchWindow, line: Polyline, bound: float
) -> float:
    """Return the threshold if there were no gaps and paths could reverse inside a cell; usually exact."""
    xy, planar, segments, last = tracks.xy, tracks.planar, line.segments, tracks.offsets[window.track + 1] - 1
    if len(segments) > _MAX_DYNAMIC_SEGMENTS:  # a cheaper lower bound, which is often the threshold itself
        points = get_points_between(
            xy, planar, TrackLocation(window.start, 0.0), TrackLocation(last - 1, 1.0)
        )
        return compute_max_vertex_distance(cancel, segments, build_polyline(points, planar), 0.0)
    costs, min_cost, last_reached = np.full(len(segments), math.inf), math.inf, -1
    point = get_fix(xy, window.start, planar)
    for fix in range(window.start, last):
        if cancel[0]:
            break
        step = make_segment(point, get_fix(xy, fix + 1, planar), planar)
        point, cost, reached = step.end, compute_segment_distance(segments[0].start, step), -1
        for index, segment in enumerate(segments):
            cost = min(cost, costs[index])
            if cost <= min(bound, min_cost):
                costs[index], reached = max(cost, compute_segment_distance(point, segment)), index
                cost = max(cost, compute_segment_distance(segment.end, step))
            elif index > last_reached:
                break
        min_cost, last_reached = min(min_cost, cost), reached
    return min(min_cost, bound)


@compiled
def find_closest_tracks(
    cancel: CancelFlag, indexed: IndexedTracks, points: Floats, limits: Limits, known_thresholds: Floats
) -> Subtrajectories:
    """Return the tracks that may be in the top k, with ties, as empty matches whose score is the threshold.

    `known_thresholds` has up to k thresholds of other tracks, in descending order.
    """
    tracks, line = indexed.tracks, build_indexed_line(points, indexed.tracks.planar)
    heap = [-_quantize_threshold(threshold) for threshold in known_thresholds]  # negated, so a max-heap
    matches, track, bound, waypoints = (
        make_subtrajectory_list(),
        indexed.start,
        -1,
        make_waypoint_boxes(points, 0.0),
    )
    while not cancel[0]:
        new_bound = -heap[0] if len(heap) == limits.k else _quantize_threshold(limits.max_within)
        if new_bound != bound:
            bound, waypoints = new_bound, make_waypoint_boxes(points, _get_threshold(new_bound, limits))
        window = find_next_window(indexed, waypoints, track)
        if window.track == indexed.end:
            break
        track = window.track + 1
        is_exact: Any = np.bool_(False)  # with a literal, numba would compile the sweep twice
        if not _has_pass_at_level(cancel, tracks, window, line, limits, bound, is_exact):
            continue
        estimate = _estimate_threshold(cancel, tracks, window, line.polyline, _get_threshold(bound, limits))
        guess = _quantize_threshold(
            max(estimate - compute_line_tolerance(line.polyline.segments, estimate), 0.0)
        )
        # The inexact test is much faster in a stand, and nearly always has the same threshold.
        low, high, guesses = 0, bound, [bound - 1, guess + 1, guess - 1, guess]
        for is_exact in (False, True):
            while low < high:
                level = guesses.pop() if guesses else (low + high) // 2
                if low <= level < high:
                    is_match = _has_pass_at_level(cancel, tracks, window, line, limits, level, is_exact)
                    low, high = (low, level) if is_match else (level + 1, high)
            high, guesses = bound + 1, [bound, low]
        if low > bound:
            continue
        location = TrackLocation(window.start, 0.0)
        matches.append(Subtrajectory(window.track, location, location, _get_threshold(low, limits)))
        heapq.heappush(heap, -low)
        if len(heap) > limits.k:
            heapq.heappop(heap)
    return pack_subtrajectories(matches)
