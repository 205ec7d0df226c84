"""The greedy search for the busiest stretches.

All trips vote for their stretches on a coarse grid. The stretches with the most votes become candidates:
each is moved to the centre line of the trips that follow it, and those trips are counted. The best candidate
is shifted along its route while that gains trips, extended while that loses hardly any, and selected.
A few votes say little, so stretches of few trips are also taken from the overlaps of all pairs of trips.
Lines are n x 3 points.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from functools import partial
from operator import length_hint
from typing import NamedTuple

import numpy as np

from contra_db import progress
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, run_interruptible
from contra_db.geometry.coordinates import from_cartesian
from contra_db.geometry.polyline import slice_line
from contra_db.geometry.segment import compute_tolerance, validate_within
from contra_db.geometry.subtrajectory import TrackLocations
from contra_db.geometry.tracks import Flags, Floats
from contra_db.queries.busiest.context import SearchContext
from contra_db.queries.busiest.overlap import OverlapIndex
from contra_db.queries.busiest.voting import MIN_EXTENT_STRIDES

_INITIAL_CANDIDATES, _CANDIDATES_PER_ROW = 150, 10  # added before the first selection, and each later one
_MAX_SLOTS_PER_CANDIDATE = 100  # of the vote table
_MIN_SELECTED = 20  # even if k is less, since a later selection may have more trips
_MIN_TRIPS = 2
_MIN_RELIABLE_TRIPS = 5  # fewer trips that share a stretch may all vote for different cells
_MAX_EMPTY_ROUNDS = 50  # in which the new candidates give no row
_MAX_SHARED_WINDOWS = 5000
_SAMPLE_VOTES = 200  # a stretch with twice as many votes is counted on half of the trips, and so on
_MAX_OVERLAP = 0.18  # of min_length, between two rows; less than a fifth because it is sampled
_DUPLICATE_OVERLAP = 0.6  # of min_length; a stretch with more overlap with an earlier candidate is skipped
_SHIFTS = np.array([0, -1, 1, -2, 2]) / 10  # of min_length
_MAX_SHIFT_ROUNDS = 4
_EXPECTED_GAIN = 1.1  # the factor by which shifting is expected to raise a candidate's trip count
_MIN_RETAINED = 0.99  # the fraction of its trips that must follow a line after one end is extended


class Stretch(NamedTuple):
    trip_count: int
    length: float
    xy: Floats


class _Candidate(NamedTuple):
    line: Floats
    sample_level: int  # see `SearchContext.get_sample`
    trip_count: int = 0  # estimated from that sample
    is_converged: bool = False  # no shift gains trips


def find_busiest(
    snapshot: Snapshot, mask: Flags | None, k: int, within: float, min_length: float
) -> list[Stretch]:
    """Return up to k stretches, in descending order of trip count and then of length."""
    validate_within(within, snapshot.settings.planar)
    positions, line_count = snapshot.sort_positions_by_id(mask), max(k, _MIN_SELECTED)
    if not len(positions):
        return []
    context = SearchContext(snapshot.get_tracks(), positions, within, min_length)
    with progress.track_task("Counting"):
        votes = run_interruptible(context.collect_votes)
    with progress.track_task("Following the busiest", line_count) as advance:
        lines = run_interruptible(lambda: _select_lines(context, votes, line_count, advance))

    def measure_line(line: Floats) -> Stretch:
        length = context.compute_length(line)
        if math.isclose(length, min_length, rel_tol=1e-6):  # not extended: the excess is a rounding margin
            length = min_length
        return Stretch(
            context.count_trips(line, context.get_sample(0)), length, from_cartesian(line, context.planar)
        )

    stretches = [stretch for stretch in map_ordered(measure_line, lines) if stretch.trip_count >= _MIN_TRIPS]
    return sorted(stretches, key=lambda stretch: (-stretch.trip_count, -stretch.length))[:k]


def _select_lines(
    context: SearchContext, votes: np.ndarray, k: int, advance: progress.ProgressCallback
) -> list[Floats]:
    """Select up to k lines. Before each selection, more slots of `votes` become candidates."""
    selected, visited = (OverlapIndex(context.within, context.planar) for _ in range(2))
    slot_indices, sequence = iter(range(len(votes))), itertools.count()
    heap: list[tuple[float, int, _Candidate]] = []  # the highest expected trip count first

    def push_candidate(candidate: _Candidate, gain: float) -> None:
        if candidate.trip_count:
            heapq.heappush(heap, (-candidate.trip_count * gain, next(sequence), candidate))

    shared_candidates = _generate_shared_candidates(context, selected)
    for round_index in range(k + _MAX_EMPTY_ROUNDS):
        if len(selected.lines) == k:
            break
        count = _CANDIDATES_PER_ROW if round_index else _INITIAL_CANDIDATES
        slots = (votes[index] for index in itertools.islice(slot_indices, count * _MAX_SLOTS_PER_CANDIDATE))
        candidates = itertools.islice(_generate_candidates(context, slots, visited, selected), count)
        for candidate in map_ordered(partial(_center_candidate, context), candidates):
            push_candidate(candidate, _EXPECTED_GAIN)
        while True:
            if not heap or heap[0][2].trip_count < _MIN_RELIABLE_TRIPS:
                for candidate in shared_candidates:  # the generator is exhausted the first time
                    push_candidate(candidate, _EXPECTED_GAIN)
            if not heap:
                if length_hint(slot_indices):
                    break
                return selected.lines
            best = _shift_candidate(context, heapq.heappop(heap)[2], selected)
            if best.trip_count < _MIN_TRIPS:
                continue
            if not (heap and best.trip_count < -heap[0][0]):
                selected.add_line(_extend_candidate(context, best, selected))
                advance(1)
                break
            push_candidate(best, 1)
    return selected.lines


def _generate_candidates(
    context: SearchContext, slots: Iterator[np.void], visited: OverlapIndex, selected: OverlapIndex
) -> Iterator[_Candidate]:
    """Yield the slots' stretches, except near-duplicates of a selected line or an earlier candidate."""
    limit = _DUPLICATE_OVERLAP * context.min_length
    for slot in slots:
        start = TrackLocations(np.array([slot["fix"]]), np.array([slot["fraction"]], np.float64))
        line = context.trace_centerline(start, 1, context.min_length)
        if len(line) > 1 and not selected.has_overlap(line, limit) and not visited.has_overlap(line, limit):
            visited.add_line(line := context.simplify_line(line))
            yield _Candidate(line, max(int(slot["votes"] // _SAMPLE_VOTES).bit_length() - 1, 0))


def _generate_shared_candidates(context: SearchContext, selected: OverlapIndex) -> Iterator[_Candidate]:
    """Yield stretches of the parts that trips share, except near-duplicates of a selected line."""
    window_count, min_extent = 0, MIN_EXTENT_STRIDES * context.stride
    for part in context.find_shared_parts():
        part = context.simplify_line(part)
        length = context.min_length + compute_tolerance(context.min_length, part[0])
        surplus = context.compute_length(part) - length
        if surplus < -length / 2:
            continue
        starts = (
            np.linspace(0, surplus, math.ceil(2 * surplus / length) + 1) if surplus > 0 else [surplus / 2]
        )
        for start in starts:
            if (window_count := window_count + 1) > _MAX_SHARED_WINDOWS:
                return
            line = slice_line(part, start, start + length, context.planar)
            is_moving = np.linalg.norm(line - line[0], axis=1).max() > min_extent
            if is_moving and not selected.has_overlap(line, _DUPLICATE_OVERLAP * context.min_length):
                yield _center_candidate(context, _select_best_line(context, [line], _Candidate(line, 0)))


def _make_shifted_lines(context: SearchContext, candidate: _Candidate, shifts: Floats) -> list[Floats]:
    """Return stretches of the centre line of a candidate's trips, starting `shifts` after the candidate."""
    passes = context.find_first_passes(candidate.line, context.get_sample(candidate.sample_level))
    if passes is None:
        return []
    backward = context.trace_centerline(passes.starts, -1, -1.1 * shifts.min())
    forward = context.trace_centerline(passes.starts, 1, 1.1 * (context.min_length + shifts.max()))
    line = context.simplify_line(np.concatenate([backward[:0:-1], forward]))
    length = context.min_length + compute_tolerance(context.min_length, line[0])
    surplus = context.compute_length(line) - length
    if surplus < -min(context.within, length / 4):  # a line that is only slightly too short is extrapolated
        return []
    starts = [surplus / 2]
    if surplus > 0:
        starts = np.clip(context.compute_length(backward) + shifts, 0, surplus).tolist()
    return [slice_line(line, start, start + length, context.planar) for start in dict.fromkeys(starts)]


def _select_best_line(context: SearchContext, lines: list[Floats], best: _Candidate) -> _Candidate:
    for line in lines:
        trip_count = context.count_trips(line, context.get_sample(best.sample_level)) << best.sample_level
        if trip_count > best.trip_count:
            best = best._replace(line=line, trip_count=trip_count)
    return best


def _center_candidate(context: SearchContext, candidate: _Candidate) -> _Candidate:
    """Move a candidate to the centre line of its trips, and count them."""
    return _select_best_line(context, _make_shifted_lines(context, candidate, np.zeros(1)), candidate)


def _shift_candidate(context: SearchContext, candidate: _Candidate, selected: OverlapIndex) -> _Candidate:
    """Hill-climb to the best nearby line that does not overlap `selected`. Its trip count is 0 if none."""
    limit = _MAX_OVERLAP * context.min_length
    if selected.has_overlap(candidate.line, limit):
        candidate = candidate._replace(trip_count=0, is_converged=False)
        if selected.has_overlap(candidate.line, _DUPLICATE_OVERLAP * context.min_length):
            return candidate
    for _ in range(0 if candidate.is_converged else _MAX_SHIFT_ROUNDS):
        lines = _make_shifted_lines(context, candidate, _SHIFTS * context.min_length)
        lines = [line for line in lines if not selected.has_overlap(line, limit)]
        previous_count, candidate = candidate.trip_count, _select_best_line(context, lines, candidate)
        if candidate.trip_count <= previous_count:
            break
    return candidate._replace(is_converged=True)


def _extend_candidate(context: SearchContext, candidate: _Candidate, selected: OverlapIndex) -> Floats:
    """Extend a candidate's line at both ends for as long as nearly all of its trips still follow it."""
    line, mask = candidate.line, context.get_sample(candidate.sample_level)
    for direction in 1, -1:
        passes = context.find_first_passes(line, mask)
        if passes is None:
            break
        mask, min_count = np.zeros_like(mask), math.ceil(_MIN_RETAINED * len(passes.tracks))
        mask[passes.tracks] = True
        base, starts = line[::direction], passes.ends if direction > 0 else passes.starts
        extension = context.trace_centerline(starts, direction, math.inf, min_count)[1:]
        extension = _truncate_at_return(extension, base[0])
        low, high, point_count = 0, len(extension) + 1, len(extension)  # try all points, then bisect
        while point_count > low:
            added = context.simplify_line(np.concatenate([base[-1:], extension[:point_count]]))[1:]
            extended = np.ascontiguousarray(np.concatenate([base, added])[::direction])
            has_overlap = selected.has_overlap(extended, _MAX_OVERLAP * context.min_length)
            if not has_overlap and context.count_trips(extended, mask) >= min_count:
                line, low = extended, point_count
            else:
                high = point_count
            point_count = (low + high) // 2
    return line


def _truncate_at_return(points: Floats, origin: Floats) -> Floats:
    """Keep `points` up to the one furthest from `origin` before they return halfway, as on a lap."""
    distances = np.linalg.norm(points - origin, axis=1)
    distances[np.logical_or.accumulate(distances < np.maximum.accumulate(distances) / 2)] = 0
    return points[: distances.argmax() + 1] if len(points) else points
