"""Finds outliers: spikes, and fixes that break a speed limit.

Both filters depend only on the fixes of one track, so the order of loads does not matter. Tracks are parallel
arrays with `offsets`. Times are in microseconds and speeds per second. A track without times has no outliers.

A jump is a step that is much faster than the speed sustained around it, and much longer than the ordinary
steps and the noise around it. A spike is a run of fixes between two jumps, or between a jump and an end of
its section. A section is a part of a track between two gaps, and nothing outside it affects its spikes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from contra_db.geometry.coordinates import (
    compute_distance,
    get_column_point,
    get_max_point_count,
    to_cartesian,
    write_cartesian_columns,
)
from contra_db.geometry.sampling import (
    DRIFT_RADIUS_FACTOR,
    MIN_NOISE,
    estimate_noises,
    find_pauses,
    select_quantile,
)
from contra_db.geometry.segment import chord_to_arc
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, Tracks, compute_offsets, gather_ranges
from contra_db.geometry.vector import compute_squared_chord
from contra_db.jit import compiled, inline

_CONTEXT_STEPS = 32  # on each side of a step: the surroundings that it is compared with
_MIN_SECTION_SIZE = 4  # fixes; fewer are no evidence, and stay in one section with their neighbours
_JUMP_SPEED_FACTOR = 10  # times the sustained speed
_FAST_JUMP_SPEED_FACTOR = 3  # the same, for a geographic step that also exceeds _MAX_ROAD_SPEED
_MIN_JUMP_SPEED, _MAX_ROAD_SPEED, _MAX_FLIGHT_SPEED = 15.0, 40.0, 350.0  # m/s
# The mean speed that an unobserved journey from rest reaches, in m/s per second of the step. The evidence
# for a journey is stronger if several fixes show a stay at its destination.
_JOURNEY_ACCELERATION, _OUTING_ACCELERATION = 0.1, 0.5
_MIN_OUTING_DURATION = 300_000_000  # microseconds, from the departure to the return
_JUMP_LENGTH_FACTOR, _PLANAR_JUMP_LENGTH_FACTOR = 2.5, 5.0  # times the length of an ordinary step
_SMALL_SAMPLE_SIZE = 8  # with n ordinary steps, a jump must be longer by the factor 1 + 8 / n
_JUMP_NOISE_FACTOR = 2 * DRIFT_RADIUS_FACTOR  # times the noise: the longest step of a stationary object
_MAX_SPIKE_SIZE, _MAX_END_SPIKE_SIZE = 5, 2  # fixes
_MAX_SPIKE_FRACTION = 0.4  # a section with more spikes is a shuttle or two objects, and keeps all its fixes
# The step that bypasses a spike is limited in speed or in length.
_BYPASS_SPEED_FACTOR = 2.0  # times the sustained speed
_BYPASS_LENGTH_FACTOR = 0.25  # times the shorter of the spike's two jumps
_MAX_THRESHOLD_ITERATIONS = 3

_MAX_LOOKBACK, _MIN_LOOKBACK = 1000, 16  # fixes
_COMPARISONS_PER_FIX = 250


type _Detector = Callable[[Floats, Floats, Ints, Ints, bool], Flags]


class _Jumps(NamedTuple):
    """Element i of every array describes jump i."""

    start_fix: Ints
    track: Ints
    length: Floats
    speed: Floats
    sustained_speed: Floats  # of its surroundings
    is_extreme: Flags  # exceeds twice the thresholds for both speed and length


def find_spikes(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool) -> Flags:
    """Flag the fixes that belong to a spike. The remaining fixes have none."""
    return _repeat_until_stable(_find_section_spikes, x, y, t, offsets, planar)


def _repeat_until_stable(
    detect: _Detector, x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool
) -> Flags:
    """Removing a spike can reveal another, so repeat on the remaining fixes of each track that had one."""
    result = is_spike = detect(x, y, t, offsets, planar)
    input_indices = None  # of the remaining fixes; None while all remain
    while len(spikes := np.flatnonzero(is_spike)):
        indices, offsets = gather_ranges(offsets, np.unique(offsets.searchsorted(spikes, "right") - 1))
        remaining = np.flatnonzero(~is_spike[indices])
        indices, offsets = indices[remaining], np.unique(remaining.searchsorted(offsets))
        x, y, t = x[indices], y[indices], t[indices]
        input_indices = indices if input_indices is None else input_indices[indices]
        is_spike = detect(x, y, t, offsets, planar)
        result[input_indices[is_spike]] = True
    return result


def _find_section_spikes(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool) -> Flags:
    offsets = _split_into_sections(x, y, t, offsets, planar)
    is_spike = _repeat_until_stable(_find_visible_spikes, x, y, t, offsets, planar)
    spike_counts = np.diff(np.flatnonzero(is_spike).searchsorted(offsets))
    for section in np.flatnonzero(spike_counts > _MAX_SPIKE_FRACTION * np.diff(offsets)):
        is_spike[offsets[section] : offsets[section + 1]] = False
    return is_spike


def _split_into_sections(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool) -> Ints:
    """Return `offsets` with a boundary at each gap that a journey explains, between long enough sections."""
    if not len(starts := np.flatnonzero(find_pauses(t, offsets)) + 1):
        return offsets
    bounds = np.sort(np.concatenate([offsets, starts]))
    ranks = bounds.searchsorted(starts)
    is_boundary = np.minimum(starts - bounds[ranks - 1], bounds[ranks + 1] - starts) >= _MIN_SECTION_SIZE
    if not planar:
        before, after = (
            to_cartesian(np.column_stack([x[fixes], y[fixes]]), False) for fixes in (starts - 1, starts)
        )
        is_boundary &= (
            np.linalg.norm(after - before, axis=1) <= _MAX_FLIGHT_SPEED * (t[starts] - t[starts - 1]) / 1e6
        )
    return np.sort(np.concatenate([offsets, starts[is_boundary]]))


def _find_visible_spikes(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool) -> Flags:
    """Flag the spikes that no other spike hides."""
    jumps = _Jumps(*_find_jumps(x, y, t, offsets, planar))
    if not len(jumps.start_fix):
        return np.zeros(len(t), np.bool_)
    exceeds_noise = jumps.length > _JUMP_NOISE_FACTOR * _estimate_local_noises(
        x, y, t, offsets, planar, jumps
    )
    jumps = _Jumps._make(array[exceeds_noise] for array in jumps)
    return _flag_spikes(x, y, t, offsets, planar, jumps, find_pauses(t, offsets))


def _estimate_local_noises(
    x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool, jumps: _Jumps
) -> Floats:
    """Return the noise of each jump's surroundings."""
    starts = np.maximum(offsets[jumps.track], jumps.start_fix - _CONTEXT_STEPS)
    counts = np.minimum(offsets[jumps.track + 1], jumps.start_fix + _CONTEXT_STEPS + 2) - starts
    context_offsets = compute_offsets(counts)
    fixes = np.repeat(starts - context_offsets[:-1], counts) + np.arange(context_offsets[-1])
    return estimate_noises(Tracks(np.column_stack([x[fixes], y[fixes]]), context_offsets, planar, t[fixes]))


