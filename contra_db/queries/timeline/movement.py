"""Separates the movement of a track from the drift of its position while it is stationary.

A track is divided into windows whose fixes stay within the drift radius of their mean. The arrival and the
departure are trimmed from each window. The remainder is stationary if it lasts long enough, unless the
object is only slow, and crosses the window at the pace that it has before and after. All other steps are
movement, which is measured along chords that are long relative to the jitter.

Thresholds are multiples of the track's position noise. Points are Cartesian, and times are microseconds.
"""

import math

import numpy as np

from contra_db.geometry.coordinates import get_fix, get_point, set_point
from contra_db.geometry.gaps import compute_gap_threshold, find_next_gap
from contra_db.geometry.sampling import (
    DRIFT_RADIUS_FACTOR,
    estimate_interval,
    estimate_jitter,
    estimate_noise,
)
from contra_db.geometry.segment import compute_surface_distance
from contra_db.geometry.tracks import Floats, Ints, TrackArrays
from contra_db.geometry.vector import (
    Vector,
    add_scaled_vector,
    compute_chord,
    compute_squared_chord,
    dot,
    scale_vector,
    subtract_vectors,
)
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_left, bisect_right

STATIONARY, GAP = -1.0, -2.0  # in place of a step's length

_MIN_STATIONARY_DURATION = 10_000_000
_MAX_DRIFT_RATE = 1e-7  # times the noise per microsecond: about 1 km/h at the minimum noise
_MAX_SHIFT = 3  # times the noise: how far apart the ends of a stationary interval can be, beyond that rate
_AMBIENT_WINDOWS = 2  # the ambient velocity spans this many times a window's duration on each side of it
_HALT_FACTOR = 3  # an object that is this many times slower than its ambient velocity has halted
_CHORD_FACTOR = 25  # times the jitter, which then adds under 3% to a length
_MAX_CHORD_FACTOR = 8  # times the noise
_MIN_SPEED_INTERVALS = 0.8
_MAX_EXCURSION_RADII, _MAX_EXCURSION_DURATION, _MAX_EXCURSION_STEPS = 4, 60_000_000, 3


@compiled
def measure_steps(tracks: TrackArrays, track: int, within: float) -> Floats:
    """Return the distance moved in each step of `track`, or STATIONARY or GAP. `within` is the gap rule's."""
    offset, count = tracks.offsets[track], tracks.offsets[track + 1] - tracks.offsets[track]
    times, points, lengths = tracks.times[offset : offset + count], np.empty((count, 3)), np.zeros(count - 1)
    for fix in range(count):
        set_point(points, fix, get_fix(tracks.xy, offset + fix, tracks.planar))
    noise, threshold = estimate_noise(tracks, track), compute_gap_threshold(tracks, track)
    min_chord = min(_MAX_CHORD_FACTOR * noise, _CHORD_FACTOR * estimate_jitter(tracks, track))
    first, next_gap = 0, -1
    while first < count - 1:
        if next_gap < first:
            next_gap = find_next_gap(tracks, track, offset + first, threshold, within) - offset
        # With a negative radius, this also finds the long steps and pauses in which the object waited.
        last = find_next_gap(tracks, track, offset + first, threshold, -1.0) - offset
        _mark_stationary_steps(points, times, first, last, noise, min_chord, lengths)
        if last < count - 1:
            lengths[last] = GAP if last == next_gap else STATIONARY
        first = last + 1
    first = 0
    for last in range(count):
        if last == count - 1 or lengths[last] < 0:
            _measure_movement(points, times, first, last, min_chord, tracks.planar, lengths)
            first = last + 1
    return lengths


@inline
def compute_speed(times: Ints, lengths: Floats, step: int) -> float:
    """Return the speed per second at a moving step of one track, over about a sampling interval or more.

    A shorter step joins its moving neighbours, since a small error in its times would multiply its speed.
    """
    min_duration = _MIN_SPEED_INTERVALS * estimate_interval(times, 0, len(lengths), step)
    first, last, length = step, step + 1, lengths[step]
    while times[last] - times[first] < min_duration and last < len(lengths) and lengths[last] >= 0:
        length, last = length + lengths[last], last + 1
    while times[last] - times[first] < min_duration and first > 0 and lengths[first - 1] >= 0:
        length, first = length + lengths[first - 1], first - 1
    return length * 1e6 / (times[last] - times[first])


@inline
def _mark_stationary_steps(
    points: Floats, times: Ints, first: int, last: int, noise: float, min_chord: float, lengths: Floats
) -> None:
    """Set `lengths` to STATIONARY for the stationary steps between the fixes `first` and `last`."""
    radius, previous_end, previous_center = DRIFT_RADIUS_FACTOR * noise, -1, get_point(points, first)
    window_start = first
    while window_start < last:
        window_end, center = _grow_window(points, times, window_start, last, radius)
        start = end = window_start
        if times[window_end] - times[window_start] >= _MIN_STATIONARY_DURATION:
            start, end = _trim_window(
                points, times, window_start, window_end, center, _MAX_DRIFT_RATE * noise
            )
        duration = times[end] - times[start]
        shift = compute_chord(get_point(points, start), get_point(points, end))
        if duration >= _MIN_STATIONARY_DURATION and shift <= noise * (
            _MAX_SHIFT + _MAX_DRIFT_RATE * duration
        ):
            velocity = _compute_ambient_velocity(points, times, first, last, window_start, window_end, radius)
            expected_shift = math.sqrt(dot(velocity, velocity)) * duration
            has_halted = expected_shift > max(_HALT_FACTOR * shift, min_chord)
            if has_halted or not _is_passing_through(points, times, window_start, window_end, velocity):
                if (
                    previous_end >= 0
                    and compute_chord(previous_center, center) <= radius
                    and _is_brief_excursion(points, times, previous_end, start, center, radius)
                ):
                    start = previous_end
                for step in range(start, end):
                    lengths[step] = STATIONARY
                previous_end, previous_center = end, center
        window_start = max(window_end, window_start + 1)


