"""The position of an object at a time, and the distance it travels. Times are microseconds."""

import math
from typing import NamedTuple

from contra_db.geometry.coordinates import Vector, get_fix, get_point, set_point
from contra_db.geometry.segment import chord_to_arc, compute_surface_distance, interpolate_at_fraction
from contra_db.geometry.tracks import Flags, Floats, Ints, TrackArrays
from contra_db.geometry.vector import add_scaled_vector, compute_squared_chord, subtract_vectors
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_right


class TimedSteps(NamedTuple):
    """Timed tracks, prepared for the join. Trip i has the fixes from `offsets[i]` up to `offsets[i + 1]`."""

    points: Floats  # n x 3
    times: Ints
    linked: Flags  # whether a step leaves the fix: the next fix is later, and not after a gap
    offsets: Ints
    planar: bool


class Step(NamedTuple):
    """Uniform tracks from one fix to the next. A fix that is not linked is a step of zero duration."""

    start: Vector
    end: Vector
    start_time: int
    end_time: int


@compiled
def write_points(tracks: TrackArrays, points: Floats) -> None:
    """Write the Cartesian point of each fix to `points`."""
    for fix in range(len(points)):
        set_point(points, fix, get_fix(tracks.xy, fix, tracks.planar))


@inline
def get_step(points: Floats, times: Ints, linked: Flags, fix_index: int) -> Step:
    next_index = fix_index + linked[fix_index]
    return Step(
        get_point(points, fix_index), get_point(points, next_index), times[fix_index], times[next_index]
    )


@inline
def interpolate_position(step: Step, time: int, planar: bool) -> Vector:
    if time == step.start_time:
        return step.start
    if time == step.end_time:
        return step.end
    return interpolate_at_fraction(
        step.start, step.end, (time - step.start_time) / (step.end_time - step.start_time), planar
    )


@compiled
def compute_travel(tracks: TimedSteps, trip: int, start_time: int, end_time: int, within: float) -> float:
    """Return the distance that `trip` travels in an interval without gaps, excluding jitter.

    Applies a dead-band filter of radius `within`. A fix counts only if it is more than `within` from the
    filter's position, and more than `within / 2` from the last counted fix.
    """
    points, times, linked, offsets, planar = tracks
    if start_time == end_time:
        return 0.0
    fix_index = bisect_right(times, start_time, offsets[trip], offsets[trip + 1]) - 1
    anchor = last_counted = interpolate_position(
        get_step(points, times, linked, fix_index), start_time, planar
    )
    total = 0.0
    while times[fix_index + 1] < end_time:
        fix_index += 1
        fix = get_point(points, fix_index)
        if linked[fix_index] and compute_squared_chord(anchor, fix) > within * within:
            anchor = add_scaled_vector(
                fix, subtract_vectors(anchor, fix), within / math.sqrt(compute_squared_chord(anchor, fix))
            )
            step_length = math.sqrt(compute_squared_chord(last_counted, fix))
            if step_length > within / 2:
                total, last_counted = total + chord_to_arc(step_length, planar), fix
    end = interpolate_position(get_step(points, times, linked, fix_index), end_time, planar)
    return total + compute_surface_distance(last_counted, end, planar)
