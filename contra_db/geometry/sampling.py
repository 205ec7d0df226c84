"""Estimates how a track was recorded: its position noise and its local sampling interval.

Both are functions of one track's fixes alone, so they do not depend on how the rows were divided into loads.
Thresholds that separate movement from error, or an ordinary step from a pause, are derived from them.

The noise is the standard deviation of the position error on each axis. A fix's deviation from its neighbours
is error only where the object cannot have turned, so it is measured in two places: between fixes that are
seconds apart, and while the object is stationary. A track with neither has the minimum noise.
"""

import math

import numpy as np

from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.gaps import MIN_GAP_DURATION
from contra_db.geometry.stop_radius import MIN_STOP_RADIUS
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, TrackArrays, Tracks
from contra_db.geometry.vector import add_scaled_vector, compute_chord, dot, subtract_vectors
from contra_db.jit import as_readonly, compiled, inline
from contra_db.jit.algorithms import bisect_left

MIN_NOISE = 3.0  # metres; a receiver's error changes too slowly to show between consecutive fixes
NOISE_RADIUS_FACTOR = 2.45  # times the noise: the radius that contains 95% of a stationary object's fixes
DRIFT_RADIUS_FACTOR = 5.0  # the same for all of them; 4 in a million lie outside
PAUSE_FACTOR = 5  # times the local interval: the duration that a pause exceeds

_INTERVAL_HALF_WINDOW = 4  # steps on each side of a step

_MAX_SAMPLE_COUNT = 128  # per track and kind of evidence
_MIN_JITTER_SAMPLES, _MIN_DRIFT_SAMPLES = 16, 4
_MAX_DENSE_INTERVAL = 20_000_000  # microseconds
_DEVIATION_QUARTILE = 0.39  # in units of the noise: the lower quartile of |N(0, 1.5)|
_DRIFT_LAG = 60_000_000  # microseconds after which two position errors are nearly independent
_DRIFT_STEP_COUNT = 4  # in one window
# A window returns if its ends are at most 1.5 mean steps apart. 78% do under noise, and 36% in a random walk.
_MAX_RETURN_DISTANCE, _MIN_RETURN_FRACTION = 1.5, 0.6
_MAX_DRIFT_SPEED = 0.7e-6  # metres per microsecond
# A shuttle's steps cancel too, so drift must also be small beside the track's extent, or lie within one site.
_MAX_DRIFT_FRACTION, _MAX_PLANAR_DRIFT_FRACTION = 0.05, 0.02  # of the extent; a plane has no limit on speed
_MAX_DRIFT_STEP = 400.0  # metres


def estimate_noises(tracks: Tracks) -> Floats:
    """Return the position noise of each track, in metres or planar units."""
    return _estimate_noises(tracks.get_view())


def estimate_intervals(tracks: Tracks) -> Floats:
    """Return the local sampling interval at each fix's outgoing step, in seconds.

    A track's last fix repeats its last step. The interval is NaN in a track without times or without steps.
    """
    return _estimate_intervals(tracks.get_view())


@compiled
def _estimate_noises(tracks: TrackArrays) -> Floats:
    noises = np.empty(len(tracks.offsets) - 1)
    for track in range(len(noises)):
        noises[track] = estimate_noise(tracks, track)
    return noises


@compiled
def _estimate_intervals(tracks: TrackArrays) -> Floats:
    intervals = np.full(len(tracks.xy), np.nan)
    for track in range(len(tracks.offsets) - 1 if len(tracks.times) else 0):
        first, last = tracks.offsets[track], tracks.offsets[track + 1] - 1
        if first < last and tracks.times[first] != NO_TIME:
            for step in range(first, last):
                intervals[step] = estimate_interval(tracks.times, first, last, step) / 1e6
            intervals[last] = intervals[last - 1]
    return intervals


@inline
def _get_interval_window(first: int, last: int, step: int) -> tuple[int, int]:
    """Return the range of the nine steps around `step`. At the ends of the track it shifts inward."""
    size = min(2 * _INTERVAL_HALF_WINDOW + 1, last - first)
    start = max(first, min(step - _INTERVAL_HALF_WINDOW, last - size))
    return start, start + size


@inline
def _is_median_at_most(times: Ints, start: int, end: int, duration: int) -> bool:
    count = 0
    for step in range(start, end):
        count += times[step + 1] - times[step] <= duration
    return 2 * count >= end - start


@compiled
def estimate_interval(times: Ints, first: int, last: int, step: int) -> int:
    """Return the lower median duration, in microseconds, of the nine steps around the step from fix `step`.

    The track has times, and its fixes are `first` to `last` inclusive.
    """
    start, end = _get_interval_window(first, last, step)
    median = times[end] - times[start]
    for candidate in range(start, end):
        duration = times[candidate + 1] - times[candidate]
        if duration < median and _is_median_at_most(times, start, end, duration):
            median = duration
    return median


