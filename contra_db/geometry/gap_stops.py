"""Stops that a gap shows: a gap whose ends are within ten radii is a stop where it began.

A logger that sleeps while its owner stays somewhere needs time to find its position again, so its first fix
after the stay is already on the way. Positions are Cartesian vectors, and times are microseconds.
"""

import numpy as np

from contra_db.geometry.coordinates import get_fix, set_point
from contra_db.geometry.gaps import MIN_GAP_DURATION
from contra_db.geometry.sampling import compute_pause_threshold, is_pause
from contra_db.geometry.segment import arc_to_chord
from contra_db.geometry.stop_detection import StopRadius, Stops, find_stops
from contra_db.geometry.tracks import Ints, TrackArrays, Tracks
from contra_db.geometry.vector import compute_chord
from contra_db.jit import compiled
from contra_db.jit.algorithms import bisect_left, bisect_right

MAX_GAP_LENGTH = 10  # radii


def find_all_stops(tracks: Tracks, radius: StopRadius, seconds: float, rows: Ints | None = None) -> Stops:
    """Like `find_stops`, with the stops at gaps. These end after the gap, where another may start."""
    rows = np.arange(len(tracks)) if rows is None else rows
    runs, view = find_stops(tracks, radius, seconds, rows), tracks.get_view()
    if not len(gaps := _find_gap_steps(view, rows)):
        return runs
    capacity = len(runs.first) + len(gaps)
    stops = Stops._make(np.resize(array, (capacity, *array.shape[1:])) for array in runs)
    min_radius = arc_to_chord(radius.minimum, tracks.planar)
    count = _add_gap_stops(view, gaps, min_radius, round(seconds * 1e6), len(runs.first), stops)
    order = np.argsort(stops.first[:count], kind="stable")
    return Stops._make(array[order] for array in stops)


@compiled
def _find_gap_steps(tracks: TrackArrays, rows: Ints) -> Ints:
    """Return the fixes of the tracks `rows` that a gap follows, whether or not the object moved during it."""
    t, has_pauses, capacity, count = tracks.times, len(tracks.after_pause) > 0, 0, 0
    for track in rows:
        capacity += tracks.offsets[track + 1] - tracks.offsets[track]
    steps = np.empty(capacity, np.int64)
    for track in rows:
        first, last = tracks.offsets[track], tracks.offsets[track + 1] - 1
        threshold = compute_pause_threshold(t, first, last, int(MIN_GAP_DURATION) + 1)
        for step in range(first, last if has_pauses or threshold else first):
            is_long = 0 < threshold <= t[step + 1] - t[step] and is_pause(t, first, last, step)
            if is_long or (has_pauses and tracks.after_pause[step + 1]):
                steps[count] = step
                count += 1
    return steps[:count]


@compiled
def _add_gap_stops(
    tracks: TrackArrays, gaps: Ints, min_radius: float, duration: int, run_count: int, stops: Stops
) -> int:
    """Extend the first `run_count` of `stops` across `gaps`, append new stops, and return the total count."""
    xy, t, planar = tracks.xy, tracks.times, tracks.planar
    count, first_free = run_count, 0  # the fixes from `first_free` on are in no stop that a gap ended
    for gap in gaps:
        track = bisect_right(tracks.offsets, gap, 0, len(tracks.offsets)) - 1
        begin, end = tracks.offsets[track], tracks.offsets[track + 1]
        run = bisect_right(stops.first, gap, 0, run_count) - 1  # the last one that starts no later
        track_run = bisect_left(stops.first, begin, 0, run_count)
        has_run = track_run < run_count and stops.first[track_run] < end
        radius = stops.radii[track_run] if has_run else min_radius
        origin = get_fix(xy, gap, planar)
        length = compute_chord(origin, get_fix(xy, gap + 1, planar))
        if length > MAX_GAP_LENGTH * radius:
            continue
        if run >= 0 and gap < stops.last[run]:
            # A circle can cover both ends from a centre at which the object never was.
            if length > radius and 2 * (t[gap + 1] - t[gap]) > t[stops.last[run]] - t[stops.first[run]]:
                set_point(stops.centers, run, origin)
        elif run >= 0 and gap == stops.last[run] and gap > first_free:
            stops.last[run] = first_free = gap + 1
        else:
            first, bound = gap, max(begin, first_free, stops.last[run] + 1 if run >= 0 else 0)
            while first > bound and compute_chord(get_fix(xy, first - 1, planar), origin) <= radius:
                first -= 1
            if t[gap + 1] - t[first] >= duration:
                stops.first[count], stops.last[count], stops.radii[count] = first, gap + 1, radius
                set_point(stops.centers, count, origin)
                count, first_free = count + 1, gap + 1
    return count
