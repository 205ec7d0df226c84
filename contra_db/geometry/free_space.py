"""Passes: the parts of a track whose continuous Fréchet distance to a line is at most `within`.

A *path* moves forwards along both the track and the line, with its two points at most `within` apart: it is
a monotone path in the free-space diagram of Alt and Godau (1995). It covers the whole line, but may start and
end anywhere on the track. Many paths make the same pass, so three sweeps find its ends: forwards until any
path completes the line, backwards from there to the location nearest to the line's start, and forwards again
to the location nearest to its end. A *cell* of the diagram pairs a step of the track with a line segment.

Where both stand still, the diagram has a large block that is nearly all free. A sweep skips the free cells
with a ball tree. If noise breaks the block into many ranges, it follows only a few. Treating the rest as
free bounds the paths from above, and ignoring it bounds them from below. If both agree, the result is exact.

A line is *short* if a stationary object could match it. A pass of a short line must also move along it.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.ball_tree import (
    MIN_SKIP,
    IndexedLine,
    build_indexed_line,
    compute_inner_chord,
    skip_inner_segments,
)
from contra_db.geometry.coordinates import get_fix, to_cartesian
from contra_db.geometry.gaps import compute_gap_threshold, find_next_gap
from contra_db.geometry.polyline import (
    Polyline,
    build_polyline,
    compute_hausdorff,
    compute_line_tolerance,
    validate_line,
)
from contra_db.geometry.segment import (
    EMPTY_INTERVAL,
    Interval,
    Segment,
    arc_to_sine,
    interpolate_at_distance,
    intersect_ball,
    make_segment,
    project_onto_line,
)
from contra_db.geometry.subtrajectory import Subtrajectory, TrackLocation, get_points_between, make_location
from contra_db.geometry.tracks import Floats, Ints, TrackArrays
from contra_db.geometry.vector import Vector, compute_chord, dot, subtract_vectors
from contra_db.jit import CancelFlag, compiled, inline

_GATE_FRACTION = 0.25  # a pass of a short line starts and ends within this fraction of the line's ends
_ANY_ENTRY = -1.0
_INITIAL_RANGE_LIMIT = 16  # it grows until the two bounds of a sweep agree

# A reachable range of the line: from `offset` along the segment `first`, into the segment `last`.
_RANGE = np.dtype([("first", "i8"), ("offset", "f8"), ("last", "i8")])


class QueryLine(NamedTuple):
    """The line that tracks are matched against."""

    directions: list[Floats]  # its n x 3 points, and optionally the same in reverse
    planar: bool
    extent: float  # the greatest chord from either end to a vertex
    is_loop: bool

    @classmethod
    def from_coordinates(cls, xy: Floats, planar: bool, reverse: bool = False) -> Self:
        points = to_cartesian(validate_line(xy), planar)
        validate_line(points)  # different longitudes are one point at a pole
        from_start, from_end = (np.linalg.norm(points - points[end], axis=1) for end in (0, -1))
        extent = float(max(from_start.max(), from_end.max()))
        directions = [points, points[::-1].copy()] if reverse else [points]
        return cls(directions, planar, extent, bool(from_start[-1] < extent / 2))

    def is_short(self, within: float) -> bool:
        return self.extent <= 2 * within

    def is_short_loop(self, within: float) -> bool:
        """Return whether a track could match the line without going round it, so passes are undefined."""
        return self.is_loop and self.is_short(within)


class SearchWindow(NamedTuple):
    """The steps of a track on which a pass may start: those that leave the fixes in `range(start, end)`."""

    track: int
    start: int
    end: int


class PreparedPolyline(NamedTuple):
    """One direction of a line, with a distance threshold and the scratch space of a sweep."""

    segments: list[Segment]
    balls: Floats
    levels: Ints
    ranges: NDArray[Any]  # two buffers of `_RANGE`, which a sweep uses alternately
    radius_sine: float  # the threshold, as `intersect_ball` takes it
    inner_chord: float  # slightly less than the threshold, as a chord
    tolerance: float  # distances that differ by less than this are equal
    is_short: bool


class _Arrivals(NamedTuple):
    """The steps on which paths completed the line. A step is identified by the fix where a sweep enters."""

    first: int  # -1 if there is none
    last: int
    nearest: TrackLocation  # the arrival that is nearest to the line's end


class _Diagonal(NamedTuple):
    """The opposite corners of a block of cells, each as a fix and a segment."""

    start_fix: int
    start_segment: int
    end_fix: int
    end_segment: int


@compiled
def prepare_polyline(line: IndexedLine, within: float, tolerance: float, is_short: bool) -> PreparedPolyline:
    (segments, _, tree), balls = line
    planar, ranges = segments[0].planar, np.empty(2 * len(segments), _RANGE)
    sine, chord = arc_to_sine(within, planar), compute_inner_chord(within, tolerance, planar)
    return PreparedPolyline(segments, balls, tree.levels, ranges, sine, chord, tolerance, is_short)


@inline
def compute_gate_excess(point: Vector, near: Vector, far: Vector) -> float:
    """Return a positive value if `point` projects more than a quarter of the way from `near` to `far`."""
    axis = subtract_vectors(far, near)
    return dot(subtract_vectors(point, near), axis) - _GATE_FRACTION * dot(axis, axis)


@compiled
def _clip_to_gate(step: Segment, low: float, high: float, near: Vector, far: Vector) -> Interval:
    """Clip an interval of `step` to the part that lies towards the `near` end of a short line."""
    low_excess = compute_gate_excess(interpolate_at_distance(step, low), near, far)
    high_excess = compute_gate_excess(interpolate_at_distance(step, high), near, far)
    if low_excess > 0 and high_excess > 0:
        return EMPTY_INTERVAL
    crossing = low + (high - low) * low_excess / (low_excess - high_excess)
    return crossing if low_excess > 0 else low, crossing if high_excess > 0 else high


@inline
def _find_end_interval(step: Segment, near: Vector, far: Vector, sine: float, is_short: bool) -> Interval:
    """Return the interval of `step` on which a path may be at the `near` end of the line."""
    low, high = intersect_ball(near, step, sine)
    return _clip_to_gate(step, low, high, near, far) if is_short and low <= high else (low, high)


@inline
def _find_exit(free: Interval, opposite_entry: float, adjacent_entry: float) -> float:
    """Return the earliest reachable offset in the `free` interval of a cell's edge, or infinity.

    A path from the opposite edge cannot move backwards; one from the adjacent edge reaches all of `free`.
    """
    earliest = free[0] if adjacent_entry < math.inf else max(free[0], opposite_entry)
    return earliest if earliest <= free[1] else math.inf


@inline
def _advance_paths(
    line: PreparedPolyline, step: Segment, index: int, entry: float, old: int, old_end: int, new: int
) -> tuple[float, int]:
    """Move all paths over one step of the track. One enters the segment `index` at a finite offset `entry`.

    `line.ranges[old:old_end]` is reachable before the step; the ranges after it are written from `new` on.
    Returns the earliest offset of the step that completes the line, and the end of the new ranges.
    """
    segments, balls, levels, ranges, sine, inner_chord, _, _ = line
    new_end = new
    while index < len(segments) and (entry < math.inf or old < old_end):
        first = index = index if entry < math.inf else max(index, ranges[old].first)
        line_entry = math.inf
        if old < old_end and index >= ranges[old].first:
            line_entry, last = ranges[old].offset if index == ranges[old].first else 0.0, ranges[old].last
            if index > ranges[old].first and last - index > MIN_SKIP:
                index = skip_inner_segments(balls, levels, (step.end, inner_chord), index, last)
            old += index == last
        segment = segments[index]
        offset = _find_exit(intersect_ball(step.end, segment, sine), line_entry, entry)
        entry = _find_exit(intersect_ball(segment.end, step, sine), entry, line_entry)
        if offset < math.inf:
            if offset > 0 or new_end == new or ranges[new_end - 1].last < first - 1:
                ranges[new_end].first, ranges[new_end].offset = first, offset
                new_end += 1
            ranges[new_end - 1].last = index
        index += 1
    return entry, new_end


@inline
def _sweep_with_limit(
    cancel: CancelFlag,
    line: PreparedPolyline,
    xy: Floats,
    start: int,
    end: int,
    entry: float,
    entry_end: int,
    last_arrival: int,
    range_limit: int,
    is_upper_bound: bool,
    guide: _Diagonal,
) -> tuple[_Arrivals, _Diagonal]:
    """Sweep with `range_limit` ranges after each step: those nearest to `guide`, and elsewhere the last.

    For an upper bound, a path enters above the dropped ranges for as long as one could survive in them.
    Returns also the block in which ranges were dropped, which starts at the fix -1 if there is none.
    """
    segments, _, _, ranges, sine, _, tolerance, is_short = line
    line_start, line_end, planar = segments[0].start, segments[-1].end, segments[0].planar
    direction, old, old_end = 1 if end > start else -1, 0, 0
    arrivals, min_distance = _Arrivals(-1, -1, TrackLocation(-1, 0.0)), math.inf
    point, block = get_fix(xy, start, planar), _Diagonal(-1, 0, -1, 0)
    dropped_start = dropped_end = 0  # the segments that may have dropped paths
    for fix in range(start, end, direction):
        has_paths = old < old_end or dropped_start < dropped_end
        if cancel[0] or not (has_paths or fix == start or (entry == _ANY_ENTRY and fix < entry_end)):
            break
        step = make_segment(point, get_fix(xy, fix + direction, planar), planar)
        point, entry_offset = step.end, math.inf
        if entry == _ANY_ENTRY or (is_short and arrivals.first >= 0):
            low, high = _find_end_interval(step, line_start, line_end, sine, is_short)
            if low <= high:
                if entry != _ANY_ENTRY:
                    break  # the track is back at the start of a short line, which begins another pass
                entry_offset = low
        elif fix == start:
            entry_offset = entry * step.length
        if entry_offset == math.inf and not has_paths:
            continue
        first_segment, new = 0, len(segments) * (old < len(segments))
        if dropped_start < dropped_end:
            dropped_start = dropped_start if entry_offset == math.inf else 0
            first_segment, entry_offset = dropped_end, 0.0 if is_upper_bound else math.inf
            while dropped_start < dropped_end:
                low, high = intersect_ball(point, segments[dropped_start], sine)
                if low <= high:
                    break
                dropped_start += 1
        arrival, old_end = _advance_paths(line, step, first_segment, entry_offset, old, old_end, new)
        old = new
        if old_end - old > range_limit:
            start_fix, start_segment = (
                (fix, ranges[old].first) if block.start_fix < 0 else (block[0], block[1])
            )
            block, old = (
                _Diagonal(start_fix, start_segment, fix, ranges[old_end - 1].last),
                old_end - range_limit,
            )
            if (fix - guide.start_fix) * (guide.end_fix - fix) > 0:
                slope = (guide.end_segment - guide.start_segment) / (guide.end_fix - guide.start_fix)
                target = guide.start_segment + slope * (fix - guide.start_fix)
                while old > new and ranges[old + range_limit // 2].first > target:
                    old -= 1
            dropped_start = dropped_start if dropped_start < dropped_end else ranges[new].first
            dropped_end, old_end = ranges[old].first, old + range_limit
        if arrival == math.inf or fix <= last_arrival:
            continue
        low, high = _find_end_interval(step, line_end, line_start, sine, is_short)
        if max(low, arrival) > high:
            continue
        if entry == _ANY_ENTRY:
            arrivals = _Arrivals(fix, fix, make_location(step, fix, high))
            break
        offset = min(max(project_onto_line(line_end, step), low, arrival), high)
        distance, nearest = compute_chord(interpolate_at_distance(step, offset), line_end), arrivals.nearest
        if (
            distance < min_distance - tolerance
        ):  # the first of ties wins, so a pass excludes waits at its ends
            min_distance, nearest = distance, make_location(step, fix, offset)
        arrivals = _Arrivals(fix if arrivals.first < 0 else arrivals.first, fix, nearest)
    return arrivals, block


@compiled
def _sweep_track(
    cancel: CancelFlag,
    line: PreparedPolyline,
    xy: Floats,
    start: int,
    end: int,
    entry: float,
    entry_end: int,
    last_arrival: int,
    is_exact: bool,
) -> _Arrivals:
    """Sweep from the fix `start` to the fix `end`, either way, from the fraction `entry` of the first step.

    With `_ANY_ENTRY`, paths start on every step before `entry_end`, and the sweep ends at the first arrival
    on a step after `last_arrival`. Unless `is_exact`, the result may have arrivals that no path reaches.
    """
    upper_bound, guide = _Arrivals(-1, -1, TrackLocation(-1, 0.0)), _Diagonal(-1, 0, -1, 0)
    attempt, no_guide = 0, guide
    while True:  # for each limit: an upper bound, a lower bound, and one along the diagonal of the block
        range_limit, stage = _INITIAL_RANGE_LIMIT << attempt // 3 * 2, attempt % 3
        arguments = range_limit, stage == 0, guide if stage == 2 else no_guide
        arrivals, block = _sweep_with_limit(
            cancel, line, xy, start, end, entry, entry_end, last_arrival, *arguments
        )
        if stage == 0:
            upper_bound, guide = arrivals, block
        is_final = arrivals.first < 0 or not is_exact if stage == 0 else arrivals == upper_bound
        if is_final or block.start_fix < 0:
            return arrivals
        attempt += 1


@compiled
def has_pass(
    cancel: CancelFlag,
    tracks: TrackArrays,
    window: SearchWindow,
    line: IndexedLine,
    within: float,
    is_short: bool,
    is_exact: bool,
) -> bool:
    """Return whether `append_passes` finds a pass that starts in `window`, or unless `is_exact`, may do."""
    track, start, entry_end = window
    tolerance, gap_threshold = (
        compute_line_tolerance(line.polyline.segments, within),
        compute_gap_threshold(tracks, track),
    )
    prepared = prepare_polyline(line, within + tolerance, tolerance, is_short)
    while start < entry_end:
        end = find_next_gap(tracks, track, start, gap_threshold, within)
        no_step: Any = np.int64(-1)
        if (
            _sweep_track(
                cancel, prepared, tracks.xy, start, end, _ANY_ENTRY, entry_end, no_step, is_exact
            ).first
            >= 0
        ):
            return True
        start = end + 1
    return False


class PassMatcher(NamedTuple):
    """A line, prepared for each of the three sweeps."""

    line: Polyline
    within: float
    search: PreparedPolyline
    backward: PreparedPolyline
    forward: PreparedPolyline


@inline
def make_pass_matcher(points: Floats, planar: bool, within: float, is_short: bool) -> PassMatcher:
    line, reversed_line = build_indexed_line(points, planar), build_indexed_line(points[::-1].copy(), planar)
    tolerance = compute_line_tolerance(line.polyline.segments, within)
    # Each sweep has a larger threshold than the one before, so that rounding cannot lose a path.
    search = prepare_polyline(line, within + tolerance, tolerance, is_short)
    backward = prepare_polyline(reversed_line, within + 2 * tolerance, tolerance, is_short)
    forward = prepare_polyline(line, within + 3 * tolerance, tolerance, is_short)
    return PassMatcher(line.polyline, within, search, backward, forward)


@inline
def append_passes(
    cancel: CancelFlag,
    matcher: PassMatcher,
    tracks: TrackArrays,
    window: SearchWindow,
    passes: list[Subtrajectory],
) -> None:
    """Append the passes that start in `window`, in order. The score is the Hausdorff distance to the line."""
    (line, within, search, backward, forward), (track, start, entry_end) = matcher, window
    no_step: Any = np.int64(-1)  # with a literal, numba would compile the sweep twice
    xy, gap_threshold, end, last_arrival = tracks.xy, compute_gap_threshold(tracks, track), no_step, no_step
    while start < entry_end:
        if start > end:
            end = find_next_gap(tracks, track, start, gap_threshold, within)
        any_exit = _sweep_track(cancel, search, xy, start, end, _ANY_ENTRY, entry_end, last_arrival, True)
        if any_exit.first < 0:
            start = end + 1
            continue
        fraction = 1 - any_exit.nearest.fraction
        entries = _sweep_track(cancel, backward, xy, any_exit.first + 1, start, fraction, end, no_step, True)
        start, last_arrival = max(entries.first, start), any_exit.first
        if entries.first < 0:
            continue
        entry = TrackLocation(entries.nearest.fix - 1, 1 - entries.nearest.fraction)
        exits = _sweep_track(cancel, forward, xy, entry.fix, end, entry.fraction, end, no_step, True)
        if exits.first >= 0:
            last_arrival = max(last_arrival, exits.last)
            matched = build_polyline(
                get_points_between(xy, tracks.planar, entry, exits.nearest), tracks.planar
            )
            distance = compute_hausdorff(cancel, matched, line, search.tolerance)
            passes.append(Subtrajectory(track, entry, exits.nearest, min(distance, within)))