@inline
def _grow_window(points: Floats, times: Ints, first: int, last: int, radius: float) -> tuple[int, Vector]:
    """Add fixes while each is within `radius` of the time-weighted mean. Return the last one and the mean."""
    center, fix = get_point(points, first), first
    while fix < last and compute_squared_chord(get_point(points, fix + 1), center) <= radius * radius:
        weight = (times[fix + 1] - times[fix]) / max(times[fix + 1] - times[first], 1)
        middle = scale_vector(add_scaled_vector(get_point(points, fix), get_point(points, fix + 1), 1.0), 0.5)
        center, fix = add_scaled_vector(center, subtract_vectors(middle, center), weight), fix + 1
    return fix, center


@inline
def _trim_window(
    points: Floats, times: Ints, first: int, last: int, center: Vector, max_speed: float
) -> tuple[int, int]:
    """Return the fixes before and after which the distance to `center` changes faster than `max_speed`."""
    start, end, start_cost, end_cost = first, last, math.inf, math.inf
    for fix in range(first, last + 1):
        distance, drift = (
            compute_chord(get_point(points, fix), center),
            max_speed * (times[fix] - times[first]),
        )
        if distance + drift < start_cost:
            start, start_cost = fix, distance + drift
        if distance - drift <= end_cost:
            end, end_cost = fix, distance - drift
    return start, end


@inline
def _compute_ambient_velocity(
    points: Floats, times: Ints, first: int, last: int, start: int, end: int, radius: float
) -> Vector:
    """Return the mean velocity around the window from `start` to `end`, or zero if drift can explain it."""
    margin = _AMBIENT_WINDOWS * (times[end] - times[start])
    before = bisect_right(times, times[start] - margin, first + 1, start + 1) - 1
    after = bisect_left(times, times[end] + margin, end, last)
    displacement = subtract_vectors(get_point(points, after), get_point(points, before))
    is_drift = dot(displacement, displacement) <= (2 * radius) ** 2
    return scale_vector(displacement, 0.0 if is_drift else 1 / (times[after] - times[before]))


@inline
def _is_passing_through(points: Floats, times: Ints, first: int, last: int, velocity: Vector) -> bool:
    """Return whether the object keeps over half of `velocity` from fix `first` to `last`.

    Its own velocity is measured between the mean positions of the two halves of that time.
    """
    half, progress = (times[last] - times[first]) / 2, 0.0
    for step in range(first, last):
        start, end = times[step] - times[first] - half, times[step + 1] - times[first] - half
        if end > start:
            # The weight is the step's mean of a triangle that peaks at the middle of the window.
            weight = 1 - (end * abs(end) - start * abs(start)) / (2 * half * (end - start))
            progress += weight * dot(
                subtract_vectors(get_point(points, step + 1), get_point(points, step)), velocity
            )
    return progress > half * dot(velocity, velocity) / 2


@inline
def _is_brief_excursion(
    points: Floats, times: Ints, first: int, last: int, center: Vector, radius: float
) -> bool:
    """Return whether the fixes between two stationary intervals at `center` can be position errors."""
    if times[last] - times[first] > _MAX_EXCURSION_DURATION and last - first > _MAX_EXCURSION_STEPS:
        return False
    while first < last and compute_chord(get_point(points, first), center) <= _MAX_EXCURSION_RADII * radius:
        first += 1
    return first == last


@inline
def _measure_movement(
    points: Floats, times: Ints, first: int, last: int, min_chord: float, planar: bool, lengths: Floats
) -> None:
    """Write `lengths` for the steps from fix `first` to `last`, as a constant speed along each chord.

    A chord of zero duration joins the next one, and a remainder at the end joins the previous one.
    """
    vertex, start, length, previous_start, previous_length = first, first, 0.0, first, 0.0
    for fix in range(first + 1, last + 1):
        chord = compute_surface_distance(get_point(points, vertex), get_point(points, fix), planar)
        if chord < min_chord and fix < last:
            continue
        vertex, length = fix, length + chord
        if fix == last and (chord < min_chord or times[fix] == times[start]):
            start, length = previous_start, length + previous_length
        duration = times[fix] - times[start]
        if duration > 0:
            for step in range(start, fix):
                lengths[step] = length * ((times[step + 1] - times[step]) / duration)
            previous_start, previous_length, start, length = start, length, fix, 0.0
        elif fix == last:
            lengths[start] = length
