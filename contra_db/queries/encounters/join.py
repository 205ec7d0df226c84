"""The spatio-temporal join of track chunks. It emits encounters as it goes, and stores no candidates.

Times are microseconds. Distances are Cartesian chords; `chord` is `within` converted to one.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.bvh import EMPTY_BOX, Box, expand_box, find_next_overlap, include_point, read_box
from contra_db.geometry.coordinates import Vector, get_point
from contra_db.geometry.segment import (
    arc_to_chord,
    chord_to_arc,
    compute_surface_distance,
    compute_tolerance,
    dot,
)
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.geometry.vector import add_scaled_vector, compute_squared_chord, subtract_vectors
from contra_db.jit import CancelFlag, compiled, inline
from contra_db.jit.algorithms import bisect_right
from contra_db.queries.encounters.interpolation import (
    Step,
    TimedSteps,
    compute_travel,
    get_step,
    interpolate_position,
)
from contra_db.queries.encounters.time_index import TimeIndex

_MAX_STRAIGHT_ARC = 200.0  # metres; such an arc is within a millimetre of its chord
_MAX_BRUTE_FORCE_PAIRS = 256  # with no more point pairs, subdividing is slower


class Meeting(NamedTuple):
    start: int
    end: int
    square: float  # squared minimum chord; infinite if there is no meeting


class Limits(NamedTuple):
    within: float
    min_duration: int  # microseconds
    min_travel: float
    max_rows: int  # the search stops above this


class Row(NamedTuple):
    trip: int
    partner: int
    meeting: Meeting
    travelled: float


class Partner(NamedTuple):
    """The state of the comparison with one other trip."""

    trip: int
    compared: tuple[int, int]  # the latest pair of steps; a long step occurs in many buckets
    meeting: Meeting  # the latest meeting, which may still be extended


@inline
def _compute_speed(step: Step) -> float:
    return compute_surface_distance(step.start, step.end, False) / max(step.end_time - step.start_time, 1)


@inline
def _compare_steps(
    a: Step, b: Step, start_time: int, end_time: int, chord: float, planar: bool
) -> tuple[int, Meeting]:
    """Compare two steps from `start_time`. Returns the time reached, and their meeting up to that time.

    On the plane their offset changes linearly, so one call reaches `end_time`. On the sphere that holds only
    over a short distance, which grows with their separation.
    """
    point_a = interpolate_position(a, start_time, planar)
    point_b = interpolate_position(b, start_time, planar)
    offset, radius = (
        subtract_vectors(point_a, point_b),
        chord + max(compute_tolerance(chord, point_a), compute_tolerance(chord, point_b)),
    )
    if (
        not planar
        and max(compute_squared_chord(a.start, a.end), compute_squared_chord(b.start, b.end))
        > _MAX_STRAIGHT_ARC**2
    ):
        distance, speed = math.sqrt(dot(offset, offset)), _compute_speed(a) + _compute_speed(b)
        straight, clearance = max(_MAX_STRAIGHT_ARC, 10 * math.sqrt(distance)), distance - radius
        if speed * (end_time - start_time) < clearance:
            return end_time, Meeting(start_time, end_time, math.inf)
        if speed * (end_time - start_time) > straight:
            time_step = int(max(straight, clearance) / speed)
            end_time = min(end_time, start_time + max(time_step, 1))
            if time_step and clearance > straight:
                return end_time, Meeting(start_time, end_time, math.inf)
    final = subtract_vectors(
        interpolate_position(a, end_time, planar), interpolate_position(b, end_time, planar)
    )
    return end_time, _solve_meeting(offset, final, start_time, end_time, chord, radius)


@inline
def _solve_meeting(
    first: Vector, last: Vector, start_time: int, end_time: int, chord: float, radius: float
) -> Meeting:
    """Return the meeting for an offset that changes linearly from `first` to `last`.

    `radius` includes the rounding tolerance and decides whether there is one; `chord` determines its times.
    """
    drift = subtract_vectors(last, first)
    span = dot(drift, drift)
    closest = -dot(first, drift) / span if span else 0.0
    nearest = first if closest <= 0 else last if closest >= 1 else add_scaled_vector(first, drift, closest)
    square, limit = dot(nearest, nearest), radius * radius
    if square > limit:
        return Meeting(start_time, end_time, math.inf)
    starts_inside, ends_inside = dot(first, first) <= limit, dot(last, last) <= limit
    if starts_inside and ends_inside:
        return Meeting(start_time, end_time, square)
    closest_offset = add_scaled_vector(first, drift, closest)
    half_width = math.sqrt(max(chord * chord - dot(closest_offset, closest_offset), 0.0) / span)
    start = start_time if starts_inside else _interpolate_time(start_time, end_time, closest - half_width)
    return Meeting(
        start,
        end_time if ends_inside else _interpolate_time(start_time, end_time, closest + half_width),
        square,
    )


@inline
def _interpolate_time(start_time: int, end_time: int, fraction: float) -> int:
    return min(start_time + int(min(max(fraction, 0.0), 1.0) * (end_time - start_time) + 0.5), end_time)


@compiled
def _find_closest_pair(one: Floats, other: Floats, chord: float) -> float:
    """Return the squared distance of the closest pair of two point sets; infinite if it exceeds `chord`.

    Recursively splits the set with the larger box, and prunes by box distance. Reorders the points.
    """
    min_square = limit = (chord + compute_tolerance(chord, get_point(one, 0))) ** 2 * (1 + 1e-15) + 1e-300
    pending = [(one, other)]
    while pending:
        one, other = pending.pop()
        if len(one) * len(other) <= _MAX_BRUTE_FORCE_PAIRS or min(len(one), len(other)) == 1:
            for i in range(len(one)):
                for j in range(len(other)):
                    min_square = min(
                        min_square, compute_squared_chord(get_point(one, i), get_point(other, j))
                    )
            continue
        box, other_box = _compute_box(one), _compute_box(other)
        if compute_squared_chord(box[0], box[1]) < compute_squared_chord(other_box[0], other_box[1]):
            one, other, box, other_box = other, one, other_box, box
        (low, high), distance, split_axis = box, 0.0, 0
        for axis in range(3):
            distance += max(low[axis] - other_box[1][axis], other_box[0][axis] - high[axis], 0.0) ** 2
            split_axis = axis if high[axis] - low[axis] > high[split_axis] - low[split_axis] else split_axis
        if distance < min_square:
            middle = (low[split_axis] + high[split_axis]) / 2
            split = _partition_points(one, split_axis, middle)
            near, far = one[:split], one[split:]
            if other_box[0][split_axis] + other_box[1][split_axis] > 2 * middle:
                near, far = far, near
            pending.append((far, other))
            pending.append((near, other))
    return min_square if min_square < limit else math.inf


@inline
def _compute_box(points: Floats) -> Box:
    box = EMPTY_BOX
    for index in range(len(points)):
        box = include_point(box, get_point(points, index))
    return box


@inline
def _partition_points(points: Floats, axis: int, middle: float) -> int:
    """Move the points below `middle` to the front and return their count, or half of all if it is 0."""
    count = 0
    for index in range(len(points)):
        if points[index, axis] < middle:
            for dimension in range(3):
                points[index, dimension], points[count, dimension] = (
                    points[count, dimension],
                    points[index, dimension],
                )
            count += 1
    return count if count else len(points) // 2


@compiled
def _add_row(rows: list[Row], tracks: TimedSteps, limits: Limits, a: int, b: int, meeting: Meeting) -> None:
    """Append a finished meeting if it reaches the minimum duration and travel."""
    start, end, _ = meeting
    if end - start >= limits.min_duration:
        travel = min(
            compute_travel(tracks, a, start, end, limits.within),
            compute_travel(tracks, b, start, end, limits.within),
        )
        if travel >= limits.min_travel * (1 - 1e-9):
            rows.append(Row(a, b, meeting, travel))


@inline
def _find_last_tied_step(times: Ints, linked: Flags, index: int, last: int) -> int:
    """Return the last zero-duration step from `index` that has the same time, or `index` itself."""
    while index < last and not linked[index] and not linked[index + 1] and times[index + 1] == times[index]:
        index += 1
    return index


@compiled
def _interpolate_steps(tracks: TimedSteps, first: int, last: int, time: int) -> Floats:
    """Return the position at `time` on each of the steps `first` to `last`."""
    points = np.empty((last - first + 1, 3))
    for index in range(len(points)):
        step = get_step(tracks.points, tracks.times, tracks.linked, first + index)
        points[index, 0], points[index, 1], points[index, 2] = interpolate_position(step, time, tracks.planar)
    return points


@inline
def _compare_chunks(
    rows: list[Row],
    tracks: TimedSteps,
    limits: Limits,
    chord: float,
    steps: Ints,
    chunk: int,
    other: int,
    partner: Partner,
) -> Partner:
    """Merge-join the steps of two chunks by time, and merge adjacent meetings.

    A trip's fixes with equal times are compared as one point set, since there can be thousands.
    """
    points, times, linked, _, planar = tracks
    b, compared, latest = partner
    i, last_a = max(steps[chunk, 1], compared[0]), steps[chunk, 2]
    first, last_b = steps[other, 1], steps[other, 2]
    while i <= last_a:
        step_a, i_last = get_step(points, times, linked, i), _find_last_tied_step(times, linked, i, last_a)
        while first <= last_b and times[first + linked[first]] < step_a.start_time:
            first += 1
        j = max(first, compared[1] + 1) if i == compared[0] else first
        while j <= last_b and times[j] <= step_a.end_time:
            step_b, j_last = (
                get_step(points, times, linked, j),
                _find_last_tied_step(times, linked, j, last_b),
            )
            start_time, end_time = (
                max(step_a.start_time, step_b.start_time),
                min(step_a.end_time, step_b.end_time),
            )
            # If one step ends exactly when the other starts, the next step covers that instant.
            has_more = start_time < end_time or not (linked[i] and linked[j])
            while has_more:
                if i < i_last or j < j_last:
                    point_sets = (
                        _interpolate_steps(tracks, i, i_last, start_time),
                        _interpolate_steps(tracks, j, j_last, start_time),
                    )
                    meeting = Meeting(
                        start_time, end_time, _find_closest_pair(point_sets[0], point_sets[1], chord)
                    )
                else:
                    start_time, meeting = _compare_steps(step_a, step_b, start_time, end_time, chord, planar)
                has_more = start_time < end_time
                if meeting.square == math.inf:
                    continue
                if latest.square == math.inf:
                    latest = meeting
                elif meeting.start <= latest.end:
                    end, square = max(latest.end, meeting.end), min(latest.square, meeting.square)
                    latest = Meeting(latest.start, end, square)
                else:
                    _add_row(rows, tracks, limits, steps[chunk, 0], b, latest)
                    latest = meeting
            compared, j = (i, j_last), j_last + 1
        i = i_last + 1
    return Partner(b, compared, latest)


@compiled
def find_encounters(
    cancel_flag: CancelFlag,
    tracks: TimedSteps,
    index: TimeIndex,
    objects: Ints,
    priorities: Ints,
    trips: Ints,
    limits: Limits,
) -> tuple[Ints, Floats]:
    """Find the encounters of `trips` with the trips of other objects that have a higher `priorities` value.

    Returns two matrices: (trip, partner, start, end), and (minimum distance, distance travelled).
    """
    (boxes, levels), steps, bucket_starts, by_trip, trip_starts = index
    chord, no_meeting = arc_to_chord(limits.within, tracks.planar), Meeting(0, 0, math.inf)
    rows = [Row(0, 0, no_meeting, 0.0) for _ in range(0)]  # numba infers the type of an empty list from this
    partners = [Partner(0, (0, 0), no_meeting) for _ in range(0)]
    slots = np.full(len(objects), -1, np.int32)  # each trip's index in `partners`
    for a in trips:
        for chunk in by_trip[trip_starts[a] : trip_starts[a + 1]]:
            if cancel_flag[0] or len(rows) > limits.max_rows:
                break
            box = expand_box(read_box(boxes, chunk), chord)
            bucket = bisect_right(bucket_starts, chunk, 0, len(bucket_starts))
            other, end = bucket_starts[bucket - 1] - 1, bucket_starts[bucket]
            while True:
                other = find_next_overlap(boxes, levels, box, other + 1, end)
                if other >= end:
                    break
                b = steps[other, 0]
                if objects[b] != objects[a] and priorities[b] > priorities[a]:
                    if slots[b] < 0:
                        slots[b] = len(partners)
                        partners.append(Partner(b, (-1, -1), no_meeting))
                    partner_state = partners[slots[b]]
                    partners[slots[b]] = _compare_chunks(
                        rows, tracks, limits, chord, steps, chunk, other, partner_state
                    )
        while partners:
            b, _, latest = partners.pop()
            slots[b] = -1
            if latest.square < math.inf:
                _add_row(rows, tracks, limits, a, b, latest)
    table, distances = np.empty((len(rows), 4), np.int64), np.empty((len(rows), 2))
    for row, (a, b, meeting, travel) in enumerate(rows):
        table[row, 0], table[row, 1], table[row, 2], table[row, 3] = a, b, meeting.start, meeting.end
        distance = chord_to_arc(math.sqrt(meeting.square), tracks.planar)
        distances[row, 0], distances[row, 1] = min(distance, limits.within), max(travel, limits.min_travel)
    return table, distances