@compiled
def _infer_time_resolution(t: Ints) -> float:
    """Return the unit of the times in seconds, which is how far apart two fixes of equal time can be."""
    resolution = 60_000_000
    for time in t:
        while time % resolution:
            resolution = min(resolution // 10, 1_000_000)
    return resolution / 1e6


@compiled
def _find_jumps(
    x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool
) -> tuple[Ints, Ints, Floats, Floats, Floats, Flags]:
    """Return the fields of `_Jumps`."""
    capacity = get_max_point_count(offsets)
    points, samples = np.empty((3, capacity)), np.empty(2 * _CONTEXT_STEPS + 1)
    lengths, speeds = np.empty(capacity), np.empty(capacity)
    start_fixes, tracks = np.empty(len(t), np.int64), np.empty(len(t), np.int64)
    jump_lengths, jump_speeds, sustained_speeds = np.empty(len(t)), np.empty(len(t)), np.empty(len(t))
    is_extreme, count = np.empty(len(t), np.bool_), 0
    for track in range(len(offsets) - 1):
        first, end = offsets[track], offsets[track + 1]
        step_count = end - first - 1
        if step_count < 3 or t[first] == t[end - 1]:
            continue
        write_cartesian_columns(x[first:end], y[first:end], planar, points)
        min_speed = 0.0 if planar else _MIN_JUMP_SPEED
        if _measure_steps(points, t[first:end], planar, lengths, speeds) <= min_speed:
            continue
        steady_step, steady_speed = (
            -capacity - _CONTEXT_STEPS,
            0.0,
        )  # an earlier result may still apply
        for step in range(step_count):
            speed = speeds[step]
            if speed <= min_speed:
                continue
            low, high = max(0, step - _CONTEXT_STEPS), min(step_count, step + _CONTEXT_STEPS + 1)
            if steady_step >= low and speed <= _compute_speed_threshold(steady_speed, planar):
                continue
            seconds = (t[first + step + 1] - t[first + step]) * 1e-6
            if not planar and speed <= min(_JOURNEY_ACCELERATION * seconds, _MAX_ROAD_SPEED):
                continue
            steady_step, steady_speed = _find_steady_steps(points, lengths, speeds, low, high)
            if speed <= _compute_speed_threshold(steady_speed, planar):
                continue
            # Short or winding surroundings may have no three steady steps, so a lower quartile counts too.
            for other in range(low, high):
                samples[other - low] = speeds[other]
            sustained_speed = max(steady_speed, select_quantile(samples[: high - low], 0.25))
            speed_threshold = _compute_speed_threshold(sustained_speed, planar)
            if speed <= speed_threshold or speed_threshold == 0:  # a stationary planar track has no scale
                continue
            length_threshold = _compute_length_threshold(
                lengths[low:high], speeds[low:high], speed_threshold, planar, samples
            )
            if lengths[step] <= length_threshold:
                continue
            jump_count = move_count = 0
            for other in range(low, high):
                move_count += lengths[other] > 0
                jump_count += speeds[other] > speed_threshold and lengths[other] > length_threshold
            start_fixes[count], tracks[count] = first + step, track
            jump_lengths[count], jump_speeds[count], sustained_speeds[count] = (
                lengths[step],
                speed,
                sustained_speed,
            )
            is_rare = jump_count <= max(4, move_count // 2)  # a track that mostly jumps may end with a jump
            is_extreme[count] = (
                is_rare and speed > 2 * speed_threshold and lengths[step] > 2 * length_threshold
            )
            count += 1
    return (
        start_fixes[:count],
        tracks[:count],
        jump_lengths[:count],
        jump_speeds[:count],
        sustained_speeds[:count],
        is_extreme[:count],
    )


@inline
def _compute_chord(points: Floats, a: int, b: int) -> float:
    return math.sqrt(compute_squared_chord(get_column_point(points, a), get_column_point(points, b)))


@compiled
def _measure_steps(points: Floats, t: Ints, planar: bool, lengths: Floats, speeds: Floats) -> float:
    """Write each step's length and speed to `lengths` and `speeds`, and return the maximum speed."""
    max_speed, resolution = 0.0, 0.0
    for step in range(len(t) - 1):
        seconds = (t[step + 1] - t[step]) * 1e-6
        if seconds == 0:
            seconds = resolution = resolution or _infer_time_resolution(t)
        lengths[step] = _compute_chord(points, step, step + 1)
        # Times of receipt can cluster within a second. Planar data may be video, where such steps are real.
        speeds[step] = lengths[step] / (seconds if planar else max(seconds, 1.0))
        max_speed = max(max_speed, speeds[step])
    return max_speed


@inline
def _find_steady_steps(
    points: Floats, lengths: Floats, speeds: Floats, low: int, high: int
) -> tuple[int, float]:
    """Return the first step and the least speed of the fastest three steps of similar velocity."""
    steady_step, steady_speed = low, 0.0
    for step in range(high - 3, low - 1, -1):
        a, b, c = speeds[step], speeds[step + 1], speeds[step + 2]
        min_speed = min(a, b, c)
        if min_speed > steady_speed and max(a, b, c) <= 2 * min_speed:
            path_length = lengths[step] + lengths[step + 1] + lengths[step + 2]
            if _compute_chord(points, step, step + 3) >= 0.7 * path_length:
                steady_step, steady_speed = step, min_speed
    return steady_step, steady_speed


@inline
def _compute_speed_threshold(sustained_speed: float, planar: bool) -> float:
    """Return the speed that a jump exceeds."""
    threshold = _JUMP_SPEED_FACTOR * sustained_speed
    if planar:
        return threshold
    return max(_MIN_JUMP_SPEED, min(threshold, _MAX_ROAD_SPEED), _FAST_JUMP_SPEED_FACTOR * sustained_speed)


@compiled
def _compute_length_threshold(
    lengths: Floats, speeds: Floats, speed_threshold: float, planar: bool, samples: Floats
) -> float:
    """Return the length that a jump exceeds: a multiple of the 90th percentile of the ordinary steps.

    Speed alone misleads with irregular sampling, since jitter is fast between fixes that are close in time.
    A fast step that is below the threshold is ordinary too, and so can raise it in the next iteration.
    """
    threshold = 0.0 if planar else _JUMP_NOISE_FACTOR * MIN_NOISE * (1 + _SMALL_SAMPLE_SIZE / len(lengths))
    factor = _PLANAR_JUMP_LENGTH_FACTOR if planar else _JUMP_LENGTH_FACTOR
    for _ in range(_MAX_THRESHOLD_ITERATIONS):
        count = 0
        for step in range(len(lengths)):
            if lengths[step] > 0 and (speeds[step] <= speed_threshold or lengths[step] <= threshold):
                samples[count] = lengths[step]
                count += 1
        length = factor * (1 + _SMALL_SAMPLE_SIZE / max(count, 1)) * select_quantile(samples[:count], 0.9)
        if length <= threshold:
            break
        threshold = length
    return threshold


@compiled
def _flag_spikes(
    x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool, jumps: _Jumps, is_gap: Flags
) -> Flags:
    """Flag the spikes that `jumps` delimit. Short ones go first, so that valid fixes between two remain."""
    is_spike, is_jump = np.zeros(len(t), np.bool_), np.zeros(len(t), np.bool_)
    for jump, fix in enumerate(jumps.start_fix):
        is_jump[fix] = not is_gap[fix] or (not planar and jumps.speed[jump] > _MAX_FLIGHT_SPEED)

    for size in range(1, _MAX_SPIKE_SIZE + 1):
        for jump, before in enumerate(jumps.start_fix):
            first, end = offsets[jumps.track[jump]], offsets[jumps.track[jump] + 1]
            last, after = before + size, before + size + 1
            if after >= end or 2 * size >= end - first or not (is_jump[before] and is_jump[last]):
                continue
            outbound = compute_distance(x[before], y[before], x[before + 1], y[before + 1], planar)
            inbound = compute_distance(x[last], y[last], x[after], y[after], planar)
            bypass = compute_distance(x[before], y[before], x[after], y[after], planar)
            spread = compute_distance(x[before + 1], y[before + 1], x[last], y[last], planar)
            is_stay = size > 1 and spread <= _BYPASS_LENGTH_FACTOR * min(outbound, inbound)
            if is_stay and not planar and _is_outing(t, before, after, outbound, inbound):
                is_jump[before] = is_jump[last] = False
                continue
            speed, sustained_speed = (
                bypass / ((t[after] - t[before]) * 1e-6 or 1.0),
                jumps.sustained_speed[jump],
            )
            if (
                speed > _compute_speed_threshold(sustained_speed, planar) / 2
                or bypass > (outbound + inbound) / 2
            ):
                continue
            # A mostly stationary track has no speed that explains the bypass, so the bypass must be short.
            is_short = bypass <= _BYPASS_LENGTH_FACTOR * min(outbound, inbound)
            is_plausible = is_short or speed <= _BYPASS_SPEED_FACTOR * sustained_speed
            if is_plausible and not (is_spike[before] or is_spike[after]):
                for fix in range(before + 1, after):
                    is_spike[fix], is_jump[fix] = True, False
                is_jump[before] = False

    # A remaining jump may isolate the first or last fixes of the track, or the fixes next to a gap.
    # That one jump is the only evidence, so it must be extreme.
    for jump, fix in enumerate(jumps.start_fix):
        if not (is_jump[fix] and jumps.is_extreme[jump] and (planar or jumps.speed[jump] > _MAX_ROAD_SPEED)):
            continue
        first, end = offsets[jumps.track[jump]], offsets[jumps.track[jump] + 1]
        for outward in range(-1, 2, 2):
            outer, inner = (fix, fix + 1) if outward < 0 else (fix + 1, fix)
            size = 1 + _count_steps_to_end(outer, outward, first, end, is_gap)
            if size > _MAX_END_SPIKE_SIZE or _count_steps_to_end(inner, -outward, first, end, is_gap) < 2:
                continue
            # The next two steps inward are the reference, so they must have no jump or spike.
            reference = inner - 2 * outward
            step = min(inner, reference)
            if not (is_jump[step] or is_jump[step + 1] or is_spike[reference]):
                is_spike[outer] = is_spike[outer + (size - 1) * outward] = True
    return is_spike


@inline
def _is_outing(t: Ints, before: int, after: int, outbound: float, inbound: float) -> bool:
    """Return whether there was time to leave the fix `before`, stay, and return to the fix `after`."""
    is_outing = t[after] - t[before] >= _MIN_OUTING_DURATION
    for length, step in ((outbound, before), (inbound, after - 1)):
        seconds = (t[step + 1] - t[step]) * 1e-6
        is_outing &= length <= seconds * min(_OUTING_ACCELERATION * seconds, _MAX_FLIGHT_SPEED)
    return is_outing


@inline
def _count_steps_to_end(fix: int, direction: int, first: int, end: int, is_gap: Flags) -> int:
    """Count the steps from `fix` to a gap or an end of the track, up to _MAX_END_SPIKE_SIZE."""
    step_count = 0
    while step_count < _MAX_END_SPIKE_SIZE and first <= fix + direction < end:
        if is_gap[min(fix, fix + direction)]:
            break
        fix, step_count = fix + direction, step_count + 1
    return step_count


@compiled
def find_too_fast(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool, max_speed: float) -> Flags:
    """Flag the fixes outside each track's longest subsequence that has no step above `max_speed`.

    Each fix extends the longest chain that it can reach. It tries the longest chain so far, and then earlier
    fixes while one could be better. That is quadratic if most fixes are outliers, so each track has a budget
    of comparisons, after which the search covers only _MIN_LOOKBACK fixes.
    """
    is_too_fast, points = np.ones(len(t), np.bool_), np.empty((3, len(t)))
    write_cartesian_columns(x, y, planar, points)
    chain_sizes, predecessors = np.ones(len(t), np.int64), np.full(len(t), -1)
    best_ends = np.empty(len(t), np.int64)  # for each fix, the last fix of the longest chain up to it
    for track in range(len(offsets) - 1):
        first, end = offsets[track], offsets[track + 1]
        if t[first] == NO_TIME:
            is_too_fast[first:end] = False
            continue
        budget, resolution = _COMPARISONS_PER_FIX * (end - first), _infer_time_resolution(t[first:end])
        best_ends[first] = first
        for fix in range(first + 1, end):
            lookback = _MAX_LOOKBACK if budget > 0 else _MIN_LOOKBACK
            for lag in range(min(fix - first, lookback) + 1):
                earlier = fix - lag if lag else best_ends[fix - 1]
                if chain_sizes[best_ends[earlier]] < chain_sizes[fix]:
                    break
                budget -= 1
                if chain_sizes[earlier] >= chain_sizes[fix]:
                    radius = max_speed * ((t[fix] - t[earlier]) / 1e6 or resolution)
                    square = compute_squared_chord(
                        get_column_point(points, earlier), get_column_point(points, fix)
                    )
                    if square <= radius * radius and chord_to_arc(math.sqrt(square), planar) <= radius:
                        chain_sizes[fix], predecessors[fix] = chain_sizes[earlier] + 1, earlier
            best_ends[fix] = fix if chain_sizes[fix] > chain_sizes[best_ends[fix - 1]] else best_ends[fix - 1]
        chain_fix = best_ends[end - 1]
        while chain_fix >= 0:
            is_too_fast[chain_fix], chain_fix = False, predecessors[chain_fix]
    return is_too_fast
