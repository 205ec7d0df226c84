"""Excludes a wait at either end of a subtrajectory from its times.

A waiting object drifts, so its nearest approach to the end of a line is a random moment of the wait. The
start of a subtrajectory therefore moves to the fix, within the drift radius, that lags furthest behind a
point that leaves it at a third of the mean speed. A track that leaves any faster keeps its start. The end is
treated alike, backwards in time. One slow step is no wait: the whole stay near that end must be long enough.
"""

from typing import Any

import numpy as np

from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.sampling import DRIFT_RADIUS_FACTOR, estimate_noises
from contra_db.geometry.subtrajectory import (
    Subtrajectories,
    TrackLocation,
    interpolate_location,
    interpolate_times,
)
from contra_db.geometry.tracks import Floats, Ints, TrackArrays, Tracks
from contra_db.geometry.vector import Vector, compute_chord
from contra_db.jit import compiled

_MAX_WAIT_SPEED = 1 / 3  # of the subtrajectory's extent over its duration
_MAX_WAIT_EXTENT = 0.25  # of the subtrajectory's extent
_MIN_WAIT_FIXES, _MIN_WAIT_DURATION = 3, 60_000_000  # either suffices; microseconds
_DRIFT_STEPS = (
    2  # a fix within this many mean steps of its origin, after over twice as many, has only drifted
)
_ITERATIONS = 3  # the mean speed is estimated again without the waits found so far


def compute_moving_times(tracks: Tracks, parts: Subtrajectories) -> Ints:
    """Return the start and end times of `parts` without waits, as 2 x n microseconds; NO_TIME if untimed."""
    times = np.array([interpolate_times(tracks, parts.starts), interpolate_times(tracks, parts.ends)])
    # Noise is estimated only for the few tracks that are slow at an end, which an infinite radius finds.
    trimmed = _trim_waits(tracks.get_view(), parts, np.full(len(parts.tracks), np.inf), times.copy())
    if len(rows := np.flatnonzero((trimmed != times).any(axis=0))):
        track_rows, inverse = np.unique(parts.tracks[rows], return_inverse=True)
        radii = DRIFT_RADIUS_FACTOR * estimate_noises(tracks.take(track_rows))[inverse]
        times[:, rows] = _trim_waits(tracks.get_view(), parts.take(rows), radii, times[:, rows].copy("C"))
    return times


@compiled
def _trim_waits(tracks: TrackArrays, parts: Subtrajectories, radii: Floats, times: Ints) -> Ints:
    """Overwrite the 2 x n `times` of `parts`, and return them."""
    xy, planar = tracks.xy, tracks.planar
    forwards: Any = np.int64(1)  # with literals, numba would compile `_find_wait_end` twice
    for row, radius in enumerate(radii):
        first, last = parts.starts.fixes[row], parts.ends.fixes[row]
        start_time, end_time = times[0, row], times[1, row]
        if first >= last or start_time >= end_time:
            continue
        start = interpolate_location(xy, planar, TrackLocation(first, parts.starts.fractions[row]))
        end = interpolate_location(xy, planar, TrackLocation(last, parts.ends.fractions[row]))
        before, after = tracks.offsets[parts.tracks[row]] - 1, tracks.offsets[parts.tracks[row] + 1]
        extent = compute_chord(start, end)
        for fix in range(first + 1, last + 1):
            extent = max(extent, compute_chord(start, get_fix(xy, fix, planar)))
        for _ in range(_ITERATIONS):
            duration = times[1, row] - times[0, row]
            limits = _MAX_WAIT_SPEED * extent / duration, radius, _MAX_WAIT_EXTENT * extent
            departure = _find_wait_end(
                tracks, start, start_time, (before, first + 1, last + 1), forwards, limits
            )
            arrival = _find_wait_end(tracks, end, end_time, (after, last, first), -forwards, limits)
            if not 0 < arrival - departure < duration:
                break
            times[0, row], times[1, row] = departure, arrival
    return times


@compiled
def _find_wait_end(
    tracks: TrackArrays,
    origin: Vector,
    time: int,
    fixes: tuple[int, int, int],
    direction: int,
    limits: tuple[float, float, float],
) -> int:
    """Return when the track leaves `origin`, where it is at `time`.

    `fixes` are the index before the track's first fix, the next fix, and the end of the search, all in
    `direction`. `limits` are the speed of a wait, its radius, and the distance at which the search ends.
    """
    (speed, radius, max_distance), (bound, start, stop), max_lag, last = limits, fixes, 0.0, -1
    point, length, min_radius = origin, 0.0, radius
    for count, fix in enumerate(range(start, stop, direction), 1):
        previous, point = point, get_fix(tracks.xy, fix, tracks.planar)
        distance, length = compute_chord(origin, point), length + compute_chord(previous, point)
        if distance > max_distance:
            break
        # One short wait does not raise a track's noise estimate, but its own steps show its drift.
        drift = _DRIFT_STEPS * length / count if count > 2 * _DRIFT_STEPS else 0.0
        lag = speed * abs(tracks.times[fix] - time) - distance
        if distance <= max(min_radius, drift) and lag > max_lag:
            max_lag, last, radius = lag, fix, max(min_radius, drift)
    if last < 0 or radius == np.inf:
        return time if last < 0 else tracks.times[last]
    for fix in range(last - direction, bound, -direction):  # back to the beginning of the stay
        is_earlier = (fix - start) * direction < 0
        if is_earlier and compute_chord(origin, get_fix(tracks.xy, fix, tracks.planar)) > radius:
            break
        duration = abs(tracks.times[last] - tracks.times[fix])
        has_evidence = abs(last - fix) + 1 >= _MIN_WAIT_FIXES or duration >= _MIN_WAIT_DURATION
        if has_evidence and speed * duration > 2 * radius:
            return tracks.times[last]
    return time