@inline
def is_pause(times: Ints, first: int, last: int, step: int) -> bool:
    """Return whether the step from fix `step` lasts over five local intervals, so that fixes are missing."""
    start, end = _get_interval_window(first, last, step)
    return _is_median_at_most(times, start, end, (times[step + 1] - times[step] - 1) // PAUSE_FACTOR)


@inline
def compute_pause_threshold(times: Ints, first: int, last: int, min_duration: int) -> int:
    """Return a lower bound for the track's pauses of at least `min_duration`, or 0 if it can have none."""
    shortest, longest = times[last] - times[first], 0
    if shortest < min_duration:
        return 0
    track_times = times[first : last + 1]
    for step in range(last - first):
        duration = track_times[step + 1] - track_times[step]
        shortest, longest = min(shortest, duration), max(longest, duration)
    threshold = max(min_duration, PAUSE_FACTOR * shortest + 1)
    return threshold if longest >= threshold else 0


def find_pauses(times: Ints, offsets: Ints, min_duration: float = MIN_GAP_DURATION + 1) -> Flags:
    """Flag each fix that a pause of at least `min_duration` microseconds follows; by default, a gap."""
    return _find_pauses(as_readonly(times), as_readonly(offsets), round(min_duration))


@compiled
def _find_pauses(times: Ints, offsets: Ints, min_duration: int) -> Flags:
    result = np.zeros(len(times), np.bool_)
    for track in range(len(offsets) - 1):
        first, last = offsets[track], offsets[track + 1] - 1
        threshold = compute_pause_threshold(times, first, last, min_duration)
        for step in range(first, last if threshold else first):
            if times[step + 1] - times[step] >= threshold:
                result[step] = is_pause(times, first, last, step)
    return result


@compiled
def estimate_noise(tracks: TrackArrays, track: int) -> float:
    """Return the position noise of `track`. It is at least MIN_NOISE on the sphere, and may be 0 on a plane.

    The cost is bounded, since it examines an evenly spaced sample of a long track.
    """
    min_noise = 0.0 if tracks.planar else MIN_NOISE
    return max(min_noise, estimate_jitter(tracks, track), _estimate_drift(tracks, track))


@compiled
def estimate_jitter(tracks: TrackArrays, track: int) -> float:
    """Return the part of the noise that changes from fix to fix, or 0 if too few fixes are dense.

    It is measured by each fix's distance from the line through its neighbours. Turns only add to that
    distance, so the estimate uses the lower quartile.
    """
    xy, times, planar = tracks.xy, tracks.times, tracks.planar
    first, last = tracks.offsets[track], tracks.offsets[track + 1] - 1
    if not len(times) or times[first] == NO_TIME:
        return 0.0
    samples, count = np.empty(_MAX_SAMPLE_COUNT), 0
    for fix in range(first + 1, last, (last - first) // _MAX_SAMPLE_COUNT + 1):
        if max(times[fix] - times[fix - 1], times[fix + 1] - times[fix]) <= _MAX_DENSE_INTERVAL:
            before = get_fix(xy, fix - 1, planar)
            offset = subtract_vectors(get_fix(xy, fix, planar), before)
            chord = subtract_vectors(get_fix(xy, fix + 1, planar), before)
            deviation = add_scaled_vector(offset, chord, -dot(offset, chord) / max(dot(chord, chord), 1e-300))
            samples[count] = math.sqrt(dot(deviation, deviation))
            count += 1
    if count < _MIN_JITTER_SAMPLES:
        return 0.0
    # The rank is one standard error below the quartile, so that a few turns of a short track are not noise.
    return select_quantile(samples[:count], 0.25 - 0.43 / math.sqrt(count)) / _DEVIATION_QUARTILE


@inline
def _estimate_drift(tracks: TrackArrays, track: int) -> float:
    """Estimate the noise from stationary windows, whose steps are short, slow or erratic, and cancel out."""
    xy, times, planar = tracks.xy, tracks.times, tracks.planar
    first, last = tracks.offsets[track], tracks.offsets[track + 1] - 1
    if not len(times) or times[first] == NO_TIME:
        return 0.0
    stride, extent, origin = (last - first) // _MAX_SAMPLE_COUNT + 1, 0.0, get_fix(xy, first, planar)
    for fix in range(first, last, stride):
        extent = max(extent, compute_chord(origin, get_fix(xy, fix, planar)))
    max_step = _MAX_PLANAR_DRIFT_FRACTION * extent
    if not planar:
        max_step = min(max(MIN_STOP_RADIUS, _MAX_DRIFT_FRACTION * extent), _MAX_DRIFT_STEP)
    samples, count, window_count = np.empty(_MAX_SAMPLE_COUNT), 0, 0
    start, max_length = first, _DRIFT_STEP_COUNT * max_step
    while start < last:
        origin = point = get_fix(xy, start, planar)
        fix, length, step = start, 0.0, (0.0, 0.0, 0.0)
        persistence = 0.0  # negative if the steps mostly reverse, as those of laps do not
        for _ in range(_DRIFT_STEP_COUNT):
            fix = bisect_left(times, times[fix] + _DRIFT_LAG, fix + 1, last + 1)
            if fix > last or length > max_length:
                length = math.inf
                break
            previous, previous_step, point = point, step, get_fix(xy, fix, planar)
            step = subtract_vectors(point, previous)
            length += compute_chord(previous, point)
            persistence += dot(step, previous_step)
        if length <= max_length and (
            planar or length <= _MAX_DRIFT_SPEED * (times[fix] - times[start]) or persistence < 0
        ):
            window_count, mean_step = window_count + 1, length / _DRIFT_STEP_COUNT
            if compute_chord(origin, point) <= _MAX_RETURN_DISTANCE * mean_step:
                samples[count] = mean_step / math.sqrt(math.pi)  # the expected length of a step of unit noise
                count += 1
        # Windows start two lags apart or more, so that one manoeuvre is not several samples.
        start = bisect_left(times, times[start] + 2 * _DRIFT_LAG, min(start + stride, last), last)
    if count < max(_MIN_DRIFT_SAMPLES, _MIN_RETURN_FRACTION * window_count):
        return 0.0
    return select_quantile(samples[:count], 0.5)


@compiled
def select_quantile(values: Floats, fraction: float) -> float:
    """Return the smallest value that `fraction` of `values` do not exceed, or 0 if there are none.

    This is Hoare's quickselect, which reorders `values`. numba's own selection is slow to compile.
    """
    if not len(values):
        return 0.0
    rank = math.ceil(fraction * len(values)) - 1
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[(low + high) // 2], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = (left if right < rank else low), (right if rank < left else high)
    return values[rank]
