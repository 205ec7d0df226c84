"""Gap detection. A gap is a step that lasts so long that the path between its two fixes is unknown.

A step is a gap if it lasts longer than both 15 minutes and five times its track's median step, unless its
ends are at most `within` apart, which means that the object only waited. With `max_gap`, every step that
lasts longer than `max_gap` is a gap instead. A pause that the source recorded is a gap whatever its duration,
unless the object waited. A track without times has no other gaps. Durations are microseconds.
"""

import math

import numpy as np

from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.segment import compute_surface_distance, compute_tolerance
from contra_db.geometry.tracks import NO_TIME, Flags, Ints, TrackArrays, Tracks
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_predicate

MIN_GAP_DURATION = 15 * 60 * 1e6
_MEDIAN_FACTOR = 5


def find_gaps(tracks: Tracks, within: float, max_gap: float | None = None) -> Flags:
    """Return, for each fix, whether the step that starts at it is a gap. `max_gap` is in seconds."""
    return _find_gaps(tracks.get_view(max_gap), float(within))


def find_breaks(tracks: Tracks, within: float, max_gap: float | None = None) -> Flags:
    """Like `find_gaps`, but also true for the last fix of each track."""
    is_break = find_gaps(tracks, within, max_gap)
    is_break[tracks.offsets[1:] - 1] = True
    return is_break


@inline
def _has_shorter_steps(duration: int, times: Ints, first: int, last: int, rank: int) -> bool:
    """Return whether more than `rank` of the steps between two fixes last at most `duration`."""
    count = 0
    for index in range(first, last):
        count += times[index + 1] - times[index] <= duration
    return count > rank


@compiled
def compute_gap_threshold(tracks: TrackArrays, track: int) -> float:
    """Return the duration above which a step of `track` may be a gap; infinity if no step is that long."""
    times, first, last = tracks.times, tracks.offsets[track], tracks.offsets[track + 1] - 1
    if not len(times) or times[first] == NO_TIME:
        return math.inf
    min_duration, max_duration, short_count = math.inf, 0.0, 0
    for index in range(first, last):
        duration = float(times[index + 1] - times[index])
        min_duration, max_duration = min(min_duration, duration), max(max_duration, duration)
        short_count += _MEDIAN_FACTOR * duration <= MIN_GAP_DURATION
    if not math.isnan(tracks.max_gap):
        return tracks.max_gap if max_duration > tracks.max_gap else math.inf
    if max_duration <= max(MIN_GAP_DURATION, _MEDIAN_FACTOR * min_duration):
        return math.inf
    if short_count > (last - first) // 2:  # the median is too short to raise the threshold
        return MIN_GAP_DURATION
    median = 0.0  # bisection on the duration compiles much faster than a sort
    for rank in ((last - first - 1) // 2, (last - first) // 2):
        median += bisect_predicate(_has_shorter_steps, (times, first, last, rank), 0, int(max_duration)) / 2
    return max(MIN_GAP_DURATION, _MEDIAN_FACTOR * median)


@compiled
def find_next_gap(tracks: TrackArrays, track: int, start: int, threshold: float, within: float) -> int:
    """Return the first fix from `start` on at which a gap starts, or else the last fix of `track`.

    `threshold` is from `compute_gap_threshold`. Kernels use this pair to examine only the tracks they visit.
    """
    xy, times, planar, last = tracks.xy, tracks.times, tracks.planar, tracks.offsets[track + 1] - 1
    has_long_steps, has_pauses = threshold < math.inf, len(tracks.after_pause) > 0
    if has_long_steps or has_pauses:
        for index in range(start, last):
            is_long = has_long_steps and times[index + 1] - times[index] > threshold
            if is_long or (has_pauses and tracks.after_pause[index + 1]):
                if is_long and not math.isnan(tracks.max_gap):
                    return index
                a, b = get_fix(xy, index, planar), get_fix(xy, index + 1, planar)
                if compute_surface_distance(a, b, planar) > within + compute_tolerance(within, a):
                    return index
    return last


@compiled
def _find_gaps(tracks: TrackArrays, within: float) -> Flags:
    is_gap = np.zeros(len(tracks.xy), np.bool_)
    for track in range(len(tracks.offsets) - 1):
        threshold, last = compute_gap_threshold(tracks, track), tracks.offsets[track + 1] - 1
        index = find_next_gap(tracks, track, tracks.offsets[track], threshold, within)
        while index < last:
            is_gap[index] = True
            index = find_next_gap(tracks, track, index + 1, threshold, within)
    return is_gap
